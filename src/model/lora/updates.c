#include "model/lora/updates.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/words.h"
#include "tensor/layout.h"

#define AMBIGUOUS (SIZE_MAX - 1)

static const char *model_type(const tp_lora_base *base)
{
    return tp_json_string(tp_json_get(base->config, "model_type")).data;
}

/* transformers moves and renames these parts as it loads a checkpoint, and PEFT adds some. */
static const char *plain_part(const tp_lora_base *base, const char *part)
{
    static const char *const wrappers[] = {"model",           "transformer",     "language_model",
                                           "vision_model",    "roberta",         "base_layer",
                                           "modules_to_save", "original_module", "token_adapter"};
    if (tp_is_among(part, TP_WORDS(wrappers)))
        return NULL;
    if (strcmp(part, model_type(base)) == 0)
        return NULL;
    return strcmp(part, "block_sparse_moe") == 0 ? "mlp" : part;
}

/* The name without them, which is the same on both sides. */
static tp_string plain_name(const tp_lora_base *base, const char *stem, const char *ending,
                            char out[TP_LORA_LONGEST_NAME])
{
    char parts[TP_LORA_LONGEST_NAME];
    size_t size = 0;
    (void)snprintf(parts, sizeof parts, "%.*s%.64s", TP_LORA_LONGEST_NAME - 80, stem, ending);
    for (char *rest = parts; rest;) {
        const char *part = plain_part(base, strsep(&rest, "."));
        if (part)
            size += (size_t)snprintf(out + size, TP_LORA_LONGEST_NAME - size, "%s.", part);
    }
    return (tp_string){out, size};
}

int tp_lora_base_add(tp_lora_base *base, const tp_tensor *tensor, tp_error *err)
{
    char room[TP_LORA_LONGEST_NAME];
    tp_string name = plain_name(base, tensor->name, "", room);
    size_t place = tp_map_find(&base->index, name, NULL) ? AMBIGUOUS : base->tensors.count;
    name.data = tp_arena_copy(base->arena, name.data, name.size);
    TP_TRY(name.data ? tp_map_put(base->arena, &base->index, name, place, err) : tp_fail_memory(err));
    return TP_PUSH(base->arena, &base->tensors, err, tensor);
}

int tp_lora_base_open(tp_arena *arena, const tp_model *model, const tp_json *config, tp_lora_base *base,
                      tp_error *err)
{
    *base = (tp_lora_base){arena, model, .config = config};
    for (size_t i = 0; i < model->tensors.count; i++)
        TP_TRY(tp_lora_base_add(base, model->tensors.items[i], err));
    return 0;
}

static size_t look_up(const tp_lora_base *base, const char *stem, const char *ending)
{
    char room[TP_LORA_LONGEST_NAME];
    size_t place;
    return tp_map_find(&base->index, plain_name(base, stem, ending, room), &place) ? place : SIZE_MAX;
}

int tp_lora_base_find(const tp_lora_base *base, const char *module, const char *ending, size_t *place,
                      tp_error *err)
{
    *place = look_up(base, module, ending);
    if (*place != AMBIGUOUS)
        return 0;
    const char *name = tp_arena_printf(base->arena, "%s%s", module, ending);
    if (!name)
        return tp_fail_memory(err);
    if (tp_map_find(&base->model->tensor_index, tp_string_of(name), place))
        return 0;
    return tp_fail_input(err, "'%s' could mean several tensors of %s", name, base->model->location);
}

static size_t first_found(const tp_lora_base *base, const char *const *modules)
{
    for (; *modules; modules++) {
        size_t place = look_up(base, *modules, ".weight");
        if (place < AMBIGUOUS)
            return place;
    }
    return SIZE_MAX;
}

size_t tp_lora_base_embedding(const tp_lora_base *base)
{
    return first_found(base, (const char *[]){"embed_tokens", "wte", "embed_in", "word_embeddings", "shared",
                                              "embeddings.word_embeddings", "backbone.embeddings",
                                              "decoder.embed_tokens", NULL});
}

size_t tp_lora_base_head(const tp_lora_base *base)
{
    return first_found(base, (const char *[]){"lm_head", "embed_out", NULL});
}

int tp_lora_base_model(tp_arena *arena, const tp_lora_base *base, tp_model **model, tp_error *err)
{
    TP_TRY(tp_model_derive(arena, base->model, model, err));
    for (size_t i = 0; i < base->tensors.count; i++)
        TP_TRY(tp_model_add(*model, base->tensors.items[i], err));
    return tp_metadata_merge(&(*model)->metadata, &base->model->metadata, err);
}

typedef struct finder {
    const tp_lora_base *base;
    const tp_adapter *adapter;
    tp_lora_updates *updates;
    const tp_lora_module *module;
    tp_error *err;
} finder;

static bool has_matrix_shape(const tp_tensor *tensor, uint64_t rows, uint64_t columns)
{
    const tp_shape *shape = &tensor->shape;
    return shape->rank >= 2 && shape->dims[shape->rank - 2] == rows &&
           shape->dims[shape->rank - 1] == columns;
}

static int add_update(const finder *f, tp_lora_update update)
{
    const tp_lora_module *m = f->module;
    const tp_tensor *weight = f->base->tensors.items[update.place];
    uint64_t out = update.rows ? update.rows : m->b->rows, in = m->a->columns;
    bool fits = update.is_transposed ? has_matrix_shape(weight, in, out) : has_matrix_shape(weight, out, in);
    bool is_stack = update.experts && !update.rows;
    if (!fits || weight->shape.rank != (is_stack ? 3 : 2) ||
        (m->magnitude && (update.experts || m->magnitude->rows != out)))
        return tp_fail_input(f->err,
                             "module '%s' maps %" PRIu64 " values to %" PRIu64
                             ", but '%s' has the shape %s; " TP_LORA_OTHER_BASE,
                             m->name, in, out, weight->name, tp_shape_text(&weight->shape).text);
    return TP_PUSH(f->base->arena, f->updates, f->err, update);
}

/* PEFT sets fan_in_fan_out for each layer by its class, and only an output layer differs from the rest. */
static bool is_stored_transposed(const finder *f, size_t place)
{
    const tp_lora_module *m = f->module;
    uint64_t out = m->b->rows, in = m->a->columns;
    if (m->is_embedding || place == tp_lora_base_head(f->base))
        return m->is_embedding;
    bool is_conv1d = strcmp(model_type(f->base), "gpt2") == 0;
    bool is_stated = tp_json_bool(tp_json_get(f->adapter->config, "fan_in_fan_out"), false);
    return is_conv1d || (is_stated && has_matrix_shape(f->base->tensors.items[place], in, out));
}

static int add_linear(const finder *f, size_t place)
{
    tp_lora_update update = {f->module->a, f->module->b, f->module->magnitude, place,
                             .is_transposed = is_stored_transposed(f, place)};
    TP_TRY(tp_adapter_scale(f->adapter, f->module->name, f->module->a->rows, &update.scale, f->err));
    return add_update(f, update);
}

static int share_among_experts(const finder *f, uint64_t experts, tp_lora_update *update)
{
    const tp_lora_module *m = f->module;
    if (experts == 0 || m->a->rows % experts)
        return tp_fail_input(
            f->err, "module '%s' has the rank %" PRIu64 " for %" PRIu64 " experts; " TP_LORA_OTHER_BASE,
            m->name, m->a->rows, experts);
    update->experts = experts;
    return 0;
}

/* A square matrix does not show its order, but the experts' other stack does. If gate_up_proj is square, then
 * down_proj has half as many inputs as outputs, and if down_proj is square, so has gate_up_proj. */
static bool stores_inputs_first(const finder *f, const char *experts, const char *parameter)
{
    size_t place =
        look_up(f->base, experts, tp_ends_with(parameter, ".down_proj") ? ".gate_up_proj" : ".down_proj");
    const tp_shape *other = place < AMBIGUOUS ? &f->base->tensors.items[place]->shape : NULL;
    return other && tp_shape_from_end(other, 1) < tp_shape_from_end(other, 0);
}

static int add_stack(const finder *f, const char *experts, const char *parameter, size_t place)
{
    const tp_tensor *stack = f->base->tensors.items[place];
    uint64_t out = f->module->b->rows, in = f->module->a->columns;
    tp_lora_update update = {f->module->a, f->module->b, f->module->magnitude, place,
                             .is_transposed = in == out ? stores_inputs_first(f, experts, parameter)
                                                        : has_matrix_shape(stack, in, out)};
    if (stack->shape.rank == 3)
        TP_TRY(share_among_experts(f, stack->shape.dims[0], &update));
    TP_TRY(tp_adapter_scale(f->adapter, parameter, tp_lora_update_rank(&update), &update.scale, f->err));
    return add_update(f, update);
}

/* Checkpoints keep the matrices of each expert apart, under one of two sets of names. */
static size_t find_expert(const finder *f, const char *experts, uint64_t expert, size_t part)
{
    static const char *const names[][2] = {{"gate_proj", "w1"}, {"up_proj", "w3"}, {"down_proj", "w2"}};
    size_t place = SIZE_MAX;
    for (size_t i = 0; i < 2 && place >= AMBIGUOUS; i++) {
        char ending[64];
        (void)snprintf(ending, sizeof ending, ".%" PRIu64 ".%s.weight", expert, names[part][i]);
        place = look_up(f->base, experts, ending);
    }
    return place < AMBIGUOUS ? place : SIZE_MAX;
}

static int fail_absent(const finder *f)
{
    return tp_fail_input(f->err, "%s has no weight for module '%s'; " TP_LORA_OTHER_BASE,
                         f->base->model->location, f->module->name);
}

/* The loaded model's gate_up_proj has all rows of gate, then all of up. */
static int add_separate_experts(const finder *f, const char *experts, const char *parameter)
{
    bool is_down = tp_ends_with(parameter, ".down_proj");
    size_t first_part = is_down ? 2 : 0, parts = is_down ? 1 : 2;
    uint64_t count = 0, out = f->module->b->rows;
    tp_lora_update update = {f->module->a, f->module->b, f->module->magnitude, .rows = out / parts};
    while (find_expert(f, experts, count, first_part) != SIZE_MAX)
        count++;
    if (count == 0 || out % parts || (!is_down && !tp_ends_with(parameter, ".gate_up_proj")))
        return fail_absent(f);
    TP_TRY(share_among_experts(f, count, &update));
    TP_TRY(tp_adapter_scale(f->adapter, parameter, tp_lora_update_rank(&update), &update.scale, f->err));
    for (update.expert = 0; update.expert < count; update.expert++)
        for (size_t part = 0; part < parts; part++) {
            update.place = find_expert(f, experts, update.expert, first_part + part);
            update.first_row = part * update.rows;
            TP_TRY(update.place == SIZE_MAX ? fail_absent(f) : add_update(f, update));
        }
    return 0;
}

static bool has_module(const tp_adapter *adapter, const char *stem, const char *ending)
{
    size_t size = strlen(stem);
    for (const tp_lora_module *m = adapter->modules.items; m != TP_END(&adapter->modules); m++)
        if (strncmp(m->name, stem, size) == 0 && strcmp(m->name + size, ending) == 0)
            return true;
    return false;
}

/* target_parameters wraps a module once for each parameter, without saying which. With two, the inner
 * wrapper, under .base_layer, has gate_up_proj. NULL if the config names none of this module. */
static const char *parameter_of(const finder *f, const char *owner)
{
    static const char *const names[] = {"gate_up_proj", "down_proj", "weight"};
    const char *listed[TP_COUNT_OF(names)];
    size_t count = 0;
    for (size_t i = 0; i < TP_COUNT_OF(names); i++) {
        listed[count] = tp_arena_printf(f->base->arena, "%s.%s", owner, names[i]);
        if (!listed[count])
            return NULL;
        count += tp_adapter_lists(f->adapter, "target_parameters", listed[count]);
    }
    bool is_outer_of_two = has_module(f->adapter, f->module->name, ".base_layer");
    return count > is_outer_of_two ? listed[is_outer_of_two] : NULL;
}

static int add_module(const finder *f)
{
    const char *name = f->module->name;
    size_t place, size = strlen(name) - (tp_ends_with(name, ".base_layer") ? strlen(".base_layer") : 0);
    TP_TRY(tp_lora_base_find(f->base, name, ".weight", &place, f->err));
    if (place != SIZE_MAX)
        return add_linear(f, place);
    const char *owner = tp_arena_copy(f->base->arena, name, size),
               *parameter = owner ? parameter_of(f, owner) : NULL;
    if (!parameter)
        return fail_absent(f);
    TP_TRY(tp_lora_base_find(f->base, parameter, "", &place, f->err));
    return place == SIZE_MAX ? add_separate_experts(f, owner, parameter)
                             : add_stack(f, owner, parameter, place);
}

int tp_lora_find_updates(const tp_lora_base *base, const tp_adapter *adapter, tp_lora_updates *updates,
                         tp_error *err)
{
    *updates = (tp_lora_updates){0};
    for (const tp_lora_module *module = adapter->modules.items; module != TP_END(&adapter->modules); module++)
        if (module->a)
            TP_TRY(add_module(&(finder){base, adapter, updates, module, err}));
    return 0;
}

/* Expert e has the rows from e * rank on of A, and the columns e, e + experts, ... of B. */
static int split_experts(tp_arena *arena, const tp_lora_update *update, const tp_tensor **b,
                         const tp_tensor **a, tp_error *err)
{
    uint64_t experts = update->experts, rank = tp_lora_update_rank(update), all_ranks = update->a->rows,
             in = update->a->columns;
    if (update->rows) {
        TP_TRY(tp_tensor_view(arena, *a, update->expert * rank * in, &(tp_shape){2, {rank, in}},
                              (uint64_t[TP_MAX_RANK]){in, 1}, a, err));
        return tp_tensor_view(arena, *b, update->first_row * all_ranks + update->expert,
                              &(tp_shape){2, {update->rows, rank}},
                              (uint64_t[TP_MAX_RANK]){all_ranks, experts}, b, err);
    }
    TP_TRY(tp_tensor_reshape(arena, *a, &(tp_shape){3, {experts, rank, in}}, a, err));
    return tp_tensor_view(arena, *b, 0, &(tp_shape){3, {experts, update->b->rows, rank}},
                          (uint64_t[TP_MAX_RANK]){1, all_ranks, experts}, b, err);
}

static int transpose(tp_arena *arena, const tp_tensor *matrices, const tp_tensor **transposed, tp_error *err)
{
    static const unsigned order[] = {0, 2, 1};
    return tp_tensor_permute(arena, matrices, matrices->shape.rank == 3 ? order : NULL, transposed, err);
}

int tp_lora_update_open(tp_arena *arena, const tp_lora_update *update, tp_lora_factors *factors,
                        tp_error *err)
{
    const tp_tensor *a, *b;
    TP_TRY(tp_lora_part_open(arena, update->a, &a, err));
    TP_TRY(tp_lora_part_open(arena, update->b, &b, err));
    if (update->experts)
        TP_TRY(split_experts(arena, update, &b, &a, err));
    *factors = (tp_lora_factors){b, a, NULL};
    if (update->is_transposed) {
        TP_TRY(transpose(arena, a, &factors->left, err));
        TP_TRY(transpose(arena, b, &factors->right, err));
    }
    return update->magnitude ? tp_lora_part_open(arena, update->magnitude, &factors->magnitude, err) : 0;
}
