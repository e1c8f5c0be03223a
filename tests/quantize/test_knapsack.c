#include "unit.h"

#include <math.h>

#include "quantize/gguf/knapsack.h"

enum {
    ITEMS = 7,
    OPTIONS = 4
};

static uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 33;
}

/* Like tensors: each further bit divides the loss by about four, and the first item is far the largest. */
static uint64_t make_items(uint64_t *state, tp_knapsack_item *items)
{
    uint64_t least = 0;
    for (size_t i = 0; i < ITEMS; i++) {
        uint64_t values = (i ? 10 : 200) + next_random(state) % 30;
        double loss = (double)(values * (1 + next_random(state) % 9));
        items[i].count = OPTIONS;
        for (unsigned option = 0; option < OPTIONS; option++) {
            items[i].size[option] = values * (3 + option);
            items[i].loss[option] = loss;
            loss /= (double)(3 + next_random(state) % 3);
        }
        least += items[i].size[0];
    }
    return least;
}

static double loss_of(const tp_knapsack_item *items, const unsigned *chosen, uint64_t budget)
{
    uint64_t size = 0;
    double loss = 0;
    for (size_t i = 0; i < ITEMS; i++) {
        size += items[i].size[chosen[i]];
        loss += items[i].loss[chosen[i]];
    }
    return size <= budget ? loss : INFINITY;
}

static double least_loss(const tp_knapsack_item *items, uint64_t budget)
{
    double least = INFINITY;
    for (unsigned code = 0; code < 1U << 2 * ITEMS; code++) {
        unsigned chosen[ITEMS];
        for (unsigned i = 0; i < ITEMS; i++)
            chosen[i] = (code >> 2 * i) % OPTIONS;
        least = fmin(least, loss_of(items, chosen, budget));
    }
    return least;
}

static void it_fits_and_comes_close_to_an_exhaustive_search(void **state)
{
    (void)state;
    tp_error err;
    tp_arena arena = {0};
    uint64_t random = 1;
    for (int round = 0; round < 200; round++) {
        tp_knapsack_item items[ITEMS];
        unsigned chosen[ITEMS];
        uint64_t least = make_items(&random, items), budget = least + next_random(&random) % least;
        assert_int_equal(tp_knapsack_solve(&arena, items, ITEMS, budget, chosen, &err), 0);
        assert_true(loss_of(items, chosen, budget) <= 1.05 * least_loss(items, budget));
    }
    tp_arena_free(&arena);
}

static void it_buys_nothing_that_does_not_help(void **state)
{
    (void)state;
    tp_error err;
    tp_arena arena = {0};
    const tp_knapsack_item items[] = {{3, {4, 4, 9}, {2, 1, 1}}, {2, {1, 2}, {0, 0}}};
    unsigned chosen[2];
    assert_int_equal(tp_knapsack_solve(&arena, items, 2, 100, chosen, &err), 0);
    assert_true(chosen[0] == 1 && chosen[1] == 0);
    tp_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_fits_and_comes_close_to_an_exhaustive_search),
        cmocka_unit_test(it_buys_nothing_that_does_not_help),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
