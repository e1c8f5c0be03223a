#include "base/parallel.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/checked.h"
#include "base/job_lock.h"
#include "base/memory.h"

enum {
    SCRATCH_ALIGNMENT = 64,
    STACK_BYTES = 4 << 20 /* some systems' default is too small for errors and readers on the stack */
};

void tp_worker_free(tp_worker *worker)
{
    for (size_t i = 0; i < TP_COUNT_OF(worker->blocks); i++)
        tp_free(worker->blocks[i].data);
    *worker = (tp_worker){0};
}

void *tp_worker_scratch(tp_worker *worker, size_t size)
{
    if (worker->depth == TP_COUNT_OF(worker->blocks) || size > SIZE_MAX / 2)
        return NULL;
    void **data = &worker->blocks[worker->depth].data;
    if (!*data || worker->blocks[worker->depth].size < size) {
        tp_free(*data);
        *data = tp_malloc(size + SCRATCH_ALIGNMENT);
        if (!*data)
            return NULL;
        worker->blocks[worker->depth].size = size;
    }
    worker->depth++;
    return (char *)*data + (SCRATCH_ALIGNMENT - (uintptr_t)*data % SCRATCH_ALIGNMENT);
}

typedef struct task_queue {
    tp_task_fn task;
    void *job;
    uint64_t count;
    pthread_mutex_t *lock;
    atomic_uint_fast64_t next;
    atomic_bool stopped;
} task_queue;

typedef struct runner {
    task_queue *queue;
    pthread_t thread;
    tp_worker worker;
    int status;
    uint64_t failed_index;
    tp_error err;
} runner;

static void *run_tasks(void *argument)
{
    runner *self = argument;
    task_queue *queue = self->queue;
    tp_job_join(queue->lock);
    while (!atomic_load(&queue->stopped)) {
        uint64_t index = atomic_fetch_add(&queue->next, 1);
        if (index >= queue->count)
            break;
        self->worker.depth = 0;
        self->status = queue->task(queue->job, index, &self->worker, &self->err);
        if (self->status < 0) {
            self->failed_index = index;
            atomic_store(&queue->stopped, true);
        }
    }
    tp_worker_free(&self->worker);
    return NULL;
}

/* Returns how many runners take part, the calling thread included. A refused thread only makes it slower. */
static unsigned start_threads(runner *runners, unsigned count)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return 1;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    unsigned started = 1;
    while (started < count &&
           pthread_create(&runners[started].thread, &attributes, run_tasks, &runners[started]) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    return started;
}

int tp_parallel_for(const tp_context *context, uint64_t count, tp_task_fn task, void *job, tp_error *err)
{
    unsigned wanted = (unsigned)tp_max(1, tp_min(tp_context_threads(context), count));
    runner *runners = tp_calloc(wanted, sizeof *runners);
    if (!runners)
        return tp_fail_memory(err);
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER, *outer = tp_job_join(NULL);
    task_queue queue = {.task = task, .job = job, .count = count, .lock = outer ? outer : &own};
    for (unsigned i = 0; i < wanted; i++) {
        runners[i].queue = &queue;
        runners[i].worker.index = i;
    }

    unsigned started = start_threads(runners, wanted);
    run_tasks(&runners[0]);
    const runner *first = &runners[0];
    for (unsigned i = 1; i < started; i++) {
        pthread_join(runners[i].thread, NULL);
        if (runners[i].status < 0 && (first->status >= 0 || runners[i].failed_index < first->failed_index))
            first = &runners[i];
    }
    tp_job_join(outer);
    int status = first->status;
    if (status < 0)
        *err = first->err;
    tp_free(runners);
    return status;
}
