/* 64 bits that stand for some texts and files. They tell jobs apart, and are no defence against forgery. */
#ifndef TP_BASE_FINGERPRINT_H
#define TP_BASE_FINGERPRINT_H

#include "base/stamp.h"

/* Start from 0. */
uint64_t tp_fingerprint_add(uint64_t fingerprint, tp_string bytes);

/* Stands for the file's contents without reading them: it changes with every write, and differs for a copy.
 * Machines that share the file agree on it. */
uint64_t tp_fingerprint_add_file(uint64_t fingerprint, const tp_stamp *stamp);

/* Adds an option's value, and whatever file, or files of a folder, it names as PATH or as NAME=PATH. */
int tp_fingerprint_add_value(uint64_t *fingerprint, const char *value, tp_error *err);

#endif
