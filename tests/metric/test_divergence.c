/* The vector loops against libm in double precision, at every length of a tail. */
#include "unit.h"

#include <math.h>

#include "metric/divergence.h"

enum {
    MOST = 1003
};

static void fill(float *logits, double *exact, size_t count, size_t step)
{
    double sum = 0;
    size_t best, expected = 0;
    for (size_t i = 0; i < count; i++) {
        logits[i] = (float)((i * step + 500) % 1009) / 50 - 100;
        expected = logits[i] > logits[expected] ? i : expected;
        sum += exp((double)logits[i]);
    }
    for (size_t i = 0; i < count; i++)
        exact[i] = logits[i] - log(sum);
    assert_true(tp_log_softmax(logits, count, &best));
    assert_int_equal(best, expected);
    for (size_t i = 0; i < count; i++)
        assert_true(fabs(logits[i] - exact[i]) < 3e-6);
}

static void the_figures_are_those_of_doubles(void **state)
{
    (void)state;
    for (size_t count = 1; count <= MOST; count += count < 9 ? 1 : 71) {
        float p[MOST], q[MOST];
        double exact_p[MOST], exact_q[MOST], expected = 0;
        fill(p, exact_p, count, 37);
        fill(q, exact_q, count, 38);
        for (size_t i = 0; i < count; i++)
            expected += exp(exact_p[i]) * (exact_p[i] - exact_q[i]);
        assert_true(fabs(tp_kl_divergence(p, q, count) - expected) < 1e-6 + 1e-5 * expected);
        assert_true(tp_kl_divergence(p, p, count) == 0);
    }
}

static void only_minus_infinity_is_a_logit(void **state)
{
    (void)state;
    const float odd[] = {-INFINITY, INFINITY, NAN};
    for (size_t kind = 0; kind < 3; kind++)
        for (size_t place = 0; place < 5; place++) {
            float logits[5] = {1, 2, 3, 4, 5};
            size_t best;
            logits[place] = odd[kind];
            assert_int_equal(tp_log_softmax(logits, 5, &best), kind == 0);
            assert_true(kind > 0 || tp_kl_divergence(logits, logits, 5) == 0);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_figures_are_those_of_doubles),
                                       cmocka_unit_test(only_minus_infinity_is_a_logit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
