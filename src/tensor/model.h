/* The one in-memory model through which all formats and jobs meet. */
#ifndef TP_TENSOR_MODEL_H
#define TP_TENSOR_MODEL_H

#include "remote/files.h"
#include "tensor/metadata.h"
#include "tensor/tensor.h"

struct tp_model {
    tp_arena *arena;   /* holds the model, its tensors and its open files */
    tp_arena *listing; /* `arena`, or a part of it that holds the next two and may go sooner */
    TP_VECTOR(const tp_tensor *) tensors;
    tp_map tensor_index;
    tp_metadata metadata;

    const struct tp_format *format; /* NULL if it was made in memory */
    const void *native;             /* the format's own description, such as a graph */
    const char *location;           /* as the user gave it, for messages and for naming the model */
    const char *path;               /* the local file or folder */
    const char *folder;             /* where config.json and its like are; NULL if made in memory */
    const char *adapter_folder;     /* whose tokenizer files come before those; may be NULL */
    tp_names *inputs;               /* every file that was read, which no output may replace */
    const tp_remote *remote;        /* those of its files that stay on a server, or NULL */
};

/* An empty model that lives as long as `arena`. */
int tp_model_new(tp_arena *arena, tp_model **model, tp_error *err);

/* An empty model with the origin of `parent`: its format, paths and inputs, but not `native`. It lives in
 * `arena`, and must not outlive the parent. */
int tp_model_derive(tp_arena *arena, const tp_model *parent, tp_model **model, tp_error *err);

/* For a reader that knows the count before it has spent memory on the tensors. */
int tp_check_tensor_count(uint64_t count, tp_error *err);

/* For a reader of stored tensors, which puts them and their names into `listing` after this. */
int tp_model_list_apart(tp_model *model, tp_error *err);

/* Leaves the model with no tensors, and frees those that were listed apart. Its files stay open. */
void tp_model_drop_tensors(tp_model *model);

/* Fails if the name is taken. */
int tp_model_add(tp_model *model, const tp_tensor *tensor, tp_error *err);

/* Whether tp_model_open_source() would find the file. */
bool tp_model_has_file(const tp_model *model, const char *path);

/* Opens one of the model's files, for as long as the model lives, and notes it as an input. */
int tp_model_open_source(tp_model *model, const char *path, const tp_source **source, tp_error *err);

/* The folder in which to look for this side file. */
const char *tp_model_folder_of(const tp_model *model, const char *name);

/* The path of a file beside the weights, noted as an input. NULL if there is none. */
int tp_model_side_file(tp_model *model, const char *name, const char **path, tp_error *err);

/* The same, parsed into `arena`. */
int tp_model_side_json(tp_model *model, tp_arena *arena, const char *name, const tp_json **json,
                       tp_error *err);

uint64_t tp_model_bytes(const tp_model *model);
uint64_t tp_model_value_count(const tp_model *model);

#endif
