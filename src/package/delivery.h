/* Getting a model's folder and its zip into a repository that a server may be watching.
 *
 * Triton takes every folder of a repository for a model, hidden ones too, but ignores plain files. So the
 * parts grow as hidden files. Only when all are whole are they gathered in a folder beside the repository,
 * which one rename moves in. */
#ifndef TP_PACKAGE_DELIVERY_H
#define TP_PACKAGE_DELIVERY_H

#include "format/format.h"

typedef struct tp_part {
    const char *name; /* from the model's folder */
    const char *path; /* where it is written */
} tp_part;

typedef struct tp_delivery {
    tp_writer writer;
    const char *repository;
    const char *name;
    const char *folder; /* the model's */
    const char
        *subfolder;  /* if not NULL, the model is there and gets only this folder, which holds every part */
    const char *zip; /* NULL for none */
    TP_VECTOR(tp_part) parts;
    const char *zip_part;
    bool owns_parts;
} tp_delivery;

/* Shuts out other runs that want the same model, until the arena is freed. `delivery` must be in the arena,
 * and have `repository` to `zip` set. */
int tp_delivery_start(tp_delivery *delivery, tp_arena *arena, const tp_context *context, tp_error *err);

/* Gives the path under which to add a file of the model to the writer. A part that is never added is left
 * out. The zip has the parts in this order. */
int tp_delivery_part(tp_delivery *delivery, const char *name, const char **path, tp_error *err);

int tp_delivery_finish(tp_delivery *delivery, tp_error *err);

#endif
