/* Measuring and passing time. */
#ifndef TP_BASE_CLOCK_H
#define TP_BASE_CLOCK_H

#include <time.h>

/* Seconds from an arbitrary start, which never go back. */
static inline double tp_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Less than a second. A signal ends it early. */
static inline void tp_sleep_ms(long milliseconds)
{
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

#endif
