/* Operators that treat each value, or each broadcast pair of values, on its own. */
#include "run/interpreter/kernel.h"

#include <math.h>

#define UNARY(name, expression) \
    static float name(float x)  \
    {                           \
        return expression;      \
    }
#define BINARY(name, expression)        \
    static float name(float x, float y) \
    {                                   \
        return (float)(expression);     \
    }

/* clang-format off */
UNARY(relu, x < 0 ? 0 : x)
UNARY(relu6, x < 0 ? 0 : x > 6 ? 6 : x)
UNARY(relu_0_to_1, x < 0 ? 0 : x > 1 ? 1 : x)
UNARY(relu_n1_to_1, x < -1 ? -1 : x > 1 ? 1 : x)
UNARY(logistic, 1 / (1 + expf(-x)))
UNARY(hard_swish, x * relu6(x + 3) / 6)
UNARY(elu, x < 0 ? expm1f(x) : x)
UNARY(gelu, 0.5F * x * erfcf(-x * (float)M_SQRT1_2))
UNARY(approximate_gelu, 0.5F * x * (1 + tanhf(0.7978845608F * (x + 0.044715F * x * x * x))))
UNARY(negative, -x)
UNARY(square, x * x)
UNARY(rsqrt, 1 / sqrtf(x))
UNARY(sign, (float)((x > 0) - (x < 0)))
UNARY(logical_not, (float)(x == 0))

BINARY(add, x + y)
BINARY(subtract, x - y)
BINARY(multiply, x * y)
BINARY(divide, x / y)
BINARY(floor_divide, floor((double)x / y))
BINARY(maximum, x > y ? x : y)
BINARY(minimum, x < y ? x : y)
BINARY(squared_difference, (x - y) * (x - y))
BINARY(prelu, x < 0 ? x * y : x)
BINARY(less, x < y)
BINARY(less_equal, x <= y)
BINARY(greater, x > y)
BINARY(greater_equal, x >= y)
BINARY(equal, x == y)
BINARY(not_equal, x != y)
BINARY(logical_and, x != 0 && y != 0)
BINARY(logical_or, x != 0 || y != 0)
/* clang-format on */

static float floor_modulo(float x, float y)
{
    float rest = fmodf(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static void run_unary(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    float (*function)(float) = node->kernel->unary;
    if (node->op->code == TP_OP_GELU && tp_net_option(node, 0, 0))
        function = approximate_gelu;
    for (size_t i = 0; i < node->out[0]->count; i++)
        call->out[0][i] = function(call->in[0][i]);
}

static void run_leaky_relu(tp_net_call *call)
{
    float alpha = tp_fb_float(call->node->op->options, 0);
    for (size_t i = 0; i < call->node->out[0]->count; i++)
        call->out[0][i] = prelu(call->in[0][i], alpha);
}

static void run_zeros(tp_net_call *call)
{
    tp_net_fill_rows(call->out[0], 1, NULL, call->node->out[0]->count);
}

static int prepare_broadcast(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    TP_TRY(tp_net_prepare_like_input(arena, node, err));
    for (size_t i = 1; i < node->kernel->inputs; i++)
        TP_TRY(tp_net_broadcast(&node->out[0]->shape, &node->in[i]->shape, err));
    return 0;
}

/* Sums and products are most of the work, and so get loops that become vector instructions. Returns how many
 * values it did. */
static size_t zip_lanes(int code, const float *restrict x, const float *restrict y, float *restrict out,
                        size_t count)
{
    size_t at = 0;
    for (; code == TP_OP_ADD && at + TP_LANES <= count; at += TP_LANES)
        for (size_t lane = 0; lane < TP_LANES; lane++)
            out[at + lane] = x[at + lane] + y[at + lane];
    for (; code == TP_OP_MUL && at + TP_LANES <= count; at += TP_LANES)
        for (size_t lane = 0; lane < TP_LANES; lane++)
            out[at + lane] = x[at + lane] * y[at + lane];
    return at;
}

static void run_binary(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    const tp_shape *whole = &node->out[0]->shape, *left = &node->in[0]->shape, *right = &node->in[1]->shape;
    float (*function)(float, float) = node->kernel->binary;
    size_t left_step, right_step;
    size_t run = tp_min(tp_net_broadcast_run(whole, left, &left_step),
                        tp_net_broadcast_run(whole, right, &right_step));
    for (size_t at = 0; at < node->out[0]->count; at += run) {
        const float *x = call->in[0] + tp_net_broadcast_index(whole, left, at);
        const float *y = call->in[1] + tp_net_broadcast_index(whole, right, at);
        float *out = call->out[0] + at;
        for (size_t i = left_step && right_step ? zip_lanes(node->op->code, x, y, out, run) : 0; i < run; i++)
            out[i] = function(x[i * left_step], y[i * right_step]);
    }
}

/* The state is the shape of the condition. In SELECT, a vector chooses along the first axis. */
static int prepare_select(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    tp_shape *condition = tp_net_new_state(arena, node, sizeof *condition), *out = &node->out[0]->shape;
    if (!condition)
        return tp_fail_memory(err);
    *condition = node->in[0]->shape;
    *out = node->in[1]->shape;
    TP_TRY(tp_net_broadcast(out, &node->in[2]->shape, err));
    while (node->op->code == TP_OP_SELECT && node->in[0]->shape.rank == 1 && condition->rank < out->rank)
        condition->dims[condition->rank++] = 1;
    return tp_net_broadcast(out, condition, err);
}

static void run_select(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    const tp_shape *whole = &node->out[0]->shape;
    for (size_t i = 0; i < node->out[0]->count; i++) {
        size_t side = call->in[0][tp_net_broadcast_index(whole, node->state, i)] != 0 ? 1 : 2;
        call->out[0][i] = call->in[side][tp_net_broadcast_index(whole, &node->in[side]->shape, i)];
    }
}

static int prepare_add_n(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    for (size_t i = 1; i < node->in_count; i++)
        TP_NET_REQUIRE(node->in[i] && tp_shape_equal(&node->in[i]->shape, &node->in[0]->shape),
                       "its inputs differ in shape");
    return tp_net_prepare_like_input(arena, node, err);
}

static void run_add_n(tp_net_call *call)
{
    tp_net_run_copy(call);
    for (size_t input = 1; input < call->node->in_count; input++)
        for (size_t i = 0; i < call->node->out[0]->count; i++)
            call->out[0][i] += call->in[input][i];
}

/* clang-format off */
#define MAP(name, function) {TP_OP_##name, 1, tp_net_prepare_like_input, run_unary, function, NULL}
#define ZIP(name, function) {TP_OP_##name, 2, prepare_broadcast, run_binary, NULL, function}

const tp_net_kernel tp_net_elementwise_kernels[] = {
    MAP(RELU, relu), MAP(RELU6, relu6), MAP(RELU_0_TO_1, relu_0_to_1), MAP(RELU_N1_TO_1, relu_n1_to_1),
    MAP(LOGISTIC, logistic), MAP(TANH, tanhf), MAP(HARD_SWISH, hard_swish), MAP(ELU, elu), MAP(GELU, gelu),
    MAP(NEG, negative), MAP(ABS, fabsf), MAP(SQUARE, square), MAP(SQRT, sqrtf), MAP(RSQRT, rsqrt),
    MAP(EXP, expf), MAP(LOG, logf), MAP(SIN, sinf), MAP(COS, cosf), MAP(SIGN, sign),
    MAP(FLOOR, floorf), MAP(CEIL, ceilf), MAP(ROUND, rintf), MAP(LOGICAL_NOT, logical_not),

    ZIP(ADD, add), ZIP(SUB, subtract), ZIP(MUL, multiply), ZIP(DIV, divide), ZIP(POW, powf),
    ZIP(FLOOR_DIV, floor_divide), ZIP(FLOOR_MOD, floor_modulo), ZIP(MAXIMUM, maximum), ZIP(MINIMUM, minimum),
    ZIP(SQUARED_DIFFERENCE, squared_difference), ZIP(PRELU, prelu), ZIP(ATAN2, atan2f),
    ZIP(LESS, less), ZIP(LESS_EQUAL, less_equal), ZIP(GREATER, greater), ZIP(GREATER_EQUAL, greater_equal),
    ZIP(EQUAL, equal), ZIP(NOT_EQUAL, not_equal), ZIP(LOGICAL_AND, logical_and), ZIP(LOGICAL_OR, logical_or),

    {TP_OP_LEAKY_RELU, 1, tp_net_prepare_like_input, .run = run_leaky_relu},
    {TP_OP_CAST, 1, tp_net_prepare_like_input, .run = tp_net_run_copy},
    {TP_OP_QUANTIZE, 1, tp_net_prepare_like_input, .run = tp_net_run_copy},
    {TP_OP_DEQUANTIZE, 1, tp_net_prepare_like_input, .run = tp_net_run_copy},
    {TP_OP_DENSIFY, 1, tp_net_prepare_like_input, .run = tp_net_run_copy},
    {TP_OP_ZEROS_LIKE, 1, tp_net_prepare_like_input, .run = run_zeros},
    {TP_OP_SELECT, 3, prepare_select, .run = run_select},
    {TP_OP_SELECT_V2, 3, prepare_select, .run = run_select},
    {TP_OP_ADD_N, 1, prepare_add_n, .run = run_add_n},
    {0},
};
/* clang-format on */
