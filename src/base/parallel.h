/* Running numbered tasks on all threads. */
#ifndef TP_BASE_PARALLEL_H
#define TP_BASE_PARALLEL_H

#include "base/context.h"

/* One thread's reusable scratch memory. `= {0}` makes one for use outside tp_parallel_for(). */
typedef struct tp_worker {
    unsigned index; /* below tp_context_threads() */
    unsigned depth; /* scratch blocks in use */
    struct {
        void *data;
        size_t size;
    } blocks[64];
    const void *held; /* belongs to the tensor layer: a tile that several outputs share */
} tp_worker;

void tp_worker_free(tp_worker *worker);

/* Unset memory, aligned to 64 bytes, or NULL. Blocks stack: they are taken back when the task or the tensor
 * read that asked for them returns, or when `depth` is set to an earlier value. */
void *tp_worker_scratch(tp_worker *worker, size_t size);

typedef int (*tp_task_fn)(void *job, uint64_t index, tp_worker *worker, tp_error *err);

/* Tasks start in order. After a failure no more start, and the lowest failed index gives the error, so the
 * message does not depend on the number of threads. */
int tp_parallel_for(const tp_context *context, uint64_t count, tp_task_fn task, void *job, tp_error *err);

#endif
