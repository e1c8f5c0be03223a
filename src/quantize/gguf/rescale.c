/* Only + - * / and sqrt are used here, as they round the same on every machine. */
#include "quantize/gguf/rescale.h"

#include <math.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"
#include "metric/quantile.h"
#include "run/statistics_file.h"
#include "tensor/cast.h"
#include "tensor/scaled.h"

/* In others, a norm or a clamp may stand between the two matrices. */
static const char *const architectures[] = {"llama",  "mistral3", "qwen2",  "qwen3",
                                            "qwen35", "gemma",    "gemma2", "gemma3"};

/* Keeps the weights well inside the range of F16. */
static const float largest_scale = 16;

typedef struct gated_block {
    tp_weight *up, *bias, *down; /* `bias` is up's, or NULL */
    size_t width;
} gated_block;

static int check_architecture(const tp_model *model, tp_error *err)
{
    tp_string name = tp_gguf_architecture(model);
    for (size_t i = 0; i < TP_COUNT_OF(architectures); i++)
        if (tp_string_is(name, architectures[i]))
            return 0;
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "%s: --rescale is for the architectures of Llama, Mistral, Qwen and Gemma, not '%.100s'",
                   model->location, name.data);
}

/* The weights of a layer are neighbours, and ffn_down sorts before the others of its block. */
static tp_weight *find_after(const tp_network *network, tp_weight *down, const char *part)
{
    uint64_t layer;
    for (tp_weight *weight = down; weight < network->weights + network->count && weight->layer == down->layer;
         weight++)
        if (strcmp(tp_layer_of_name(weight->tensor->name, &layer), part) == 0)
            return weight;
    return NULL;
}

static bool find_block(const tp_network *network, tp_weight *down, gated_block *block)
{
    if (!down->in_layer || down->role != TP_ROLE_DOWN || find_after(network, down, "ffn_down.weight") != down)
        return false;
    *block =
        (gated_block){find_after(network, down, "ffn_up.weight"), find_after(network, down, "ffn_up.bias"),
                      down, tp_tensor_row_length(down->tensor)};
    return find_after(network, down, "ffn_gate.weight") && block->up && down->tensor->shape.rank == 2 &&
           block->up->tensor->shape.rank == 2 && block->up->tensor->shape.dims[0] == block->width &&
           (!block->bias || tp_shape_equal(&block->bias->tensor->shape, &(tp_shape){1, {block->width}}));
}

/* Turns values of 0 or more into multiples of their median, which may be 0. */
static void relate_to_median(float *values, size_t count, float *spare)
{
    memcpy(spare, values, count * sizeof *spare);
    float median = tp_quantile(spare, count, 0.5);
    for (size_t i = 0; i < count; i++)
        values[i] = median > 0 ? values[i] / median : 1;
}

/* Adds up each column's share of the squares of each row, since rows are rounded apart. */
static int weigh_columns(const tp_tensor *matrix, float *sizes, float *row, const tp_context *context,
                         tp_error *err)
{
    const size_t width = tp_tensor_row_length(matrix);
    for (uint64_t first = 0; first < matrix->count; first += width) {
        TP_TRY(tp_check_cancelled(context, err));
        TP_TRY(tp_tensor_get_floats(matrix, first, width, row, err));
        double squares = 0;
        for (size_t i = 0; i < width; i++)
            squares += (double)row[i] * row[i];
        if (!isfinite(squares))
            return tp_tensor_fail(matrix, err, TP_ERR_INPUT, "holds NaN or infinity");
        for (size_t i = 0; i < width && squares > 0; i++)
            sizes[i] += (float)((double)row[i] * row[i] / squares);
    }
    return 0;
}

/* A column with large inputs and small weights grows, and so gets finer steps than its group's others. The
 * power is 5/32. */
static float scale_of(float energy, float size)
{
    float eighth_root = sqrtf(sqrtf(sqrtf((energy + 0.1F) / (size + 0.1F))));
    return fminf(fmaxf(eighth_root * sqrtf(sqrtf(eighth_root)), 1 / largest_scale), largest_scale);
}

/* Multiplies along `axis` by `factors`, which it borrows. The result has the type of the tensor. */
static int multiply_along(tp_arena *arena, unsigned axis, const float *factors, const tp_tensor **tensor,
                          tp_error *err)
{
    tp_type type = (*tensor)->type;
    TP_TRY(tp_tensor_scaled_along(arena, *tensor, axis, factors, tensor, err));
    return tp_tensor_cast(arena, *tensor, type, &(tp_cast_options){.require_finite = true}, tensor, err);
}

/* The inputs' correlations stay as they are. */
static int scale_statistics(tp_arena *arena, const float *factors, tp_weight *weight, tp_error *err)
{
    tp_covariance *covariance = tp_arena_copy(arena, weight->covariance, sizeof *covariance);
    if (!covariance)
        return tp_fail_memory(err);
    weight->covariance = covariance;
    const tp_shape row = {1, {covariance->length}};
    TP_TRY(tp_tensor_reshape(arena, covariance->sums, &row, &covariance->sums, err));
    TP_TRY(tp_tensor_reshape(arena, weight->importance, &row, &weight->importance, err));
    TP_TRY(multiply_along(arena, 0, factors, &covariance->sums, err));
    return multiply_along(arena, 0, factors, &weight->importance, err);
}

static int rescale_block(tp_arena *arena, const gated_block *block, const tp_context *context, tp_error *err)
{
    const size_t width = block->width;
    float *scales = TP_NEW_ARRAY(arena, float, 3 * width);
    if (!scales)
        return tp_fail_memory(err);
    float *inverses = scales + width, *inverse_squares = inverses + width;
    float *energies = scales, *sizes = inverses, *spare = inverse_squares;
    TP_TRY(tp_tensor_get_floats(block->down->importance, 0, width, energies, err));
    TP_TRY(weigh_columns(block->down->tensor, sizes, spare, context, err));
    relate_to_median(energies, width, spare);
    relate_to_median(sizes, width, spare);
    for (size_t i = 0; i < width; i++) {
        scales[i] = scale_of(energies[i], sizes[i]);
        inverses[i] = 1 / scales[i];
        inverse_squares[i] = inverses[i] * inverses[i];
    }
    TP_TRY(multiply_along(arena, 1, scales, &block->down->tensor, err));
    TP_TRY(multiply_along(arena, 0, inverses, &block->up->tensor, err));
    if (block->bias)
        TP_TRY(multiply_along(arena, 0, inverses, &block->bias->tensor, err));
    return scale_statistics(arena, inverse_squares, block->down, err);
}

static int check_floats(const tp_weight *weight, tp_error *err)
{
    if (weight && tp_type_is_quantized(weight->tensor->type))
        return tp_tensor_fail(weight->tensor, err, TP_ERR_INPUT,
                              "already quantized, to %s, and --rescale needs the float model",
                              tp_type_name(weight->tensor->type));
    return 0;
}

int tp_network_rescale(tp_network *network, const tp_quantize_options *options, const tp_context *context,
                       tp_error *err)
{
    const bool assumes_statistics = context->dry_run && options->calibrate;
    const bool only_checks = assumes_statistics || (context->dry_run && options->type);
    tp_model *model = network->model;
    size_t blocks = 0, measured = 0;
    TP_TRY(check_architecture(model, err));
    for (tp_weight *down = network->weights; down < network->weights + network->count; down++) {
        gated_block block;
        if (!find_block(network, down, &block))
            continue;
        blocks++;
        if (assumes_statistics ? !down->importance : !down->covariance)
            continue;
        measured++;
        TP_TRY(check_floats(down, err));
        TP_TRY(check_floats(block.up, err));
        TP_TRY(check_floats(block.bias, err));
        if (!only_checks)
            TP_TRY(rescale_block(model->arena, &block, context, err));
    }
    if (blocks == 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: --rescale is for gated feed-forward blocks without experts, and it has none",
                       model->location);
    if (measured == 0)
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "--rescale needs the covariances of ffn_down; give --calibrate, or --imatrix with a file "
            "of 'tensorpress calibrate'");
    return tp_metadata_set_bool(&model->metadata, TP_RESCALED_KEY, true, err);
}
