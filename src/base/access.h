/* Modes, owners and groups of what we write. */
#ifndef TP_BASE_ACCESS_H
#define TP_BASE_ACCESS_H

#include "base/memory.h"

/* Gives `made` the mode, access list, group and, where we may, the owner of `old`, if that exists. While it
 * `is_growing`, its owner may also read and write it. */
int tp_access_keep(const char *old, const char *made, bool is_growing, tp_error *err);

/* Gives a folder that was made elsewhere the group and the setgid bit that it would have got in `parent`. */
void tp_access_inherit(const char *parent, const char *folder);

#endif
