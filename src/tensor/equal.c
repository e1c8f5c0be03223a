#include "tensor/equal.h"

#include "base/checked.h"

enum {
    COMPARED_AT_ONCE = 1 << 20
};

static int compare(tp_arena *arena, const tp_tensor *a, const tp_tensor *b, const tp_context *context,
                   bool *equal, tp_error *err)
{
    size_t most = tp_min(COMPARED_AT_ONCE, a->count);
    float *these = TP_NEW_ARRAY(arena, float, 2 * most);
    if (!these)
        return tp_fail_memory(err);
    float *those = these + most;
    for (uint64_t first = 0; first < a->count && *equal; first += most) {
        size_t count = tp_min(most, a->count - first);
        TP_TRY(tp_check_cancelled(context, err));
        TP_TRY(tp_tensor_get_floats(a, first, count, these, err));
        TP_TRY(tp_tensor_get_floats(b, first, count, those, err));
        *equal = memcmp((const char *)these, (const char *)those, count * sizeof(float)) == 0;
    }
    return 0;
}

int tp_tensors_equal(const tp_tensor *a, const tp_tensor *b, const tp_context *context, bool *equal,
                     tp_error *err)
{
    tp_arena arena = {0};
    *equal = tp_shape_equal(&a->shape, &b->shape);
    int status = *equal ? compare(&arena, a, b, context, equal, err) : 0;
    tp_arena_free(&arena);
    return status;
}
