/* Usage: checkasm [--bench [NAME] | --digests] */
#include <stdio.h>
#include <string.h>

#include "checkasm.h"

tp_kernels levels[TP_CPU_LEVEL_COUNT];
tp_cpu_level level_count;

int main(int argc, char **argv)
{
    level_count = tp_cpu_detect() + 1;
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++)
        tp_kernels_init(&levels[level], level);

    if (argc > 1 && strcmp(argv[1], "--bench") == 0) {
        run_benchmarks(argc > 2 ? argv[2] : "");
        return 0;
    }
    if (argc > 1 && strcmp(argv[1], "--digests") == 0) {
        print_digests();
        return 0;
    }
#ifdef EMULATED_AVX512
    level_count = TP_CPU_LEVEL_COUNT;
    tp_kernels_init(&levels[TP_CPU_AVX512], TP_CPU_AVX512);
    printf("AVX-512 is emulated\n");
#endif
    printf("Levels up to %s\n", tp_cpu_level_name(level_count - 1));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(check_decoders),
        cmocka_unit_test(check_encoders),
        cmocka_unit_test(check_measuring_encoders),
        cmocka_unit_test(check_transposes),
        cmocka_unit_test(check_squared_error),
        cmocka_unit_test(check_max_magnitude),
        cmocka_unit_test(check_half_conversions),
        cmocka_unit_test(check_f8_round_trips),
        cmocka_unit_test(check_integer_decoders),
        cmocka_unit_test(check_known_blocks),
        cmocka_unit_test(check_error_budgets),
        cmocka_unit_test(check_importance),
        cmocka_unit_test(check_one_important_column),
        cmocka_unit_test(check_cuts_between_blocks),
        cmocka_unit_test(check_legacy_blocks),
        cmocka_unit_test(check_unstorable_values),
        cmocka_unit_test(check_statistics),
        cmocka_unit_test(check_strip_encoders),
        cmocka_unit_test(check_strip_error_budgets),
        cmocka_unit_test(check_clamp_to_half),
        cmocka_unit_test(check_groups),
        cmocka_unit_test(check_products),
        cmocka_unit_test(check_low_rank_sums),
        cmocka_unit_test(check_cholesky),
        cmocka_unit_test(check_rounders),
        cmocka_unit_test(check_rounding_gain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
