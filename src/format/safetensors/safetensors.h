/* A safetensors file is
 *
 *     u64 N | N bytes of JSON | data
 *
 * where the JSON maps each name to {"dtype", "shape", "data_offsets": [begin, end]} within the data, and
 * "__metadata__" to an object of strings. The tensors cover the data exactly. */
#ifndef TP_FORMAT_SAFETENSORS_H
#define TP_FORMAT_SAFETENSORS_H

#include "format/format.h"

#define TP_SAFETENSORS_METADATA "__metadata__"

extern const tp_format tp_format_safetensors;

/* The format spells types as we do. This is a type's place in the order of the reference writer, which puts
 * the widest first so that every tensor is aligned; -1 for a type that the format lacks. */
int tp_safetensors_type_order(tp_type type);

int tp_safetensors_read(const tp_read_request *request, tp_error *err);
int tp_safetensors_write(tp_writer *writer, const tp_model *model, const char *path,
                         const tp_save_options *options, tp_error *err);

#endif
