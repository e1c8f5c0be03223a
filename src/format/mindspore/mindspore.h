/* MindSpore's .ckpt: one protobuf message, with no magic number, index or alignment.
 *
 *   Checkpoint { repeated Value value = 1 }
 *   Value      { string tag = 1; Tensor tensor = 2; MapTensor maptensor = 3 }
 *   Tensor     { repeated int64 dims = 1; string tensor_type = 2; bytes tensor_content = 3 }
 *
 * A large tensor is several adjacent values, each with the whole shape and a slice of the bytes. The file may
 * end in a trailer: "crc_num", then the CRC-32 of all before it as a big-endian number of ten bytes. */
#ifndef TP_FORMAT_MINDSPORE_MINDSPORE_H
#define TP_FORMAT_MINDSPORE_MINDSPORE_H

#include "format/format.h"

enum {
    MS_CHECKPOINT_VALUE = 1,
    MS_VALUE_TAG = 1,
    MS_VALUE_TENSOR = 2,
    MS_VALUE_MAP_TENSOR = 3,
    MS_TENSOR_DIMS = 1,
    MS_TENSOR_TYPE = 2,
    MS_TENSOR_CONTENT = 3,
    MS_TRAILER_BYTES = 17,
};

#define MS_TRAILER_PREFIX "crc_num\0\0\0\0\0\0"

extern const tp_format tp_format_mindspore;

/* TP_TYPE_NONE if unknown. */
tp_type tp_mindspore_type(const char *name);
/* NULL if MindSpore cannot load the type. */
const char *tp_mindspore_type_name(tp_type type);

bool tp_mindspore_is_encrypted(const void *head);

/* The first `size` bytes of `file`. The first read of them checks that they all have this CRC. */
int tp_mindspore_verified_source(tp_arena *arena, const tp_source *file, uint64_t size, uint32_t crc,
                                 const tp_source **source, tp_error *err);

int tp_mindspore_read(const tp_read_request *request, tp_error *err);
int tp_mindspore_write(tp_writer *writer, const tp_model *model, const char *path,
                       const tp_save_options *options, tp_error *err);

#endif
