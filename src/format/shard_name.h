/* Names such as model-00002-of-00005.safetensors. */
#ifndef TP_FORMAT_SHARD_NAME_H
#define TP_FORMAT_SHARD_NAME_H

#include "base/memory.h"

#define TP_INDEX_SUFFIX ".index.json"

typedef struct tp_shard_name {
    tp_string stem;  /* "model", with any folder before it */
    char separator;  /* '-' or '_' */
    int digits;      /* of each number */
    uint64_t number; /* from 1 */
    uint64_t total;
    const char *suffix; /* ".safetensors" */
} tp_shard_name;

/* False if the path is not named like a shard. The result points into `path`. */
bool tp_shard_name_parse(const char *path, tp_shard_name *name);

/* The usual naming for the shards of `path`. */
tp_shard_name tp_shard_name_for(const char *path, uint64_t total);

/* The path of another shard of the same set. NULL when memory runs out. */
char *tp_shard_name_format(tp_arena *arena, const tp_shard_name *name, uint64_t number);

#endif
