/* A SavedModel: a folder with saved_model.pb or saved_model.pbtxt, variables/ and assets/. The model's
 * tensors are its variables. */
#ifndef TP_FORMAT_SAVEDMODEL_SAVEDMODEL_H
#define TP_FORMAT_SAVEDMODEL_SAVEDMODEL_H

#include "format/savedmodel/bundle.h"

typedef struct tp_savedmodel {
    const tp_model *model;
    const char *path; /* of the graphs' file */
    tp_message *root;
    bool is_text;
    bool edited;
    tp_bundle *bundle; /* NULL if there are no variables */
} tp_savedmodel;

extern const tp_format tp_format_savedmodel;

/* NULL for any other model. */
tp_savedmodel *tp_savedmodel_of(const tp_model *model);

/* `location` is the folder, or the graphs' file in it. */
int tp_savedmodel_load(tp_arena *arena, const char *location, const tp_context *context,
                       tp_savedmodel **saved, tp_error *err);

/* Starts an output folder. One that exists is replaced, but only if a SavedModel is all that it holds. */
int tp_savedmodel_claim(tp_writer *writer, const tp_savedmodel *saved, const char *folder, tp_error *err);

/* Writes graphs, variables and assets below `folder`. Text stays text. */
int tp_savedmodel_write(tp_writer *writer, const tp_savedmodel *saved, const char *folder, tp_error *err);

int tp_savedmodel_describe(const tp_model *model, tp_json_writer *json, tp_error *err);

/* "serve,gpu". NULL when memory runs out. */
const char *tp_savedmodel_tags(tp_arena *arena, const tp_message *meta_graph);

#endif
