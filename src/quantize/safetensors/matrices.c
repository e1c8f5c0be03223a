/* The layouts want a matrix with a row for each output. Some checkpoints hold all experts of a block in two
 * tensors, and GPT-2 holds its layers transposed. Views of those take their place here. */
#include <inttypes.h>

#include "base/words.h"
#include "model/mxfp4.h"
#include "quantize/safetensors/job.h"
#include "tensor/layout.h"

/* How the names of a block's tensors end. */
static const struct {
    const char *gate_up, *down;
    bool is_bias;
} endings[] = {{"experts.gate_up_proj", "experts.down_proj", false},
               {"experts.gate_up_proj_blocks", "experts.down_proj_blocks", false},
               {"input_linear.weight", "output_linear.weight", false},
               {"experts.gate_up_proj_bias", "experts.down_proj_bias", true}};

typedef struct arranger {
    tp_serving_job *job;
    tp_model *model;
    const char *model_type;
    bool is_mlx;
    size_t at; /* the source's tensor that is being arranged */
} arranger;

/* One projection of all experts, as a view [experts, outputs, inputs], or [experts, outputs] of biases. */
typedef struct projection {
    size_t source;
    bool is_transposed;
    const char *block;
    uint64_t offset;
    tp_shape shape;
    uint64_t strides[TP_MAX_RANK];
} projection;

static int add_layer(const arranger *a, tp_layer layer, const char *name, tp_error *err)
{
    tp_serving_job *job = a->job;
    if (!name)
        return tp_fail_memory(err);
    if (name != layer.tensor->name)
        TP_TRY(tp_tensor_rename(job->arena, layer.tensor, name, &layer.tensor, err));
    TP_TRY(tp_model_add(a->model, layer.tensor, err));
    return TP_PUSH(job->arena, &job->layers, err, layer);
}

static int add_as(const arranger *a, const tp_tensor *tensor, const char *name, tp_error *err)
{
    return add_layer(a, (tp_layer){tensor, .source = a->at}, name, err);
}

static int add_unchanged(const arranger *a, const tp_tensor *tensor, tp_error *err)
{
    return add_as(a, tensor, tensor->name, err);
}

static int add_projection(const arranger *a, const projection *p, const char *word, tp_error *err)
{
    tp_arena *arena = a->job->arena;
    const char *part = p->shape.rank == 3 ? "weight" : "bias";
    tp_layer layer = {.source = p->source, .is_transposed = p->is_transposed};
    const tp_tensor *source = tp_layer_source(a->job, &layer);
    if (a->is_mlx) {
        TP_TRY(tp_tensor_view(arena, source, p->offset, &p->shape, p->strides, &layer.tensor, err));
        return add_layer(
            a, layer, tp_arena_printf(arena, "%s%s.%s.%s", p->block, a->job->mixture->mlx_module, word, part),
            err);
    }
    const tp_shape shape = {p->shape.rank - 1, {p->shape.dims[1], p->shape.dims[2]}};
    for (; layer.expert < p->shape.dims[0]; layer.expert++) {
        TP_TRY(tp_check_tensor_count(a->model->tensors.count + p->shape.dims[0] - layer.expert, err));
        TP_TRY(tp_tensor_view(arena, source, p->offset + layer.expert * p->strides[0], &shape, p->strides + 1,
                              &layer.tensor, err));
        TP_TRY(add_layer(
            a, layer,
            tp_arena_printf(arena, "%sexperts.%" PRIu64 ".%s.%s", p->block, layer.expert, word, part), err));
    }
    return 0;
}

static projection whole_of(const arranger *a, const tp_tensor *source, const char *block, bool is_transposed)
{
    projection p = {.is_transposed = is_transposed, .block = block, .shape = source->shape};
    (void)tp_map_find(&a->job->sources->tensor_index, tp_string_of(source->name), &p.source);
    tp_shape_strides(&source->shape, p.strides);
    if (is_transposed) {
        p.shape.dims[1] = source->shape.dims[2];
        p.shape.dims[2] = source->shape.dims[1];
        p.strides[2] = p.strides[1];
        p.strides[1] = 1;
    }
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
    projection first = whole_of(a, gate_up, block, is_transposed),
               last = whole_of(a, down, block, is_transposed);
    if (!gate_up->count || gate_up->shape.rank != down->shape.rank ||
        !belong_together(&first.shape, &last.shape))
        return tp_tensor_fail(
            gate_up, err, TP_ERR_INPUT, "its shape is %s, which does not go with the %s of %s",
            tp_shape_text(&gate_up->shape).text, tp_shape_text(&down->shape).text, down->name);
    first.shape.dims[1] /= 2;
    const uint64_t up = first.strides[1] * (a->job->mixture->is_interleaved ? 1 : first.shape.dims[1]);
    first.strides[1] *= a->job->mixture->is_interleaved ? 2 : 1;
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
        return add_unchanged(a, tensor, err);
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
    for (size_t i = 0; i < a->job->sources->tensors.count; i++)
        if (strstr(a->job->sources->tensors.items[i]->name, ".block_sparse_moe."))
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
        const tp_tensor *other = tp_model_find(a->job->sources, name);
        if (!other || other->shape.rank != tensor->shape.rank)
            return tp_tensor_fail(tensor, err, TP_ERR_INPUT, "needs a tensor %s of as many dimensions", name);
        return is_down ? 0 : split(a, tensor, other, block, err);
    }
    return add_unchanged(a, tensor, err);
}

/* Floats that stand in for MXFP4 go where, and the way round that, a float checkpoint has them. */
static int add_of_whole_mixture(const arranger *a, const tp_tensor *tensor, tp_error *err)
{
    tp_arena *arena = a->job->arena;
    if (tensor->type != TP_TYPE_MXFP4 || tensor->shape.rank != 3 || !tp_ends_with(tensor->name, "_blocks"))
        return add_unchanged(a, tensor, err);
    TP_TRY(tp_tensor_permute(arena, tensor, (const unsigned[]){0, 2, 1}, &tensor, err));
    return add_as(a, tensor, tp_arena_copy(arena, tensor->name, strlen(tensor->name) - strlen("_blocks")),
                  err);
}

/* The published GPT-2 lacks the prefix that loaders go by, and has masks for which they have no place. mlx-lm
 * transposes the weights, packed or not, unless their names start with "model.". */
static int add_of_conv1d_model(const arranger *a, const tp_tensor *tensor, tp_error *err)
{
    const char *name = tensor->name;
    tp_layer layer = {tensor, .source = a->at,
                      .is_transposed = tensor->shape.rank == 2 && tp_names_conv1d_weight(name)};
    if (tp_starts_with(name, "model."))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "is named as mlx-lm has it; start from the original");
    if (layer.is_transposed)
        TP_TRY(tp_tensor_permute(a->job->arena, tensor, NULL, &layer.tensor, err));
    if (strcmp(a->model_type, "gpt2") != 0)
        return add_layer(a, layer, name, err);
    if (tp_ends_with(name, ".attn.bias") || tp_ends_with(name, ".masked_bias") ||
        (a->is_mlx && tp_starts_with(name, "lm_head.")))
        return 0;
    static const char *const of_body[] = {"h.", "wte.", "wpe.", "ln_f."};
    const char *rest = name + (tp_starts_with(name, "transformer.") ? strlen("transformer.") : 0);
    if (tp_fits_any(rest, tp_starts_with, TP_WORDS(of_body)))
        name = tp_arena_printf(a->job->arena, "%s.%s", a->is_mlx ? "model" : "transformer", rest);
    return add_layer(a, layer, name, err);
}

/* The servers and mlx-lm have no such model but GPT-2. transformers takes the others in GPTQ alone. */
static int check_conv1d_model(const arranger *a, tp_error *err)
{
    const tp_serving_job *job = a->job;
    const char *location = job->checkpoint.stored->location;
    if (strcmp(a->model_type, "gpt2") != 0 && job->scheme->layout != TP_LAYOUT_GPTQ)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: a %s model has Conv1D layers, which no loader of %s takes; use --to gptq",
                       location, a->model_type, tp_layout_name(job->scheme->layout));
    if (a->is_mlx && !tp_json_bool(tp_serving_setting(job, "tie_word_embeddings"), true))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "%s: has an output layer of its own, which mlx-lm's GPT-2 has not; quantize it to GGUF",
            location);
    return 0;
}

typedef int adder(const arranger *a, const tp_tensor *tensor, tp_error *err);

static adder *adder_for(const arranger *a)
{
    const tp_mixture *mixture = a->job->mixture;
    if (a->job->has_conv1d)
        return add_of_conv1d_model;
    if (!mixture || (a->is_mlx && !mixture->mlx_module))
        return add_unchanged;
    if (a->is_mlx)
        return is_dense_granite(a) ? add_of_dense_granite : add_of_mixture;
    return mixture->is_served_whole ? add_of_whole_mixture : add_of_mixture;
}

int tp_serving_arrange_matrices(tp_serving_job *job, tp_error *err)
{
    const tp_string type = tp_serving_model_type(job);
    arranger a = {job, .model_type = type.data, .is_mlx = job->scheme->layout == TP_LAYOUT_MLX};
    job->mixture = tp_mixture_of(type);
    job->has_conv1d = tp_has_conv1d_layers(type);
    if (job->has_conv1d)
        TP_TRY(check_conv1d_model(&a, err));
    TP_TRY(
        tp_model_join_mxfp4(job->arena, job->checkpoint.values, job->checkpoint.config, &job->sources, err));
    TP_TRY(tp_model_derive(job->arena, job->sources, &a.model, err));
    job->matrices = a.model;
    for (adder *add = adder_for(&a); a.at < job->sources->tensors.count; a.at++)
        TP_TRY(add(&a, job->sources->tensors.items[a.at], err));
    return 0;
}

/* Of the matrices that were cut from one tensor, the first stands for it again. GPTQModel and auto-round want
 * experts apart even as floats. */
int tp_serving_restore_floats(tp_serving_job *job, tp_error *err)
{
    if (job->scheme->layout == TP_LAYOUT_MLX)
        return 0;
    const bool joins_experts = job->scheme->layout == TP_LAYOUT_COMPRESSED_TENSORS && job->mixture &&
                               job->mixture->loading != TP_KEEPS_EXPERTS_APART;
    size_t kept = 0, restored = SIZE_MAX;
    for (size_t i = 0; i < job->layers.count; i++) {
        tp_layer layer = job->layers.items[i];
        const tp_tensor *source = tp_layer_source(job, &layer);
        const bool is_expert = source->shape.rank > layer.tensor->shape.rank;
        if (layer.kind == TP_LAYER_FLOAT && is_expert && joins_experts) {
            if (layer.source == restored)
                continue;
            restored = layer.source;
            layer.tensor = source;
            TP_TRY(tp_serving_keep_experts(job, &layer, err));
        } else if (layer.kind == TP_LAYER_FLOAT && job->has_conv1d) {
            TP_TRY(tp_tensor_rename(job->arena, source, layer.tensor->name, &layer.tensor, err));
        }
        job->layers.items[kept++] = layer;
    }
    job->layers.count = kept;
    return 0;
}
