/* The hidden record that --part and --resume leave beside a shard:
 *
 *   {"version": 1, "shard": NAME, "job": FINGERPRINT, "size": BYTES, "modified": NANOSECONDS}
 *
 * It is only a short cut. A shard that no record vouches for is made again and compared. */
#ifndef TP_FORMAT_SHARD_RECORD_H
#define TP_FORMAT_SHARD_RECORD_H

#include "base/output.h"

#define TP_RECORD_PREFIX ".tensorpress-shard-"

typedef struct tp_shard_record {
    const char *shard; /* its name; NULL if this is no record that we know */
    uint64_t job;
    bool is_current; /* the shard is there, and is still the file that was recorded */
} tp_shard_record;

/* NULL when memory runs out. */
const char *tp_shard_record_path(tp_arena *arena, const char *shard);

/* A record that is missing or damaged is no failure. */
int tp_shard_record_read(tp_arena *arena, const char *path, tp_shard_record *record, tp_error *err);

/* Adds the record of `shard`, whose finished bytes are in the file `contents`. */
int tp_shard_record_add(tp_arena *arena, tp_outputs *outputs, const char *shard, const char *contents,
                        uint64_t job, tp_error *err);

#endif
