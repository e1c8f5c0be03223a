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
        cmocka_unit_test_setup(check_decoders, restart_inputs),
        cmocka_unit_test_setup(check_encoders, restart_inputs),
        cmocka_unit_test_setup(check_measuring_encoders, restart_inputs),
        cmocka_unit_test_setup(check_transposes, restart_inputs),
        cmocka_unit_test_setup(check_squared_error, restart_inputs),
        cmocka_unit_test_setup(check_max_magnitude, restart_inputs),
        cmocka_unit_test_setup(check_half_conversions, restart_inputs),
        cmocka_unit_test_setup(check_f8_round_trips, restart_inputs),
        cmocka_unit_test_setup(check_integer_decoders, restart_inputs),
        cmocka_unit_test_setup(check_known_blocks, restart_inputs),
        cmocka_unit_test_setup(check_error_budgets, restart_inputs),
        cmocka_unit_test_setup(check_importance, restart_inputs),
        cmocka_unit_test_setup(check_one_important_column, restart_inputs),
        cmocka_unit_test_setup(check_cuts_between_blocks, restart_inputs),
        cmocka_unit_test_setup(check_legacy_blocks, restart_inputs),
        cmocka_unit_test_setup(check_unstorable_values, restart_inputs),
        cmocka_unit_test_setup(check_statistics, restart_inputs),
        cmocka_unit_test_setup(check_strip_encoders, restart_inputs),
        cmocka_unit_test_setup(check_strip_error_budgets, restart_inputs),
        cmocka_unit_test_setup(check_clamp_to_half, restart_inputs),
        cmocka_unit_test_setup(check_groups, restart_inputs),
        cmocka_unit_test_setup(check_products, restart_inputs),
        cmocka_unit_test_setup(check_low_rank_sums, restart_inputs),
        cmocka_unit_test_setup(check_cholesky, restart_inputs),
        cmocka_unit_test_setup(check_rounders, restart_inputs),
        cmocka_unit_test_setup(check_rounding_gain, restart_inputs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
