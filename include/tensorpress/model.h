/* Opening, reading, building and saving models of any format. */
#ifndef TENSORPRESS_MODEL_H
#define TENSORPRESS_MODEL_H

#include "tensorpress/core.h"
#include "tensorpress/type.h"

typedef struct tp_model tp_model;
typedef struct tp_tensor tp_tensor;

typedef struct tp_open_options {
    const char *key;     /* where the weights are in a training checkpoint, such as "state_dict" */
    bool index_only;     /* values will hardly be read, so of an hf: model only the headers are fetched */
    bool with_optimizer; /* a Keras file gives its optimizer's state too */
    bool keras_paths; /* its tensors keep the paths that Keras loads them from, and not their layers' names */
} tp_open_options;

/* Reads the index alone. `location` is a file, a folder or "hf:OWNER/NAME[@REVISION][/FILE]". Here and
 * everywhere, `options` and `context` may be NULL. */
TP_API int tp_model_open(tp_model **model, const char *location, const tp_open_options *options,
                         const tp_context *context, tp_error *err);
TP_API void tp_model_free(tp_model *model);

/* The format of a local file, told from its bytes; NULL if it is none of ours. */
TP_API const char *tp_format_of_file(const char *path);
/* The format that an output of this name gets; NULL if its extension says nothing. */
TP_API const char *tp_format_of_name(const char *path);

TP_API const char *tp_model_format(const tp_model *model);

/* What only this format has to tell, such as a graph's inputs, as a JSON object. The model owns it. */
TP_API int tp_model_details(tp_model *model, const char **json, tp_error *err);

/* Tensors, in the file's order. */
TP_API size_t tp_model_tensor_count(const tp_model *model);
TP_API const tp_tensor *tp_model_tensor(const tp_model *model, size_t index);
TP_API const tp_tensor *tp_model_find(const tp_model *model, const char *name);

TP_API const char *tp_tensor_name(const tp_tensor *tensor);
TP_API tp_type tp_tensor_type(const tp_tensor *tensor);
TP_API unsigned tp_tensor_rank(const tp_tensor *tensor);
TP_API const uint64_t *tp_tensor_shape(const tp_tensor *tensor); /* outermost first, for every format */
TP_API uint64_t tp_tensor_value_count(const tp_tensor *tensor);
TP_API uint64_t tp_tensor_bytes(const tp_tensor *tensor);

/* Decodes values [first, first + count), in row-major order. Any thread may call it. */
TP_API int tp_tensor_get_floats(const tp_tensor *tensor, uint64_t first, size_t count, float *values,
                                tp_error *err);

/* The same values as they are stored. The range is whole blocks of the tensor's type. */
TP_API int tp_tensor_get_raw(const tp_tensor *tensor, uint64_t first, size_t count, void *data,
                             tp_error *err);

typedef enum tp_value_type {
    TP_VALUE_U8,
    TP_VALUE_I8,
    TP_VALUE_U16,
    TP_VALUE_I16,
    TP_VALUE_U32,
    TP_VALUE_I32,
    TP_VALUE_U64,
    TP_VALUE_I64,
    TP_VALUE_F32,
    TP_VALUE_F64,
    TP_VALUE_BOOL,   /* one byte */
    TP_VALUE_STRING, /* a tp_string */
} tp_value_type;

/* One item of metadata: a C array of `count` elements, where a scalar has one. */
typedef struct tp_value {
    tp_value_type type;
    bool is_array;
    size_t count;
    const void *data;
} tp_value;

TP_API size_t tp_model_metadata_count(const tp_model *model);
TP_API const char *tp_model_metadata_key(const tp_model *model, size_t index);
TP_API const tp_value *tp_model_metadata_value(const tp_model *model, size_t index);

/* A model in memory. Tensors borrow their data, which must outlive the model; all else is copied. */
TP_API int tp_model_create(tp_model **model, tp_error *err);
TP_API int tp_model_add_data(tp_model *model, const char *name, tp_type type, unsigned rank,
                             const uint64_t *shape, const void *data, tp_error *err);
TP_API int tp_model_set_metadata(tp_model *model, const char *key, const tp_value *value, tp_error *err);

typedef struct tp_save_options {
    const char *format;      /* NULL: by the extension, and safetensors for a folder */
    uint64_t max_shard_size; /* 0: one file */
    bool crc;                /* append MindSpore's checksum */
} tp_save_options;

/* Replaces `path` whole, or leaves it as it was. */
TP_API int tp_model_save(const tp_model *model, const char *path, const tp_save_options *options,
                         const tp_context *context, tp_error *err);

#endif
