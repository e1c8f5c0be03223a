/* TensorFlow's tensor bundle: PREFIX.index says where each tensor is in PREFIX.data-SSSSS-of-NNNNN. It is a
 * checkpoint, and the variables of a SavedModel. */
#ifndef TP_FORMAT_SAVEDMODEL_BUNDLE_H
#define TP_FORMAT_SAVEDMODEL_BUNDLE_H

#include "format/format.h"
#include "format/savedmodel/schema.h"
#include "format/savedmodel/table.h"

#define TP_BUNDLE_OBJECT_GRAPH "_CHECKPOINTABLE_OBJECT_GRAPH"

typedef TP_VECTOR(struct tp_bundle_entry *) tp_bundle_entries;

/* A tensor, a partitioned one's list of slices, or one such slice. */
typedef struct tp_bundle_entry {
    tp_table_row row;
    const char *name; /* for a slice, its variable's */
    const tp_message *message;
    int64_t dtype;
    tp_shape shape;
    bool is_partitioned; /* and so has no bytes of its own */
    size_t shard;
    uint64_t offset;
    uint64_t size;
    uint32_t checksum;
    const tp_tensor *replacement;   /* set to have other values written: as many bytes, of the same type */
    const tp_bundle_entries *stack; /* see tp_bundle_stack() */
} tp_bundle_entry;

typedef struct tp_bundle {
    tp_table table;
    bool big_endian;
    TP_VECTOR(const tp_source *) shards;
    TP_VECTOR(tp_bundle_entry) entries;
    tp_map index; /* of the entries, by key */
} tp_bundle;

/* Adds the variables to `model`, partitioned ones as a whole. */
int tp_bundle_read(tp_model *model, const tp_source *index_file, tp_bundle **bundle, tp_error *err);

/* NULL if it is absent, or if `bundle` is. */
tp_bundle_entry *tp_bundle_find(const tp_bundle *bundle, tp_string key);

const char *tp_bundle_shard_path(tp_arena *arena, const char *prefix, size_t shard, size_t count);

/* Has the first of these matrices, which are of one type and width, written as a row of zeros followed by the
 * rows of them all, and the others with no rows. Borrows the list. */
void tp_bundle_stack(const tp_bundle_entries *matrices);

/* Copies the bundle with its replacements and stacks, and checks every checksum. Runs the stream. */
int tp_bundle_write(tp_writer *writer, const tp_bundle *bundle, const char *prefix, tp_error *err);

/* slices.c: a partitioned variable as one tensor. */
int tp_bundle_join_slices(tp_arena *arena, const tp_bundle *bundle, const tp_bundle_entry *entry,
                          const tp_tensor **tensor, tp_error *err);

/* checksum.c: an entry's stored bytes, as `type` and `shape`. The read that completes them fails if they do
 * not match the entry's checksum. */
int tp_bundle_values(tp_arena *arena, const tp_bundle *bundle, const tp_bundle_entry *entry, tp_type type,
                     const tp_shape *shape, const tp_tensor **tensor, tp_error *err);

/* Sums the bytes of `tensor` into `*crc` as they are read, which must be once. */
int tp_bundle_summed(tp_arena *arena, const tp_tensor *input, uint32_t *crc, const tp_tensor **tensor,
                     tp_error *err);

#endif
