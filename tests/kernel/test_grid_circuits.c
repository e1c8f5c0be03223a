/* A grid's circuit gives what trying every entry gives. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernel/portable.h"

#include "base/checked.h"
#include "kernel/codebooks.h"
#include "kernel/generated/grid_circuits.h"

typedef struct grid_case {
    tp_codebook_name name;
    vi (*circuit)(const vi *costs);
    size_t entries, dimension, levels;
} grid_case;

static const grid_case cases[] = {
    {TP_CODEBOOK_IQ1, least_of_iq1_s, 2048, 8, 3},      {TP_CODEBOOK_IQ2_XXS, least_of_iq2_xxs, 256, 8, 3},
    {TP_CODEBOOK_IQ2_XS, least_of_iq2_xs, 512, 8, 3},   {TP_CODEBOOK_IQ2_S, least_of_iq2_s, 1024, 8, 3},
    {TP_CODEBOOK_IQ3_XXS, least_of_iq3_xxs, 256, 4, 8}, {TP_CODEBOOK_IQ3_S, least_of_iq3_s, 512, 4, 8},
};

static int32_t random_cost(void)
{
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (int32_t)(state >> 16) - 32768;
}

static int32_t least_by_trying(const grid_case *grid, const vi *costs, size_t lane)
{
    int32_t least = INT32_MAX;
    for (size_t entry = 0; entry < grid->entries; entry++) {
        const uint8_t *digits = tp_codebook_get(grid->name)->digits[entry];
        int32_t sum = 0;
        for (size_t i = 0; i < grid->dimension; i++)
            sum += digits[i] ? costs[i * (grid->levels - 1) + digits[i] - 1][lane] : 0;
        least = sum < least ? sum : least;
    }
    return least;
}

/* Random costs favour words that are not in the grid, which a circuit must not find either. */
static void check_random_costs(void **state)
{
    (void)state;
    for (const grid_case *grid = cases; grid < cases + TP_COUNT_OF(cases); grid++) {
        for (int round = 0; round < 200; round++) {
            vi costs[28];
            for (size_t i = 0; i < TP_COUNT_OF(costs); i++)
                costs[i] = (vi){random_cost(), random_cost(), random_cost(), random_cost()};
            vi least = grid->circuit(costs);
            for (size_t lane = 0; lane < LANES; lane++)
                assert_int_equal(least[lane], least_by_trying(grid, costs, lane));
        }
    }
}

/* Each of an entry's own digits gains 1 and any other loses 1, so no other entry does as well. */
static void check_every_entry_is_found(void **state)
{
    (void)state;
    for (const grid_case *grid = cases; grid < cases + TP_COUNT_OF(cases); grid++) {
        for (size_t entry = 0; entry < grid->entries; entry++) {
            const uint8_t *digits = tp_codebook_get(grid->name)->digits[entry];
            vi costs[28];
            int32_t expected = 0;
            for (size_t i = 0; i < grid->dimension; i++) {
                for (size_t digit = 1; digit < grid->levels; digit++)
                    costs[i * (grid->levels - 1) + digit - 1] = (vi){0} + (digit == digits[i] ? -1 : 1);
                expected -= digits[i] != 0;
            }
            assert_int_equal(grid->circuit(costs)[0], expected);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(check_random_costs),
                                       cmocka_unit_test(check_every_entry_is_found)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
