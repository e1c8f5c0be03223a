/* The quota is read from both versions of cgroups, as hosts and containers show them. */
#include "unit.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/path.h"

static void put(const char *path, const char *text)
{
    tp_arena arena = {0};
    tp_error err;
    OK(tp_path_make_parents(&arena, path, NULL, &err));
    tp_arena_free(&arena);
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static unsigned quota_of(const char *membership)
{
    put("membership", membership);
    return tp_cpu_quota("membership", "mounts");
}

static void the_smallest_quota_counts(void **state)
{
    (void)state;
    char scratch[] = "/tmp/tensorpress-XXXXXX";
    assert_true(mkdtemp(scratch) && chdir(scratch) == 0);
    assert_int_equal(tp_cpu_quota("absent", "mounts"), UINT_MAX);
    put("mounts/pod/job/cpu.max", "max 100000\n");
    assert_int_equal(quota_of("0::/pod/job\n"), UINT_MAX);
    put("mounts/pod/cpu.max", "250000 100000\n");
    assert_int_equal(quota_of("0::/pod/job\n"), 3);
    put("mounts/cpu.max", "10000 100000\n");
    assert_int_equal(quota_of("0::/\n"), 1);

    put("mounts/cpu/cpu.cfs_period_us", "50000\n");
    put("mounts/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(quota_of("3:cpu,cpuacct:/docker/1f\n"), UINT_MAX);
    put("mounts/cpu/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(quota_of("4:memory:/\n3:cpuacct,cpu:/docker/1f\n"), 4);
    assert_int_equal(quota_of("2:cpuset:/\n"), UINT_MAX);

    assert_true(tp_memory_quota("membership", "mounts") == UINT64_MAX);
    put("mounts/memory/slurm/memory.limit_in_bytes", "5000000000\n");
    put("mounts/pod/memory.max", "7000000000\n");
    put("membership", "4:memory:/slurm/job\n");
    assert_int_equal(tp_memory_quota("membership", "mounts"), 5000000000);
    put("membership", "0::/pod/job\n");
    assert_int_equal(tp_memory_quota("membership", "mounts"), 7000000000);
    assert_true(chdir("/") == 0 && tp_path_remove_tree(scratch));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_smallest_quota_counts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
