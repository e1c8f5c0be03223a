/* The tile scheduler: cuts tensors into cache-sized ranges and hands them to all threads. */
#ifndef TP_TENSOR_TILES_H
#define TP_TENSOR_TILES_H

#include "tensor/tensor.h"

typedef struct tp_tile {
    size_t item;     /* which of the tensors */
    uint64_t number; /* counts on through all tensors, and does not depend on the number of threads */
    uint64_t first;  /* a multiple of TP_BLOCK_MULTIPLE */
    size_t count;
} tp_tile;

typedef int (*tp_tile_fn)(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err);

/* Calls `visit` for every tile, and reports progress under the name `stage`. `visit` does the reading. */
int tp_tiles_run(const tp_context *context, const char *stage, const tp_tensor *const *tensors, size_t count,
                 tp_tile_fn visit, void *job, tp_error *err);

/* Values in each tile of this tensor but the last. */
size_t tp_tile_values(const tp_tensor *tensor);

/* The same run where one visit gets `joined[item]` neighbouring tiles as one. */
int tp_tiles_run_joined(const tp_context *context, const char *stage, const tp_tensor *const *tensors,
                        const size_t *joined, size_t count, tp_tile_fn visit, void *job, tp_error *err);

#endif
