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
    const char *path; /* under which it is added to the writer */
} tp_part;

typedef struct tp_delivery {
    tp_arena *arena;
    const tp_context *context; /* never NULL */
    const char *folder;        /* the model's */
    /* If not NULL, the model is there and gets only this folder, which holds every part. */
    const char *subfolder;
    const char *zip; /* NULL for none */
    bool force;

    tp_writer writer;
    const char *target; /* `folder`, resolved */
    TP_VECTOR(tp_part) parts;
    tp_outputs *zip_outputs;
    tp_output *zip_output;
} tp_delivery;

/* Clears what a killed run left for the model. `arena` to `force` must be set. */
int tp_delivery_tidy(tp_delivery *delivery, tp_error *err);

/* Comes next. Shuts out other runs that want the same model, until the arena is freed. */
int tp_delivery_start(tp_delivery *delivery, tp_error *err);

/* Gives the path under which to add a file of the model to the writer. A part that is never added is left
 * out. The zip has the parts in this order. */
int tp_delivery_part(tp_delivery *delivery, const char *name, const char **path, tp_error *err);

int tp_delivery_finish(tp_delivery *delivery, tp_error *err);

#endif
