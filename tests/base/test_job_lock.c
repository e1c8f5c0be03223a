/* Callbacks of one job take turns, and do not hold up another job. */
#include "unit.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/parallel.h"

typedef struct job {
    tp_context context;
    atomic_int inside, overlaps;
    uint64_t done;
    struct job *inner; /* run to its end from within the first callback */
} job;

static int advance(void *progress, uint64_t index, tp_worker *worker, tp_error *err)
{
    (void)index, (void)worker;
    return tp_progress_advance(progress, 1, err);
}

static int run(job *j)
{
    tp_error err;
    tp_progress progress = {.context = &j->context, .stage = "testing", .total = 20};
    return tp_parallel_for(&j->context, progress.total, advance, &progress, &err);
}

static bool on_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)stage, (void)total;
    job *j = user;
    j->overlaps += j->inside++ > 0;
    j->done = done;
    tp_sleep_ms(1);
    bool went_well = done > 1 || !j->inner || run(j->inner) == 0;
    j->inside--;
    return went_well;
}

static void a_job_runs_while_another_is_in_a_callback(void **state)
{
    (void)state;
    job inner = {.context = {.threads = 4, .progress = on_progress, .user = &inner}};
    job outer = {.context = {.threads = 4, .progress = on_progress, .user = &outer}, .inner = &inner};
    OK(run(&outer));
    assert_int_equal(inner.done + outer.done, 40);
    assert_int_equal(inner.overlaps + outer.overlaps, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_job_runs_while_another_is_in_a_callback)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
