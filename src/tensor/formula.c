#include "tensor/formula.h"

typedef struct formula {
    double (*function)(double);
} formula;

static int read_constant(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                         tp_error *err)
{
    (void)first, (void)worker, (void)err;
    const float *constant = tensor->state;
    float *values = dst;
    for (size_t i = 0; i < count; i++)
        values[i] = *constant;
    return 0;
}

int tp_tensor_constant(tp_arena *arena, const char *name, const tp_shape *shape, float value,
                       const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, TP_TYPE_F32, shape, &made, err));
    made->read = read_constant;
    made->state = tp_arena_copy(arena, &value, sizeof value);
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(err);
}

static int read_mapped(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const formula *state = tensor->state;
    float *values = dst;
    TP_TRY(tp_tensor_read_floats(tensor->input, first, count, values, worker, err));
    for (size_t i = 0; i < count; i++)
        values[i] = (float)state->function(values[i]);
    return 0;
}

int tp_tensor_map(tp_arena *arena, const tp_tensor *input, double (*function)(double),
                  const tp_tensor **tensor, tp_error *err)
{
    TP_TRY(tp_tensor_check_decodable(input, err));
    formula state = {function};
    return tp_tensor_elementwise(arena, input, TP_TYPE_F32, (tp_producer){read_mapped, &state, sizeof state},
                                 tensor, err);
}
