/* A progress callback that only takes notes, for Python to read now and then. One written in Python would
 * wait for the GIL at every tile, and so hold the job to the pace of the program's other threads. */
#include "watch.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct watch {
    pthread_mutex_t lock;
    watch_position position;
    atomic_bool is_cancelled;
};

watch *watch_new(void)
{
    watch *self = calloc(1, sizeof *self);
    if (self)
        pthread_mutex_init(&self->lock, NULL);
    return self;
}

void watch_free(watch *self)
{
    pthread_mutex_destroy(&self->lock);
    free(self);
}

bool watch_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    watch *self = user;
    if (total) {
        watch_position position = {.done = done, .total = total};
        (void)snprintf(position.stage, sizeof position.stage, "%s", stage);
        pthread_mutex_lock(&self->lock);
        self->position = position;
        pthread_mutex_unlock(&self->lock);
    }
    return !atomic_load(&self->is_cancelled);
}

watch_position watch_read(watch *self)
{
    pthread_mutex_lock(&self->lock);
    watch_position position = self->position;
    pthread_mutex_unlock(&self->lock);
    return position;
}

void watch_cancel(watch *self)
{
    atomic_store(&self->is_cancelled, true);
}
