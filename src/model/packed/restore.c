#include "model/packed/restore.h"

#include "base/checked.h"
#include "model/packed/families.h"
#include "model/packed/packed.h"
#include "tensor/layout.h"

typedef struct restorer {
    const tp_restoration *job;
    tp_arena *arena;
    tp_error *err;
    const tp_mixture *mixture;
    tp_model *restored;
    tp_map blocks, used; /* whose experts were joined, and the tensors that went into them */
} restorer;

static tp_string model_type_of(const tp_restoration *job)
{
    return tp_json_string(tp_json_get(job->config, "model_type"));
}

static bool is_from_mlx(const tp_restoration *job)
{
    return tp_packed_settings(job->config) && !*tp_packed_method(job->config);
}

static bool is_from_compressed_tensors(const tp_restoration *job)
{
    return tp_same_name(tp_packed_method(job->config), "compressed-tensors");
}

/* Replaces `values` by what `add` makes of each. */
static int rebuild(restorer *r, int (*add)(restorer *, const tp_tensor *))
{
    const tp_model *values = *r->job->values;
    TP_TRY(tp_model_derive(r->arena, values, &r->restored, r->err));
    for (size_t i = 0; i < values->tensors.count; i++)
        TP_TRY(add(r, values->tensors.items[i]));
    *r->job->values = r->restored;
    return tp_metadata_merge(&r->restored->metadata, &values->metadata, r->err);
}

static int add_as(const restorer *r, const tp_tensor *tensor, const char *name)
{
    TP_TRY(name ? tp_tensor_rename(r->arena, tensor, name, &tensor, r->err) : tp_fail_memory(r->err));
    return tp_model_add(r->restored, tensor, r->err);
}

/* Swaps the last two axes. Blocks of codes do not survive that. */
static int transpose(const restorer *r, const tp_tensor **tensor)
{
    static const unsigned of_stack[] = {0, 2, 1};
    const tp_tensor *turned = r->job->turned ? tp_model_find(r->job->turned, (*tensor)->name) : NULL;
    *r->job->requantizes |= tp_type_is_quantized((*tensor)->type);
    if (!turned)
        return tp_tensor_permute(r->arena, *tensor, (*tensor)->shape.rank == 3 ? of_stack : NULL, tensor,
                                 r->err);
    *tensor = turned;
    return 0;
}

static bool is_conv1d(const tp_tensor *tensor)
{
    return tensor->shape.rank == 2 && tp_names_conv1d_weight(tensor->name);
}

static int add_with_turned_codes(restorer *r, const tp_tensor *tensor)
{
    const bool holds_codes =
        tensor->type == TP_TYPE_F8_E4M3 || (tensor->type == TP_TYPE_I8 && is_from_compressed_tensors(r->job));
    if (holds_codes && is_conv1d(tensor))
        TP_TRY(transpose(r, &tensor));
    return tp_model_add(r->restored, tensor, r->err);
}

int tp_turn_conv1d_codes(const tp_restoration *job, tp_error *err)
{
    restorer r = {job, job->arena, .err = err};
    return tp_has_conv1d_layers(model_type_of(job)) ? rebuild(&r, add_with_turned_codes) : 0;
}

/* mlx-lm has float layers transposed too, and a prefix of its own. */
static int add_of_conv1d_model(restorer *r, const tp_tensor *tensor)
{
    const bool is_mlx = is_from_mlx(r->job);
    if (is_conv1d(tensor) && (is_mlx || tp_model_find(r->job->stored, tensor->name) != tensor))
        TP_TRY(transpose(r, &tensor));
    if (is_mlx && tp_starts_with(tensor->name, "model."))
        return add_as(r, tensor, tp_arena_printf(r->arena, "transformer%s", strchr(tensor->name, '.')));
    return tp_model_add(r->restored, tensor, r->err);
}

/* `*tensor` is NULL if there is none. */
static int take(restorer *r, const char *name, const tp_tensor **tensor)
{
    if (!name)
        return tp_fail_memory(r->err);
    *tensor = tp_model_find(*r->job->values, name);
    return *tensor ? tp_map_put(r->arena, &r->used, tp_string_of(name), 0, r->err) : 0;
}

/* The same, the way round that the original has its experts. */
static int take_experts(restorer *r, const char *name, const tp_tensor **tensor)
{
    TP_TRY(take(r, name, tensor));
    return *tensor && r->mixture->is_transposed && tp_ends_with(name, ".weight") ? transpose(r, tensor) : 0;
}

/* One part of one projection of all experts: a stack of matrices or of biases, or NULL. */
static int gather(restorer *r, const char *block, const char *word, const char *part, const tp_tensor **stack)
{
    const char *mlx_module = r->mixture->mlx_module ? r->mixture->mlx_module : "switch_mlp";
    TP_VECTOR(const tp_tensor *) experts = {0};
    TP_TRY(take_experts(r, tp_arena_printf(r->arena, "%s%s.%s.%s", block, mlx_module, word, part), stack));
    while (!*stack) {
        const tp_tensor *one;
        TP_TRY(take_experts(
            r, tp_arena_printf(r->arena, "%sexperts.%zu.%s.%s", block, experts.count, word, part), &one));
        if (!one)
            return experts.count ? tp_tensor_concat(r->arena, experts.items, experts.count, 0, stack, r->err)
                                 : 0;
        const tp_shape shape = {one->shape.rank == 2 ? 3 : 2, {1, one->shape.dims[0], one->shape.dims[1]}};
        TP_TRY(tp_tensor_reshape(r->arena, one, &shape, &one, r->err));
        TP_TRY(TP_PUSH(r->arena, &experts, r->err, one));
    }
    return 0;
}

static bool is_from_gptqmodel(const tp_restoration *job)
{
    const tp_json *writers = tp_json_get(tp_json_get(tp_packed_settings(job->config), "meta"), "quantizer");
    for (size_t i = 0; i < tp_json_count(writers); i++)
        if (tp_starts_with(tp_json_string(tp_json_at(writers, i)).data, "gptqmodel"))
            return true;
    return false;
}

/* GPTQModel calls the first half of gpt-oss's outputs "gate", although the two take turns. */
static int join_gate_and_up(const restorer *r, const tp_tensor *gate, const tp_tensor *up,
                            const tp_tensor **joined)
{
    const bool take_turns = r->mixture->is_interleaved && !is_from_gptqmodel(r->job);
    tp_shape shape = gate->shape;
    const unsigned outputs_axis = r->mixture->is_transposed ? shape.rank - 1 : 1;
    const uint64_t runs = tp_shape_product(&shape, 0, outputs_axis + take_turns);
    const tp_tensor *parts[] = {gate, up};
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++)
        TP_TRY(tp_tensor_reshape(r->arena, parts[i], &(tp_shape){2, {runs, gate->count / runs}}, &parts[i],
                                 r->err));
    TP_TRY(tp_tensor_concat(r->arena, parts, TP_COUNT_OF(parts), 1, joined, r->err));
    shape.dims[outputs_axis] *= 2;
    return tp_tensor_reshape(r->arena, *joined, &shape, joined, r->err);
}

/* `*experts` is their number, which the weights set and the biases must have too. */
static int add_experts(restorer *r, const char *block, bool of_biases, uint64_t *experts)
{
    static const char *const words[] = {"gate_proj", "up_proj", "down_proj"};
    static const char *const names[][2] = {{"experts.gate_up_proj", "experts.down_proj"},
                                           {"input_linear.weight", "output_linear.weight"}};
    const tp_tensor *stacks[TP_COUNT_OF(words)];
    for (size_t i = 0; i < TP_COUNT_OF(words); i++)
        TP_TRY(gather(r, block, words[i], of_biases ? "bias" : "weight", &stacks[i]));
    const tp_tensor *gate = stacks[0], *up = stacks[1], *joined[] = {NULL, stacks[2]};
    if (!gate && !up && !joined[1])
        return 0;
    if (!gate || !up || !joined[1] || !gate->count || gate->shape.rank != (of_biases ? 2 : 3) ||
        !tp_shape_equal(&gate->shape, &up->shape) || joined[1]->shape.rank != gate->shape.rank ||
        joined[1]->shape.dims[0] != gate->shape.dims[0] || (of_biases && gate->shape.dims[0] != *experts))
        return tp_fail_input(
            r->err, "%s: the %s of %sexperts do not go together: some are missing, or have other shapes",
            r->job->stored->location, of_biases ? "biases" : "weights", block);
    *experts = gate->shape.dims[0];
    TP_TRY(join_gate_and_up(r, gate, up, &joined[0]));
    for (size_t i = 0; i < TP_COUNT_OF(joined); i++)
        TP_TRY(add_as(r, joined[i],
                      tp_arena_printf(r->arena, "%s%s%s", block, names[r->mixture->has_granite_names][i],
                                      of_biases ? "_bias" : "")));
    return 0;
}

/* mlx-lm has a plain MLP in a Granite hybrid without experts. */
static int add_of_dense_granite(restorer *r, const tp_tensor *tensor, const char *mlp)
{
    const int block = (int)(mlp - tensor->name);
    const tp_tensor *halves[2];
    if (strcmp(mlp, ".mlp.down_proj.weight") == 0)
        return add_as(r, tensor,
                      tp_arena_printf(r->arena, "%.*s.shared_mlp.output_linear.weight", block, tensor->name));
    TP_TRY(take(r, tp_arena_printf(r->arena, "%.*s.mlp.gate_proj.weight", block, tensor->name), &halves[0]));
    TP_TRY(take(r, tp_arena_printf(r->arena, "%.*s.mlp.up_proj.weight", block, tensor->name), &halves[1]));
    if (!halves[0] || !halves[1] || (tensor != halves[0] && tensor != halves[1]))
        return tp_model_add(r->restored, tensor, r->err);
    if (tensor == halves[1])
        return 0;
    const char *name = tp_arena_printf(r->arena, "%.*s.shared_mlp.input_linear.weight", block, tensor->name);
    TP_TRY(tp_tensor_concat(r->arena, halves, TP_COUNT_OF(halves), 0, &tensor, r->err));
    return add_as(r, tensor, name);
}

/* Where the part of a name starts that is the experts', or NULL. Qwen's block for predicting further tokens
 * is published with its experts apart. */
static const char *find_experts(const char *name)
{
    const char *apart = strstr(name, ".experts.");
    return tp_starts_with(name, "mtp.") ? NULL : apart ? apart : strstr(name, ".switch_mlp.");
}

static int add_of_mixture(restorer *r, const tp_tensor *tensor)
{
    const char *mlp = r->mixture->has_granite_names ? strstr(tensor->name, ".mlp.") : NULL;
    if (mlp)
        return add_of_dense_granite(r, tensor, mlp);
    const char *experts = find_experts(tensor->name);
    const tp_string block = {tensor->name, experts ? (size_t)(experts + 1 - tensor->name) : 0};
    if (experts && !tp_map_find(&r->blocks, block, NULL)) {
        const char *copy = tp_arena_copy(r->arena, block.data, block.size);
        TP_TRY(copy ? tp_map_put(r->arena, &r->blocks, block, 0, r->err) : tp_fail_memory(r->err));
        uint64_t count = 0;
        TP_TRY(add_experts(r, copy, false, &count));
        TP_TRY(add_experts(r, copy, true, &count));
    }
    if (tp_map_find(&r->used, tp_string_of(tensor->name), NULL))
        return 0;
    return tp_model_add(r->restored, tensor, r->err);
}

int tp_restore_original_layout(const tp_restoration *job, tp_error *err)
{
    const tp_string type = model_type_of(job);
    restorer r = {job, job->arena, err, .mixture = tp_mixture_of(type)};
    if (tp_has_conv1d_layers(type))
        return rebuild(&r, add_of_conv1d_model);
    if (!r.mixture || r.mixture->is_published_apart)
        return 0;
    /* Transposing would lose the codes, and the recipes to GGUF take these experts apart too. */
    if (job->keeps_codes && r.mixture->is_transposed && !r.mixture->is_interleaved && !is_from_mlx(job))
        return 0;
    return rebuild(&r, add_of_mixture);
}
