/* The values are the right ones. These run on the best level, which the other checks tie to the rest. */
#include <math.h>

#include "checkasm.h"
#include "kernel/half.h"
#include "kernel/repack.h"

enum {
    COUNT = 65536
};
static float values[COUNT], decoded[COUNT], importance[COUNT];
static uint8_t bytes[2 * COUNT], other_bytes[2 * COUNT];

static const tp_kernels *best(void)
{
    return &levels[level_count - 1];
}

/* Every finite value returns to its code, and the point halfway to the next one goes to the even code. */
static void check_rounding(tp_type type, unsigned finite_codes)
{
    size_t size = tp_type_block_bytes(type);
    for (unsigned code = 0; code < finite_codes; code++)
        memcpy(bytes + code * size, &code, size);
    best()->decode[type](bytes, decoded, finite_codes);
    for (unsigned code = 0; code + 1 < finite_codes; code++) {
        float halfway = decoded[code] + (decoded[code + 1] - decoded[code]) / 2;
        float probes[4] = {decoded[code], nextafterf(halfway, 0), halfway, nextafterf(halfway, INFINITY)};
        unsigned expected[4] = {code, code, code + code % 2, code + 1};
        for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
            levels[level].encode[type](probes, NULL, other_bytes, 4);
            for (size_t i = 0; i < 4; i++)
                assert_memory_equal(other_bytes + i * size, &expected[i], size);
        }
    }
}

void check_half_conversions(void **state)
{
    (void)state;
    check_rounding(TP_TYPE_F16, 0x7c00);
    check_rounding(TP_TYPE_BF16, 0x7f80);
    assert_true(tp_f16_to_f32(0xfbff) == -65504 && tp_f16_to_f32(1) == 0x1p-24F);
    assert_int_equal(tp_f32_to_f16(65519.99F), 0x7bff);
    assert_int_equal(tp_f32_to_f16(-65520), 0xfc00);

    fill_values(values, COUNT, PATTERN_RANDOM_BITS);
    best()->encode[TP_TYPE_BF16](values, NULL, bytes, COUNT);
    best()->decode[TP_TYPE_BF16](bytes, decoded, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(tp_f32_to_bits(tp_bf16_to_f32(tp_f32_to_bf16(values[i]))),
                         tp_f32_to_bits(decoded[i]));
}

void check_f8_round_trips(void **state)
{
    (void)state;
    static const struct {
        tp_type type;
        unsigned finite_codes;
        float largest;
        const char *beyond; /* the codes of 1e9, infinity and NaN */
    } formats[] = {{TP_TYPE_F8_E4M3, 127, 448, "\x7e\x7e\x7f"},
                   {TP_TYPE_F8_E4M3FNUZ, 128, 240, "\x80\x80\x80"},
                   {TP_TYPE_F8_E5M2, 124, 57344, "\x7c\x7c\x7f"},
                   {TP_TYPE_F8_E5M2FNUZ, 128, 57344, "\x80\x80\x80"}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        check_rounding(formats[i].type, formats[i].finite_codes);
        assert_true(decoded[formats[i].finite_codes - 1] == formats[i].largest);
        best()->encode[formats[i].type]((const float[]){1e9F, INFINITY, NAN}, NULL, bytes, 3);
        assert_memory_equal(bytes, formats[i].beyond, 3);
    }
}

void check_integer_decoders(void **state)
{
    (void)state;
    static const uint8_t stored[16] = {0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x07};
    static const struct {
        tp_type type;
        float first, second;
    } cases[] = {
        {TP_TYPE_BOOL, 1, 1},        {TP_TYPE_I4, -2, -1},      {TP_TYPE_U4, 14, 15},
        {TP_TYPE_I8, -2, -1},        {TP_TYPE_U8, 254, 255},    {TP_TYPE_I16, -2, -1},
        {TP_TYPE_U16, 65534, 65535}, {TP_TYPE_I32, -2, -1},     {TP_TYPE_U32, 0x1p32F, 0x1p32F},
        {TP_TYPE_I64, -2, 7},        {TP_TYPE_U64, 0x1p64F, 7}, {TP_TYPE_F4, -4, -6},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        best()->decode[cases[i].type](stored, decoded, 2);
        if (decoded[0] != cases[i].first || decoded[1] != cases[i].second)
            fail_msg("%s gives %g and %g", tp_type_name(cases[i].type), decoded[0], decoded[1]);
    }
    best()->decode[TP_TYPE_F8_E8M0]((const uint8_t[]){0, 127, 254, 255}, decoded, 4);
    assert_true(decoded[0] == 0x1p-127F && decoded[1] == 1 && decoded[2] == 0x1p127F && isnan(decoded[3]));
}

void check_known_blocks(void **state)
{
    (void)state;
    for (int i = 0; i < 32; i++)
        values[i] = (float)(i - 10) / 4;
    best()->encode[TP_TYPE_Q4_0](values, NULL, bytes, 32);
    assert_memory_equal(bytes, "\x40\xb9\x6c\x5b\x5b\x5b\x4a\x4a\x3a\x39\x39\x28\x28\x28\x17\x17\x06\x06",
                        18);
    best()->encode[TP_TYPE_Q5_0](values, NULL, bytes, 32);
    assert_memory_equal(
        bytes, "\x40\xb5\xff\x07\0\0\xb8\xb7\xa6\x95\x85\x84\x73\x62\x52\x51\x40\x3f\x2e\x2e\x1d\x0c", 22);
    best()->encode[TP_TYPE_Q4_0_V1](values, NULL, bytes, 32); /* d = 0.75 */
    assert_memory_equal(bytes, "\0\0\x40\x3f\x55\x65\x66\x77\x87\x88\x99\xa9\xaa\xbb\xcb\xcc\xdd\xed\xee\xff",
                        20);
}

/* The root of noise over signal after a round trip of `values`. */
static double relative_error(tp_type type, const float *encode_with, const float *judge_with)
{
    tp_error_sums sums = {0, 0};
    best()->encode[type](values, encode_with, bytes, COUNT);
    best()->decode[type](bytes, decoded, COUNT);
    best()->squared_error(values, decoded, judge_with, COUNT, &sums);
    return sums.noise == 0 ? 0 : sqrt(sums.noise / sums.signal);
}

/* On Gaussian values, with 2% of room for the sample. The budgets of the searching types are ggml's errors.
 */
static const struct {
    tp_type type;
    bool weighs;
    double budget;
} budgets[] = {
    {TP_TYPE_Q2_K, true, 0.296},     {TP_TYPE_Q3_K, true, 0.151},     {TP_TYPE_Q4_K, true, 0.0714},
    {TP_TYPE_Q5_K, true, 0.0362},    {TP_TYPE_Q6_K, true, 0.0178},    {TP_TYPE_IQ4_NL, true, 0.0762},
    {TP_TYPE_IQ4_XS, true, 0.0768},  {TP_TYPE_Q4_0, true, 0.086},     {TP_TYPE_Q4_1, true, 0.078},
    {TP_TYPE_Q5_0, true, 0.043},     {TP_TYPE_Q5_1, true, 0.038},     {TP_TYPE_Q8_0, false, 0.0054},
    {TP_TYPE_MXFP4, false, 0.115},   {TP_TYPE_TQ1_0, false, 0.81},    {TP_TYPE_TQ2_0, false, 0.81},
    {TP_TYPE_IQ1_S, true, 0.487},    {TP_TYPE_IQ1_M, true, 0.453},    {TP_TYPE_IQ2_XXS, true, 0.344},
    {TP_TYPE_IQ2_XS, true, 0.300},   {TP_TYPE_IQ2_S, true, 0.250},    {TP_TYPE_IQ3_XXS, true, 0.182},
    {TP_TYPE_IQ3_S, true, 0.138},    {TP_TYPE_Q1_0, false, 0.601},    {TP_TYPE_NVFP4, true, 0.095},
    {TP_TYPE_Q4_0_V1, false, 0.097}, {TP_TYPE_Q4_1_V1, false, 0.078},
};
enum {
    BUDGETS = sizeof budgets / sizeof *budgets
};

static void assert_at_most(tp_type type, const char *what, double error, double limit)
{
    if (!(error <= limit))
        fail_msg("%s on %s: error %g, above %g", tp_type_name(type), what, error, limit);
}

void check_error_budgets(void **state)
{
    (void)state;
    for (size_t i = 0; i < BUDGETS; i++) {
        tp_type type = budgets[i].type;
        fill_values(values, COUNT, PATTERN_GAUSSIAN);
        assert_at_most(type, "Gaussian values", relative_error(type, NULL, NULL), 1.02 * budgets[i].budget);
        fill_values(values, COUNT, PATTERN_ZEROS);
        assert_at_most(type, "zeros", relative_error(type, NULL, NULL), 0);
        assert_at_most(type, "zeros without importance", relative_error(type, values, NULL), 0);
        fill_values(values, COUNT, PATTERN_CONSTANT);
        assert_at_most(type, "constants", relative_error(type, NULL, NULL), budgets[i].budget * 1.5);
        fill_importance(importance, COUNT);
        assert_at_most(type, "weighted constants", relative_error(type, importance, NULL),
                       budgets[i].budget * 1.5);
    }
}

/* Callers learn of weights that a type cannot hold from the error, so these must not vanish in a search. */
void check_unstorable_values(void **state)
{
    (void)state;
    static const float intruders[] = {NAN, INFINITY, -INFINITY, 1e12F, -1e12F, 1e30F, -3e38F};
    for (size_t i = 0; i < BUDGETS; i++) {
        tp_type type = budgets[i].type;
        bool f16_scales = type != TP_TYPE_MXFP4 && type != TP_TYPE_NVFP4 && type < TP_TYPE_Q4_0_V1;
        fill_values(values, COUNT, PATTERN_GAUSSIAN);
        fill_importance(importance, COUNT);
        for (size_t k = 0; k < sizeof intruders / sizeof *intruders; k++) {
            values[77] = intruders[k];
            if (isfinite(intruders[k]) && !f16_scales)
                continue;
            if (isfinite(relative_error(type, NULL, NULL)) ||
                isfinite(relative_error(type, importance, NULL)))
                fail_msg("%s hides the value %g", tp_type_name(type), intruders[k]);
        }
    }
}

void check_importance(void **state)
{
    (void)state;
    fill_values(values, COUNT, PATTERN_GAUSSIAN);
    for (size_t i = 0; i < BUDGETS; i++) {
        tp_type type = budgets[i].type;
        fill_importance(importance, COUNT);
        double limit = relative_error(type, NULL, importance) * (budgets[i].weighs ? 0.9 : 1);
        assert_at_most(type, "uneven importance", relative_error(type, importance, importance), limit);
        memset(importance, 0, sizeof importance);
        assert_at_most(type, "zero importance", relative_error(type, importance, NULL),
                       1.02 * budgets[i].budget);
    }
}

/* The error with one important column in a block, over what it would be if that value were exact and cost the
 * others nothing. A few values decide one draw's error, so it takes many. */
static double cost_of_one_important_column(tp_type type)
{
    double even = 0, uneven = 0;
    for (int draw = 0; draw < 64; draw++) {
        fill_values(values, COUNT, PATTERN_GAUSSIAN);
        for (size_t i = 0; i < COUNT; i++)
            importance[i] = 1;
        even += relative_error(type, importance, NULL);
        for (size_t i = 0; i < COUNT; i += 257)
            importance[i] = 1e5F;
        uneven += relative_error(type, importance, importance);
    }
    double share = sqrt(256 / 1e5); /* of the signal, that the others have */
    return uneven / (share * even);
}

/* As a massive activation makes it. */
void check_one_important_column(void **state)
{
    (void)state;
    static const tp_type types[] = {TP_TYPE_Q4_K, TP_TYPE_Q5_K, TP_TYPE_Q6_K};
    static const double limits[] = {1.1, 1.1, 4}; /* with no minimum, a value near 0 is lost */
    for (size_t t = 0; t < sizeof types / sizeof *types; t++) {
        assert_at_most(types[t], "one important column", cost_of_one_important_column(types[t]), limits[t]);
    }
}

void check_cuts_between_blocks(void **state)
{
    (void)state;
    const size_t cut = 5 * (size_t)256;
    fill_values(values, COUNT, PATTERN_OUTLIERS);
    fill_importance(importance, COUNT);
    for (size_t i = 0; i < BUDGETS; i++) {
        tp_type type = budgets[i].type;
        tp_encode_fn encode = best()->encode[type];
        encode(values, importance, bytes, COUNT);
        encode(values, importance, other_bytes, cut);
        encode(values + cut, importance + cut, other_bytes + encoded_size(type, cut), COUNT - cut);
        assert_memory_equal(bytes, other_bytes, encoded_size(type, COUNT));
    }
}

/* Random codes under scales that F16 holds exactly. */
static void fill_legacy_blocks(tp_type type)
{
    size_t size = tp_type_block_bytes(type);
    bool half = type == TP_TYPE_Q5_0_V1 || type == TP_TYPE_Q5_1_V1;
    size_t scale_bytes = size - (half ? 20 : type == TP_TYPE_Q8_0_V1 ? 32 : 16);
    fill_bytes(bytes, encoded_size(type, COUNT));
    for (size_t block = 0; block < COUNT / 32; block++) {
        float scales[2] = {(float)(block % 100 + 1) / 64, -1.5F};
        best()->encode[half ? TP_TYPE_F16 : TP_TYPE_F32](scales, NULL, bytes + block * size,
                                                         scale_bytes / (half ? 2 : 4));
    }
}

void check_legacy_blocks(void **state)
{
    (void)state;
    for (tp_type type = TP_TYPE_Q4_0_V1; type <= TP_TYPE_Q4_1_V2; type++) {
        fill_legacy_blocks(type);
        best()->decode[type](bytes, values, COUNT);
        assert_true(tp_repack(type, bytes, other_bytes, COUNT));
        best()->decode[tp_repacked_type(type)](other_bytes, decoded, COUNT);
        assert_memory_equal(values, decoded, sizeof values);
    }
    assert_int_equal(tp_repacked_type(TP_TYPE_Q4_0), TP_TYPE_NONE);
    memcpy(bytes, &(float){1e6F}, sizeof(float));
    assert_false(tp_repack(TP_TYPE_Q4_0_V1, bytes, other_bytes, 32));
}
