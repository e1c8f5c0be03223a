/* The layouts want a matrix with a row for each output. Some checkpoints hold all experts of a block in two
 * tensors, and GPT-2 holds its layers transposed. Views of those take their place here. */
#include <inttypes.h>

#include "base/words.h"
#include "model/mxfp4.h"
#include "quantize/safetensors/job.h"
#include "tensor/layout.h"

/* What transformers makes of a matrix for each expert, in compressed-tensors. */
typedef enum expert_loading {
    MISSES, /* and leaves its own experts random */
    JOINS,
    KEEPS_APART
} expert_loading;

typedef struct mixture {
    const char *model_type;
    const char *mlx_module; /* that holds the stacks; NULL if mlx-lm has no such model */
    expert_loading loading;
    bool is_interleaved; /* gate and up take turns; otherwise each is a half */
} mixture;

static const mixture mixtures[] = {
    {"gemma4", "experts.switch_glu", .loading = MISSES},
    {"gemma4_text", "experts.switch_glu", .loading = MISSES},
    {"gpt_oss", "experts", .loading = MISSES, .is_interleaved = true},
    {"granitemoe", "switch_mlp", .loading = MISSES},
    {"granitemoehybrid", "switch_mlp", .loading = MISSES},
    {"llama4", "experts", .loading = KEEPS_APART},
    {"llama4_text", NULL, .loading = KEEPS_APART},
    {"qwen3_5_moe", "switch_mlp", .loading = JOINS},
    {"qwen3_5_moe_text", NULL, .loading = JOINS},
    {"qwen3_vl_moe", "switch_mlp", .loading = MISSES},
};

/* How the names of a block's tensors end. */
static const struct {
    const char *gate_up, *down;
    bool is_bias;
} endings[] = {{"experts.gate_up_proj", "experts.down_proj", false},
               {"experts.gate_up_proj_blocks", "experts.down_proj_blocks", false},
               {"input_linear.weight", "output_linear.weight", false},
               {"experts.gate_up_proj_bias", "experts.down_proj_bias", true}};

/* Their layers are transformers' Conv1D, which is a linear one transposed. */
static const char *const transposed_models[] = {"gpt2", "gpt-sw3", "openai-gpt", "imagegpt",
                                                "decision_transformer"};

typedef struct arranger {
    tp_serving_job *job;
    tp_model *source, *model;
    const char *model_type;
    const mixture *mixture;
    bool is_mlx;
} arranger;

/* One projection of all experts, as a view [experts, outputs, inputs], or [experts, outputs] of biases. */
typedef struct projection {
    const tp_tensor *source;
    const char *block;
    uint64_t offset;
    tp_shape shape;
    uint64_t strides[TP_MAX_RANK];
} projection;

static int add_as(const arranger *a, const tp_tensor *tensor, const char *name, tp_error *err)
{
    TP_TRY(name ? tp_tensor_rename(a->job->arena, tensor, name, &tensor, err) : tp_fail_memory(err));
    return tp_model_add(a->model, tensor, err);
}

static int add_projection(const arranger *a, const projection *p, const char *word, tp_error *err)
{
    tp_arena *arena = a->job->arena;
    const char *part = p->shape.rank == 3 ? "weight" : "bias";
    const tp_tensor *view;
    if (a->is_mlx) {
        TP_TRY(tp_tensor_view(arena, p->source, p->offset, &p->shape, p->strides, &view, err));
        return add_as(
            a, view, tp_arena_printf(arena, "%s%s.%s.%s", p->block, a->mixture->mlx_module, word, part), err);
    }
    const tp_shape shape = {p->shape.rank - 1, {p->shape.dims[1], p->shape.dims[2]}};
    for (uint64_t i = 0; i < p->shape.dims[0]; i++) {
        TP_TRY(tp_check_tensor_count(a->model->tensors.count + p->shape.dims[0] - i, err));
        TP_TRY(tp_tensor_view(arena, p->source, p->offset + i * p->strides[0], &shape, p->strides + 1, &view,
                              err));
        TP_TRY(add_as(a, view, tp_arena_printf(arena, "%sexperts.%" PRIu64 ".%s.%s", p->block, i, word, part),
                      err));
    }
    return 0;
}

static projection whole_of(const tp_tensor *source, const char *block, bool is_transposed)
{
    const uint64_t *dims = source->shape.dims;
    if (is_transposed)
        return (projection){
            source, block, 0, {3, {dims[0], dims[2], dims[1]}}, {dims[1] * dims[2], 1, dims[2]}};
    projection p = {source, block, .shape = source->shape};
    tp_shape_strides(&source->shape, p.strides);
    return p;
}

static bool belong_together(const tp_shape *gate_up, const tp_shape *down)
{
    if (gate_up->rank != down->rank || gate_up->dims[0] != down->dims[0] || gate_up->dims[1] % 2)
        return false;
    return down->rank == 2 || (gate_up->dims[1] / 2 == down->dims[2] && gate_up->dims[2] == down->dims[1]);
}

/* Checkpoints of one model come both ways round. One shape may fit both, but never the two of them. */
static int split(const arranger *a, const tp_tensor *gate_up, const tp_tensor *down, const char *block,
                 tp_error *err)
{
    const bool is_transposed = down->shape.rank == 3 && !belong_together(&gate_up->shape, &down->shape);
    projection first = whole_of(gate_up, block, is_transposed), last = whole_of(down, block, is_transposed);
    if (!gate_up->count || gate_up->shape.rank != down->shape.rank ||
        !belong_together(&first.shape, &last.shape))
        return tp_tensor_fail(
            gate_up, err, TP_ERR_INPUT, "its shape is %s, which does not go with the %s of %s",
            tp_shape_text(&gate_up->shape).text, tp_shape_text(&down->shape).text, down->name);
    a->job->reads_columns |= is_transposed;
    first.shape.dims[1] /= 2;
    const uint64_t up = first.strides[1] * (a->mixture->is_interleaved ? 1 : first.shape.dims[1]);
    first.strides[1] *= a->mixture->is_interleaved ? 2 : 1;
    TP_TRY(add_projection(a, &first, "gate_proj", err));
    first.offset = up;
    TP_TRY(add_projection(a, &first, "up_proj", err));
    return add_projection(a, &last, "down_proj", err);
}

/* In a Granite hybrid without experts, mlx-lm has a plain MLP. It would cut and rename the weights of the
 * checkpoint's, but not their scales. */
static int add_of_dense_granite(const arranger *a, const tp_tensor *tensor, tp_error *err)
{
    tp_arena *arena = a->job->arena;
    const char *mlp = strstr(tensor->name, "shared_mlp.");
    if (!mlp || tensor->shape.rank != 2)
        return tp_model_add(a->model, tensor, err);
    const int block = (int)(mlp - tensor->name);
    if (tp_ends_with(mlp, ".output_linear.weight"))
        return add_as(a, tensor, tp_arena_printf(arena, "%.*smlp.down_proj.weight", block, tensor->name),
                      err);
    if (tensor->shape.dims[0] % 2)
        return tp_tensor_fail(tensor, err, TP_ERR_INPUT, "has an odd number of rows, but holds gate and up");
    const tp_shape shape = {2, {tensor->shape.dims[0] / 2, tensor->shape.dims[1]}};
    const uint64_t strides[TP_MAX_RANK] = {shape.dims[1], 1};
    for (uint64_t half = 0; half < 2; half++) {
        const tp_tensor *view;
        TP_TRY(tp_tensor_view(arena, tensor, half * (tensor->count / 2), &shape, strides, &view, err));
        TP_TRY(add_as(
            a, view,
            tp_arena_printf(arena, "%.*smlp.%s_proj.weight", block, tensor->name, half ? "up" : "gate"),
            err));
    }
    return 0;
}

static bool is_dense_granite(const arranger *a)
{
    for (size_t i = 0; i < a->source->tensors.count; i++)
        if (strstr(a->source->tensors.items[i]->name, ".block_sparse_moe."))
            return false;
    return strcmp(a->model_type, "granitemoehybrid") == 0;
}

static int add_of_mixture(const arranger *a, const tp_tensor *tensor, tp_error *err)
{
    tp_arena *arena = a->job->arena;
    for (size_t i = 0; i < TP_COUNT_OF(endings); i++) {
        const bool is_down = tp_ends_with(tensor->name, endings[i].down);
        const char *own = is_down ? endings[i].down : endings[i].gate_up;
        if (tensor->shape.rank != (endings[i].is_bias ? 2 : 3) || !tp_ends_with(tensor->name, own))
            continue;
        const char *block = tp_arena_copy(arena, tensor->name, strlen(tensor->name) - strlen(own));
        const char *name =
            block ? tp_arena_printf(arena, "%s%s", block, is_down ? endings[i].gate_up : endings[i].down)
                  : NULL;
        if (!name)
            return tp_fail_memory(err);
        const tp_tensor *other = tp_model_find(a->source, name);
        if (!other || other->shape.rank != tensor->shape.rank)
            return tp_tensor_fail(tensor, err, TP_ERR_INPUT, "needs a tensor %s of as many dimensions", name);
        a->job->splits_experts = true;
        return is_down ? 0 : split(a, tensor, other, block, err);
    }
    return tp_model_add(a->model, tensor, err);
}

static int check_loading(const arranger *a, tp_error *err)
{
    tp_serving_job *job = a->job;
    const char *location = job->checkpoint.stored->location;
    if (!job->splits_experts || a->is_mlx)
        return 0;
    job->keeps_experts_apart = a->mixture->loading == KEEPS_APART;
    if (job->scheme->layout != TP_LAYOUT_COMPRESSED_TENSORS)
        return tp_mismatch(
            job->context, err,
            "%s: holds all experts in one tensor, and we do not know how loaders of %s name them; "
            "use --to compressed-tensors or mlx, or quantize to GGUF",
            location, tp_layout_name(job->scheme->layout));
    if (a->mixture->loading != MISSES)
        return 0;
    return tp_mismatch(job->context, err,
                       "%s: compressed-tensors has a matrix for each expert, but in a %s model transformers "
                       "puts random weights in their place; use --to mlx, or quantize to GGUF",
                       location, a->model_type);
}

/* mlx-lm transposes the weights of a GPT-2, packed or not, unless their names start with "model.". It then
 * also keeps the masks, for which it has no place. */
static int add_of_gpt2(const arranger *a, const tp_tensor *tensor, tp_error *err)
{
    const char *name = tensor->name;
    if (tp_starts_with(name, "model."))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "is named as mlx-lm has it; start from the original");
    if (tensor->shape.rank == 2 && strstr(name, ".c_"))
        TP_TRY(tp_tensor_permute(a->job->arena, tensor, NULL, &tensor, err));
    if (!a->is_mlx)
        return tp_model_add(a->model, tensor, err);
    if (tp_ends_with(name, ".attn.bias") || tp_ends_with(name, ".masked_bias") ||
        tp_starts_with(name, "lm_head."))
        return 0;
    name += tp_starts_with(name, "transformer.") ? strlen("transformer.") : 0;
    return add_as(a, tensor, tp_arena_printf(a->job->arena, "model.%s", name), err);
}

static int check_transposed(const arranger *a, tp_error *err)
{
    const tp_serving_job *job = a->job;
    const bool is_gpt2 = strcmp(a->model_type, "gpt2") == 0;
    if (job->checkpoint.changes.dequantized) /* its layers may then be either way round */
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: is a %s model that is quantized already; start from the original",
                       job->checkpoint.stored->location, a->model_type);
    if (is_gpt2 && a->is_mlx && !tp_json_bool(tp_serving_setting(job, "tie_word_embeddings"), true))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "%s: has an output layer of its own, which mlx-lm's GPT-2 has not; quantize it to GGUF",
            job->checkpoint.stored->location);
    if (is_gpt2 && (a->is_mlx || job->scheme->layout == TP_LAYOUT_GPTQ))
        return 0;
    return tp_fail(
        err, TP_ERR_UNSUPPORTED,
        "%s: a %s model has Conv1D layers, but loaders of %s expect linear ones; %squantize it to GGUF",
        job->checkpoint.stored->location, a->model_type, tp_layout_name(job->scheme->layout),
        is_gpt2 ? "use --to gptq or mlx, or " : "");
}

int tp_serving_arrange_matrices(tp_serving_job *job, tp_error *err)
{
    const tp_string type = tp_serving_model_type(job);
    arranger a = {job, job->checkpoint.values, .model_type = type.data,
                  .is_mlx = job->scheme->layout == TP_LAYOUT_MLX};
    const bool is_transposed = tp_string_is_among(type, TP_WORDS(transposed_models));
    if (is_transposed)
        TP_TRY(check_transposed(&a, err));
    for (size_t i = 0; i < TP_COUNT_OF(mixtures); i++)
        if (tp_string_is(type, mixtures[i].model_type) && (!a.is_mlx || mixtures[i].mlx_module))
            a.mixture = &mixtures[i];
    job->matrices = a.source;
    job->reads_columns = is_transposed;
    if (!is_transposed && !a.mixture)
        return 0;
    const tp_json *method = tp_json_get(tp_serving_setting(job, "quantization_config"), "quant_method");
    if (tp_same_name(tp_json_string(method).data, "mxfp4"))
        TP_TRY(tp_model_join_mxfp4(job->arena, a.source, &a.source, err));
    TP_TRY(tp_model_derive(job->arena, a.source, &a.model, err));
    int (*add)(const arranger *, const tp_tensor *, tp_error *) = a.mixture ? add_of_mixture : add_of_gpt2;
    if (a.is_mlx && is_dense_granite(&a))
        add = add_of_dense_granite;
    for (size_t i = 0; i < a.source->tensors.count; i++)
        TP_TRY(add(&a, a.source->tensors.items[i], err));
    job->matrices = a.model;
    return a.mixture ? check_loading(&a, err) : 0;
}
