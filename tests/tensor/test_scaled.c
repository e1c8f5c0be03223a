/* Scaled tensors and encoders against plain index arithmetic, over random shapes and ranges. */
#include "unit.h"

#include <stdlib.h>

#include "base/checked.h"
#include "tensor/encoder.h"
#include "tensor/scaled.h"

static tp_error err;

static uint64_t random_below(uint64_t limit)
{
    return (uint64_t)random() % limit;
}

static const tp_tensor *random_bytes(tp_arena *arena, tp_type type, const tp_shape *shape)
{
    tp_tensor *sized;
    OK(tp_tensor_new(arena, "t", type, shape, &sized, &err));
    uint8_t *data = tp_arena_alloc(arena, sized->bytes, 1);
    for (size_t i = 0; i < sized->bytes; i++)
        data[i] = (uint8_t)random();
    const tp_tensor *tensor;
    OK(tp_tensor_of_memory(arena, "t", type, shape, data, &tensor, &err));
    return tensor;
}

static int byte_at(const tp_tensor *in_memory, uint64_t at)
{
    return ((const uint8_t *)in_memory->state)[at];
}

static float expected_value(const tp_scaled *s, uint64_t value)
{
    const tp_shape *shape = &s->codes->shape;
    uint64_t group = 0, stride = 1, rest = value;
    for (unsigned i = shape->rank; i-- > 0; rest /= shape->dims[i]) {
        group += rest % shape->dims[i] / s->group.dims[i] * stride;
        stride *= tp_divide_up(shape->dims[i], s->group.dims[i]);
    }
    int zero_point = s->zero_points ? byte_at(s->zero_points, group) : 8;
    return (float)((byte_at(s->codes, value) - zero_point) * byte_at(s->scales, group));
}

static void any_range_of_any_grouping_is_right(void **state)
{
    (void)state;
    for (int round = 0; round < 3000; round++) {
        tp_arena arena = {0};
        tp_shape shape = {(unsigned)random_below(5), {0}}, groups = {1, {1}};
        tp_scaled s = {.group = shape, .zero_point = 8};
        for (unsigned i = 0; i < shape.rank; i++) {
            shape.dims[i] = 1 + random_below(6);
            s.group.dims[i] = round % 3 ? 1 + random_below(7) : 1 + random_below(2) * (shape.dims[i] - 1);
            groups.dims[0] *= tp_divide_up(shape.dims[i], s.group.dims[i]);
        }
        s.codes = random_bytes(&arena, TP_TYPE_U8, &shape);
        s.scales = random_bytes(&arena, TP_TYPE_U8, &groups);
        s.zero_points = round % 2 ? random_bytes(&arena, TP_TYPE_U8, &groups) : NULL;
        const tp_tensor *real;
        OK(tp_tensor_scaled(&arena, &s, &real, &err));
        uint64_t first = random_below(real->count), count = 1 + random_below(real->count - first);
        float *values = TP_NEW_ARRAY(&arena, float, count);
        OK(tp_tensor_get_floats(real, first, count, values, &err));
        for (size_t i = 0; i < count; i++)
            assert_true(values[i] == expected_value(&s, first + i));
        groups.dims[0]++;
        s.scales = random_bytes(&arena, TP_TYPE_U8, &groups);
        assert_int_equal(tp_tensor_scaled(&arena, &s, &real, &err), TP_ERR_INPUT);
        tp_arena_free(&arena);
    }
}

static void nibbles_come_out_of_bytes_and_words_low_half_first(void **state)
{
    (void)state;
    static const tp_type types[] = {TP_TYPE_U8, TP_TYPE_I4, TP_TYPE_I32};
    tp_arena arena = {0};
    for (size_t t = 0; t < TP_COUNT_OF(types); t++) {
        const tp_tensor *packed = random_bytes(&arena, types[t], &(tp_shape){1, {32}}), *codes;
        OK(tp_tensor_unpack_nibbles(&arena, packed, "c", TP_TYPE_I8, &(tp_shape){1, {31}}, &codes, &err));
        for (size_t first = 0; first < 31; first++) {
            float values[31];
            OK(tp_tensor_get_floats(codes, first, 31 - first, values, &err));
            for (size_t at = first; at < 31; at++) {
                int nibble = at % 2 ? byte_at(packed, at / 2) / 16 : byte_at(packed, at / 2) % 16;
                assert_int_equal((int)values[at - first], nibble < 8 ? nibble : nibble - 16);
            }
        }
    }
    tp_arena_free(&arena);
}

enum {
    ROWS = 3,
    CHANNELS = 10
};

/* Output 0 is [ROWS, CHANNELS] and output 1 is [CHANNELS, ROWS]. Each holds its own positions. */
static int encode_positions(const tp_encoder *encoder, uint64_t first, size_t count, const void **outputs,
                            tp_worker *worker, tp_error *error)
{
    (void)encoder, (void)error;
    uint8_t *columns = tp_worker_scratch(worker, ROWS * count),
            *rows = tp_worker_scratch(worker, ROWS * count);
    for (size_t i = 0; i < ROWS * count; i++) {
        columns[i] = (uint8_t)(i / count * CHANNELS + first + i % count);
        rows[i] = (uint8_t)(first * ROWS + i);
    }
    outputs[0] = columns;
    outputs[1] = rows;
    return 0;
}

static void the_outputs_of_an_encoder_read_like_any_tensor(void **state)
{
    (void)state;
    tp_arena arena = {0};
    tp_shape shape = {1, {(uint64_t)ROWS * CHANNELS}};
    tp_encoder encoder = {random_bytes(&arena, TP_TYPE_U8, &shape), CHANNELS, 0, encode_positions};
    for (int round = 0; round < 500; round++) {
        encoder.tile_channels = 1 + random_below(CHANNELS + 2);
        tp_encoder_output output = round % 2 ? (tp_encoder_output){&encoder, 1, .rows = 1}
                                             : (tp_encoder_output){&encoder, 0, .rows = ROWS};
        const tp_tensor *tensor;
        OK(tp_tensor_encoded(&arena, "t", TP_TYPE_U8, &shape, output, &tensor, &err));
        uint64_t first = random_below(tensor->count), count = 1 + random_below(tensor->count - first);
        float values[ROWS * CHANNELS];
        OK(tp_tensor_get_floats(tensor, first, count, values, &err));
        for (size_t i = 0; i < count; i++)
            assert_int_equal((uint64_t)values[i], first + i);
    }
    tp_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_of_any_grouping_is_right),
        cmocka_unit_test(nibbles_come_out_of_bytes_and_words_low_half_first),
        cmocka_unit_test(the_outputs_of_an_encoder_read_like_any_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
