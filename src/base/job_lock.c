#include "base/job_lock.h"

static _Thread_local pthread_mutex_t *current;

pthread_mutex_t *tp_job_join(pthread_mutex_t *lock)
{
    pthread_mutex_t *previous = current;
    current = lock;
    return previous;
}

pthread_mutex_t *tp_job_lock(void)
{
    if (current)
        pthread_mutex_lock(current);
    return tp_job_join(NULL);
}

void tp_job_unlock(pthread_mutex_t *lock)
{
    tp_job_join(lock);
    if (lock)
        pthread_mutex_unlock(lock);
}
