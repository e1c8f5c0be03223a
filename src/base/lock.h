/* A lock for a few instructions' work. It lives in the object that it guards, and `= {0}` is open. */
#ifndef TP_BASE_LOCK_H
#define TP_BASE_LOCK_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct tp_lock {
    atomic_bool held;
} tp_lock;

static inline void tp_lock_take(tp_lock *lock)
{
    while (atomic_exchange_explicit(&lock->held, true, memory_order_acquire))
        sched_yield();
}

static inline void tp_lock_release(tp_lock *lock)
{
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
