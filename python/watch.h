/* What tensorpress/_library.py declares of watch.c. */
#ifndef TP_PYTHON_WATCH_H
#define TP_PYTHON_WATCH_H

#include <stdbool.h>
#include <stdint.h>

typedef struct watch watch;

typedef struct watch_position {
    char stage[64];
    uint64_t done, total; /* 0 of 0 before the first stage */
} watch_position;

watch *watch_new(void);
void watch_free(watch *self);

/* For a tp_context whose `user` is the watch. */
bool watch_progress(void *user, const char *stage, uint64_t done, uint64_t total);

watch_position watch_read(watch *self);
void watch_cancel(watch *self);

#endif
