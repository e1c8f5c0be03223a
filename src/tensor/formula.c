#include "tensor/formula.h"

typedef struct formula {
    float constant;
    double (*function)(double);
} formula;

static int finish(tp_arena *arena, tp_tensor *made, tp_read_fn read, formula state, const tp_tensor **tensor,
                  tp_error *err)
{
    made->read = read;
    made->state = tp_arena_copy(arena, &state, sizeof state);
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(err);
}

static int read_constant(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                         tp_error *err)
{
    (void)first, (void)worker, (void)err;
    const formula *state = tensor->state;
    float *values = dst;
    for (size_t i = 0; i < count; i++)
        values[i] = state->constant;
    return 0;
}

int tp_tensor_constant(tp_arena *arena, const char *name, const tp_shape *shape, float value,
                       const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, TP_TYPE_F32, shape, &made, err));
    return finish(arena, made, read_constant, (formula){.constant = value}, tensor, err);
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
    tp_tensor *made;
    TP_TRY(tp_tensor_check_decodable(input, err));
    TP_TRY(tp_tensor_derive(arena, input, TP_TYPE_F32, &input->shape, &made, err));
    made->input = input;
    return finish(arena, made, read_mapped, (formula){.function = function}, tensor, err);
}
