/* An ONNX model is its message tree (codec/message.h, with the numbers of schema.h), in which every
 * TensorProto has lazy values attached. To change a model, edit the tree and write it. */
#ifndef TP_FORMAT_ONNX_ONNX_H
#define TP_FORMAT_ONNX_ONNX_H

#include "format/format.h"
#include "format/onnx/schema.h"

/* A file of external data. */
typedef struct tp_onnx_file {
    const char *location; /* from the model's folder, without "./" or doubled slashes */
    const tp_source *source;
} tp_onnx_file;

typedef struct tp_onnx {
    tp_arena *arena; /* the model's; edits allocate from it too */
    const tp_source *source;
    tp_message *root;
    tp_message *graph;
    TP_VECTOR(tp_onnx_file) files;
    tp_map file_index;
} tp_onnx;

/* The `user` of a TensorProto or a SparseTensorProto. */
typedef struct tp_onnx_data {
    const tp_tensor *values; /* named as in the tp_model's list, if it is there */
    const tp_tensor *raw;    /* has the bytes that raw_data would hold; NULL for strings and sparse tensors */
} tp_onnx_data;

extern const tp_format tp_format_onnx;

/* NULL unless the model was read from an ONNX file. Edits do not show in the model's list of tensors. */
tp_onnx *tp_onnx_of(const tp_model *model);

/* tp_model_load() that refuses other formats. */
int tp_onnx_load(tp_arena *arena, const char *location, const tp_context *context, tp_model **model,
                 tp_error *err);

/* A tree of its own to edit, in `arena`. It borrows the original's files and tensors. */
int tp_onnx_copy(tp_arena *arena, const tp_onnx *from, tp_onnx *to, tp_error *err);

/* Of the model's file and its external data. */
uint64_t tp_onnx_file_bytes(const tp_onnx *onnx);

/* The values of a TensorProto or a SparseTensorProto, however they are stored. NULL for NULL. */
const tp_tensor *tp_onnx_values(const tp_message *tensor);

/* Where a model goes. The data file is made only if the model had one, or would pass 2 GB without. */
typedef struct tp_onnx_destination {
    const char *path;
    const char *data_path;
    const char *data_location; /* what the model calls that file */
} tp_onnx_destination;

/* Adds the model as it now is to the writer. tp_writer_add_model() does so with the data in PATH.data. */
int tp_onnx_write(tp_writer *writer, const tp_onnx *onnx, const tp_onnx_destination *to, tp_error *err);

/* Writes a tree as it stands, references to external data included. */
int tp_onnx_write_tree(tp_writer *writer, const tp_message *root, const char *path, tp_error *err);

enum {
    ONNX_SMALLEST_EXTERNAL = 1024 /* shape inference reads small tensors, and only if they are in the model */
};

/* Makes a TensorProto refer to a range of external data. */
int tp_onnx_point_outside(tp_arena *arena, tp_message *tensor, const char *location, uint64_t offset,
                          uint64_t size, tp_error *err);

/* Between the files of the format. */
int tp_onnx_read(const tp_read_request *request, tp_error *err);
int tp_onnx_describe(const tp_model *model, tp_json_writer *json, tp_error *err);
int tp_onnx_dequantize(tp_arena *arena, const tp_model *model, tp_model **floats, tp_error *err);
int tp_onnx_attach_dense(tp_model *model, tp_onnx *onnx, tp_message *tensor, const char *name, tp_error *err);
int tp_onnx_attach_sparse(tp_arena *arena, tp_message *sparse, const char *name, tp_error *err);
int tp_onnx_read_dims(const tp_message *tensor, uint32_t field, tp_shape *shape, tp_error *err);

/* The raw bytes that a tensor's list of numbers stands for: all of `*source` from `*offset`, `*size` long. */
int tp_onnx_list_bytes(const tp_onnx *onnx, const tp_message *tensor, const tp_source **source,
                       uint64_t *offset, uint64_t *size, tp_error *err);

#endif
