/* The lock that the threads of one job share, for callbacks and for adding up results. Other jobs have their
 * own. While a job runs on one thread there is none, and these calls do nothing. */
#ifndef TP_BASE_JOB_LOCK_H
#define TP_BASE_JOB_LOCK_H

#include <pthread.h>

/* Does not nest. What runs in between is outside the job, so a callback may start a job of its own. */
pthread_mutex_t *tp_job_lock(void);
void tp_job_unlock(pthread_mutex_t *lock);

/* Makes the calling thread one of those that share `lock`, and returns the lock that it had. Either may be
 * NULL. */
pthread_mutex_t *tp_job_join(pthread_mutex_t *lock);

#endif
