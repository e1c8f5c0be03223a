/* Lazy layouts against plain index arithmetic, over random shapes and ranges. */
#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/source_part.h"
#include "tensor/cast.h"
#include "tensor/layout.h"

enum {
    STORAGE_VALUES = 1 << 20
};

static tp_error err;

static uint64_t random_below(uint64_t limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % limit;
}

static const tp_tensor *random_tensor(tp_arena *arena, tp_type type, const tp_shape *shape)
{
    tp_tensor *sized;
    OK(tp_tensor_new(arena, "t", type, shape, &sized, &err));
    uint8_t *data = tp_arena_alloc(arena, sized->bytes, 1);
    for (size_t i = 0; i < sized->bytes; i++)
        data[i] = (uint8_t)random_below(0x7C); /* no exponent is all ones, so every float is finite */
    const tp_tensor *tensor;
    OK(tp_tensor_of_memory(arena, "t", type, shape, data, &tensor, &err));
    return tensor;
}

static uint64_t position_in_storage(uint64_t at, uint64_t offset, const tp_shape *shape,
                                    const uint64_t *strides)
{
    for (unsigned i = shape->rank; i-- > 0; at /= shape->dims[i])
        offset += at % shape->dims[i] * strides[i];
    return offset;
}

static void check_random_view(tp_arena *arena, const tp_tensor *storage, tp_worker *worker)
{
    static const uint64_t lengths[] = {1, 2, 3, 7, 33, 64, 130, 5000},
                          steps[] = {0, 1, 1, 2, 7, 64, 700, 5000};
    tp_shape shape = {.rank = (unsigned)random_below(5)};
    uint64_t strides[TP_MAX_RANK] = {0}, offset = random_below(100), count = 1, last = offset;
    for (unsigned i = 0; i < shape.rank; i++) {
        shape.dims[i] = lengths[random_below(count > 100 ? 4 : 8)];
        strides[i] = steps[random_below(8)];
        count *= shape.dims[i];
        last += (shape.dims[i] - 1) * strides[i];
    }
    const tp_tensor *view;
    int status = tp_tensor_view(arena, storage, offset, &shape, strides, &view, &err);
    assert_int_equal(status, last < STORAGE_VALUES ? 0 : TP_ERR_INPUT);
    if (status < 0)
        return;

    size_t size = tp_type_block_bytes(storage->type);
    uint64_t first = random_below(2) * random_below(count);
    count = random_below(2) ? count - first : 1 + random_below(count - first);
    const void *values;
    worker->depth = 0;
    OK(tp_tensor_borrow(view, first, count, &values, worker, &err));
    for (uint64_t i = 0; i < count; i++)
        assert_memory_equal((const char *)values + i * size,
                            (const char *)storage->state +
                                position_in_storage(first + i, offset, &shape, strides) * size,
                            size);
}

static void any_range_of_any_view_is_right(void **state)
{
    (void)state;
    static const tp_type types[] = {TP_TYPE_U8, TP_TYPE_F16, TP_TYPE_F32, TP_TYPE_I64, TP_TYPE_C128};
    tp_worker worker = {0};
    for (size_t t = 0; t < TP_COUNT_OF(types); t++) {
        tp_arena arena = {0};
        const tp_tensor *storage = random_tensor(&arena, types[t], &(tp_shape){1, {STORAGE_VALUES}});
        for (int round = 0; round < 400; round++)
            check_random_view(&arena, storage, &worker);
        tp_arena_free(&arena);
    }
    tp_worker_free(&worker);
}

/* Its runs are read together, and the file is checked once for them all. */
static void a_transpose_of_a_file_is_right_until_the_file_changes(void **state)
{
    (void)state;
    enum {
        ROWS = 5,
        COLUMNS = 3000,
        HEAD = 7
    };
    tp_arena arena = {0};
    const tp_tensor *values = random_tensor(&arena, TP_TYPE_U8, &(tp_shape){2, {ROWS, COLUMNS}}), *tensor;
    char path[] = "/tmp/tensorpress-XXXXXX";
    int descriptor = mkstemp(path);
    assert_int_equal(pwrite(descriptor, values->state, values->bytes, 2L * HEAD), values->bytes);
    const tp_source *file;
    OK(tp_source_open(&arena, path, &file, &err));
    const tp_source *part = tp_source_part(&arena, file, (tp_extent){HEAD, HEAD + values->bytes});
    OK(tp_tensor_stored(&arena, "t", TP_TYPE_U8, &values->shape, part, HEAD, &tensor, &err));
    OK(tp_tensor_permute(&arena, tensor, NULL, &tensor, &err));

    uint8_t columns[3 * ROWS];
    OK(tp_tensor_get_raw(tensor, ROWS, sizeof columns, columns, &err));
    for (size_t i = 0; i < sizeof columns; i++)
        assert_int_equal(columns[i], ((const uint8_t *)values->state)[i % ROWS * COLUMNS + 1 + i / ROWS]);
    assert_int_equal(pwrite(descriptor, "more", 4, (off_t)file->size), 4);
    assert_int_equal(tp_tensor_get_raw(tensor, ROWS, sizeof columns, columns, &err), TP_ERR_IO);
    assert_non_null(strstr(err.message, "changed while it was being read"));
    OK(close(descriptor) || unlink(path));
    tp_arena_free(&arena);
}

static float value_at(const tp_tensor *tensor, uint64_t at)
{
    float value;
    OK(tp_tensor_get_floats(tensor, at, 1, &value, &err));
    return value;
}

static void blocks_are_moved_whole_or_else_decoded(void **state)
{
    (void)state;
    tp_arena arena = {0};
    const tp_tensor *blocks = random_tensor(&arena, TP_TYPE_Q8_0, &(tp_shape){3, {3, 5, 32}}), *swapped,
                    *reversed;
    OK(tp_tensor_permute(&arena, blocks, (unsigned[]){1, 0, 2}, &swapped, &err));
    OK(tp_tensor_permute(&arena, blocks, NULL, &reversed, &err));
    assert_int_equal(swapped->type, TP_TYPE_Q8_0);
    assert_int_equal(reversed->type, TP_TYPE_F32);
    for (uint64_t at = 0; at < blocks->count; at++) {
        uint64_t i = at / 160, j = at / 32 % 5, k = at % 32;
        assert_true(value_at(swapped, (j * 3 + i) * 32 + k) == value_at(blocks, at));
        assert_true(value_at(reversed, (k * 5 + j) * 3 + i) == value_at(blocks, at));
    }
    tp_arena_free(&arena);
}

static void every_range_of_a_concatenation_is_right(void **state)
{
    (void)state;
    static const uint64_t widths[] = {2, 0, 5, 1};
    tp_arena arena = {0};
    const tp_tensor *parts[4], *joined;
    float expected[24], values[24];
    for (size_t p = 0, column = 0; p < 4; column += widths[p++]) {
        parts[p] = random_tensor(&arena, p == 2 ? TP_TYPE_BF16 : TP_TYPE_F16, &(tp_shape){2, {3, widths[p]}});
        for (uint64_t at = 0; at < parts[p]->count; at++)
            expected[at / widths[p] * 8 + column + at % widths[p]] = value_at(parts[p], at);
    }
    assert_int_equal(tp_tensor_concat(&arena, parts, 4, 0, &joined, &err), TP_ERR_INPUT);
    OK(tp_tensor_concat(&arena, parts, 4, 1, &joined, &err));
    for (size_t first = 0; first < 24; first++)
        for (size_t count = 1; first + count <= 24; count++) {
            OK(tp_tensor_get_floats(joined, first, count, values, &err));
            assert_memory_equal(values, expected + first, count * sizeof(float));
        }
    assert_int_equal(tp_tensor_get_floats(joined, 20, 5, values, &err), TP_ERR_ARGUMENT);
    tp_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_of_any_view_is_right),
        cmocka_unit_test(a_transpose_of_a_file_is_right_until_the_file_changes),
        cmocka_unit_test(blocks_are_moved_whole_or_else_decoded),
        cmocka_unit_test(every_range_of_a_concatenation_is_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
