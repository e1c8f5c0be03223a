/* GGUF, versions 2 and 3.
 *
 *   "GGUF", u32 version, u64 tensor count, u64 key count
 *   each key:     string, u32 value type, value
 *   each tensor:  string, u32 rank, u64 sizes (innermost first), u32 type, u64 offset into the data
 *   data:         starts at a multiple of the alignment, as each tensor in it does
 *
 * A string is a u64 length and bytes; an array is a u32 element type, a u64 count and the elements.
 * A split model is NAME-00001-of-0000N.gguf and so on: whole GGUF files, of which the first has the keys. */
#ifndef TP_FORMAT_GGUF_GGUF_H
#define TP_FORMAT_GGUF_GGUF_H

#include "format/format.h"

#define TP_GGUF_MAGIC "GGUF"
#define TP_GGUF_ALIGNMENT_KEY "general.alignment"
#define TP_GGUF_SPLIT_NUMBER_KEY "split.no"
#define TP_GGUF_SPLIT_COUNT_KEY "split.count"
#define TP_GGUF_SPLIT_TENSORS_KEY "split.tensors.count"

enum {
    TP_GGUF_VERSION = 3,
    TP_GGUF_ALIGNMENT = 32,
    TP_GGUF_MAX_RANK = 4,
    TP_GGUF_MAX_NAME = 63,
    TP_GGUF_MAX_KEYS = 100000,
    TP_GGUF_MAX_STRINGS = 4000000, /* in all arrays of one file */
    TP_GGUF_ARRAY = 9,             /* among the value types */
};

/* How a model's tensors fall into files: file i ends before tensor items[i]. */
typedef TP_VECTOR(size_t) tp_gguf_split;

/* What tp_model.native points to. The keys that describe the split are not in the model's metadata. */
typedef struct tp_gguf_files {
    uint32_t version;
    tp_gguf_split split;
} tp_gguf_files;

extern const tp_format tp_format_gguf;

/* Between GGUF's numbers and ours. -1, TP_TYPE_NONE or false where the other side has no such type. */
int tp_gguf_type_id(tp_type type);
tp_type tp_gguf_type_of(uint64_t id);
bool tp_gguf_type_is_newer(uint64_t id); /* than the last that we know */
uint32_t tp_gguf_value_id(tp_value_type type);
bool tp_gguf_value_type_of(uint64_t id, tp_value_type *type);

/* Whether the key describes a file and not the model. The writer sets these itself. */
bool tp_gguf_is_layout_key(const char *key);

/* Empty if the model names none. */
tp_string tp_gguf_architecture(const tp_model *model);

/* The value of the key ARCHITECTURE.`suffix`, or NULL. */
const tp_value *tp_gguf_setting(const tp_model *model, const char *suffix);
tp_label tp_gguf_setting_key(const tp_model *model, const char *suffix);

int tp_gguf_read(const tp_read_request *request, tp_error *err);

/* Files of at most `limit` bytes, but that a larger tensor gets one to itself. One file if `limit` is 0. */
int tp_gguf_split_by_size(tp_arena *arena, const tp_model *model, uint64_t limit, tp_gguf_split *split,
                          tp_error *err);

/* The bytes of all files together, which is what the model would take on disk. */
uint64_t tp_gguf_size(const tp_model *model, const tp_gguf_split *split);

/* Writes one file at `path`; or with `numbered`, or if there are several, files that are named after it. */
int tp_gguf_write_split(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_gguf_split *split, bool numbered, tp_error *err);

/* Writes only the file that has the keys, of a model that was read from `path` with this split. */
int tp_gguf_write_first(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_gguf_split *split, tp_error *err);

#endif
