#include <math.h>
#include <string.h>

#include "quantize/min_snr.h"
#include "unit.h"

enum {
    NODES = 1000
};

/* Each quantized node adds its noise, as a share of the signal. */
typedef struct graph {
    double noise[NODES];
    size_t count, trials;
    bool hides_first;      /* from the rough figures */
    double fallback_noise; /* of the model that is written when all nodes stay float; 0 if there is none */
    tp_arena arena;
    tp_snr_choice choice;
    tp_error err;
} graph;

static int measure(void *user, const bool *stays_float, bool is_rough, double *snr_db, tp_error *err)
{
    (void)err;
    graph *g = user;
    double noise = 0;
    for (size_t i = is_rough && g->hides_first; i < g->count; i++)
        noise += stays_float[i] ? 0 : g->noise[i];
    if (!memchr(stays_float, false, g->count))
        noise = g->fallback_noise;
    g->trials++;
    *snr_db = -10 * log10(noise);
    return 0;
}

static int search(graph *g, tp_quantize_options options, const tp_context *context)
{
    static const char *names[NODES];
    tp_snr_search request = {
        {names, g->count, g->count}, TP_SNR_DEFAULT_DB, measure, g, g->fallback_noise > 0};
    return tp_min_snr_search(&g->arena, &request, &options, context, &g->choice, &g->err);
}

static graph even_graph(size_t count, double noise)
{
    graph g = {.count = count};
    for (size_t i = 0; i < count; i++)
        g.noise[i] = noise;
    return g;
}

static tp_quantize_options asking(double snr_db)
{
    return (tp_quantize_options){.min_snr = snr_db, .has_min_snr = true};
}

static void a_good_model_takes_one_trial(void **state)
{
    (void)state;
    graph g = even_graph(NODES, 1e-6);
    OK(search(&g, (tp_quantize_options){0}, NULL));
    assert_int_equal(g.trials, 1);
    assert_int_equal(g.choice.float_nodes.count, 0);
    assert_float_equal(g.choice.snr_db, 30, 1e-3);
    tp_arena_free(&g.arena);
}

static void a_few_bad_nodes_among_many_take_few_trials(void **state)
{
    (void)state;
    graph g = even_graph(NODES, 1e-6);
    g.noise[3] = NAN;
    g.noise[500] = INFINITY;
    g.noise[999] = 0.1;
    OK(search(&g, (tp_quantize_options){0}, NULL));
    assert_int_equal(g.choice.float_nodes.count, 3);
    assert_true(g.choice.stays_float[3] && g.choice.stays_float[500] && g.choice.stays_float[999]);
    assert_true(g.trials < 70);
    tp_arena_free(&g.arena);
}

static void the_choice_is_the_smallest(void **state)
{
    (void)state;
    for (size_t kept = 1; kept < 37; kept++) {
        graph g = {.count = 37};
        for (size_t i = 0; i < g.count; i++)
            g.noise[i] = 1e-6 * (double)(1 + i * 10 % 37);
        OK(search(&g, asking(-10 * log10(1e-6 * ((double)(kept * (kept + 1)) / 2 + 0.5))), NULL));
        assert_int_equal(g.choice.float_nodes.count, g.count - kept);
        tp_arena_free(&g.arena);
    }
}

static void a_noisy_fallback_hides_no_choice(void **state)
{
    (void)state;
    for (size_t kept = 0; kept < 20; kept++) {
        graph g = even_graph(20, 1e-6);
        g.fallback_noise = kept ? 1 : 1e-7;
        OK(search(&g, asking(-10 * log10(1e-6 * ((double)kept + 0.5))), NULL));
        assert_int_equal(g.choice.float_nodes.count, g.count - kept);
        tp_arena_free(&g.arena);
    }
}

static void a_wrong_ranking_leaves_no_needless_node(void **state)
{
    (void)state;
    graph g = even_graph(20, 1e-6);
    g.noise[0] = 1;
    g.noise[1] = 0;
    g.hides_first = true;
    OK(search(&g, asking(30), NULL));
    assert_int_equal(g.choice.float_nodes.count, 1);
    assert_true(g.choice.stays_float[0]);
    tp_arena_free(&g.arena);
}

static void a_figure_out_of_reach_fails(void **state)
{
    (void)state;
    const tp_context insisting = {.allow_mismatch = true};
    for (size_t count = 1; count < 7; count++) {
        graph g = even_graph(count, 0.1);
        assert_int_equal(search(&g, asking(11), &insisting), TP_ERR_INPUT);
        assert_non_null(strstr(g.err.message, "10.0 dB"));
        assert_true(search(&g, (tp_quantize_options){0}, NULL) < 0);
        OK(search(&g, (tp_quantize_options){0}, &insisting));
        assert_int_equal(g.choice.float_nodes.count, 0);
        tp_arena_free(&g.arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_good_model_takes_one_trial),
        cmocka_unit_test(a_few_bad_nodes_among_many_take_few_trials),
        cmocka_unit_test(the_choice_is_the_smallest),
        cmocka_unit_test(a_noisy_fallback_hides_no_choice),
        cmocka_unit_test(a_wrong_ranking_leaves_no_needless_node),
        cmocka_unit_test(a_figure_out_of_reach_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
