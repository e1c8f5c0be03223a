#include "model/lora/merge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/path.h"
#include "model/lora/low_rank.h"
#include "remote/side_files.h"
#include "tensor/cast.h"

typedef struct merger {
    tp_arena *arena; /* the job's */
    tp_checkpoint *checkpoint;
    const tp_adapter *adapter;
    tp_lora_base base; /* in the adapter's listing */
    tp_error *err;
} merger;

/* A new tensor gets the type that the base has there, unless the job would only have to widen it again. */
static bool keeps_type(const merger *m, const tp_tensor *old)
{
    return m->checkpoint->keeps_types && tp_type_is_float(old->type);
}

static int replace(merger *m, size_t place, const tp_tensor *tensor)
{
    const tp_tensor *old = m->base.tensors.items[place];
    if (keeps_type(m, old))
        TP_TRY(tp_tensor_cast(m->arena, tensor, old->type, &(tp_cast_options){.require_finite = true},
                              &tensor, m->err));
    if (strcmp(tensor->name, old->name) != 0)
        TP_TRY(tp_tensor_rename(m->arena, tensor, old->name, &tensor, m->err));
    m->base.tensors.items[place] = tensor;
    return 0;
}

static bool is_head(const char *name)
{
    const char *found = strstr(name, "lm_head");
    return found && (found == name || found[-1] == '.');
}

/* Whether the saved tensor belongs to a trained copy of its module, and not to the module itself. */
static bool is_copy(const merger *m, const tp_tensor *saved)
{
    const char *dot = strrchr(saved->name, '.');
    char module[TP_LORA_LONGEST_NAME];
    (void)snprintf(module, sizeof module, "%.*s", dot ? (int)(dot - saved->name) : 0, saved->name);
    return strstr(module, ".modules_to_save") || tp_adapter_lists(m->adapter, "modules_to_save", module);
}

static int replace_saved(merger *m, const tp_tensor *saved)
{
    size_t place, embedding = tp_lora_base_embedding(&m->base);
    TP_TRY(tp_lora_base_find(&m->base, saved->name, "", &place, m->err));
    if (place == SIZE_MAX && is_head(saved->name) && tp_ends_with(saved->name, ".weight"))
        place = embedding; /* they are one tensor */
    if (place == SIZE_MAX)
        return tp_fail_input(m->err, "%s has no tensor '%s'; " TP_LORA_OTHER_BASE ", or adds a head to it",
                             m->base.model->location, saved->name);
    const tp_tensor *old = m->base.tensors.items[place];
    tp_shape resized = old->shape;
    if (place == embedding || place == tp_lora_base_head(&m->base) || is_head(old->name))
        resized.dims[0] = saved->shape.dims[0];
    if (!tp_shape_equal(&resized, &saved->shape))
        return tp_fail_input(m->err, "'%s' has the shape %s, but %s in the base; " TP_LORA_OTHER_BASE,
                             saved->name, tp_shape_text(&saved->shape).text, tp_shape_text(&old->shape).text);
    if (resized.dims[0] != old->shape.dims[0])
        m->checkpoint->changes.vocab_size = resized.dims[0];
    return replace(m, place, saved);
}

static int replace_all_saved(merger *m, bool copies)
{
    for (size_t i = 0; i < m->adapter->saved.count; i++)
        if (is_copy(m, m->adapter->saved.items[i]) == copies)
            TP_TRY(replace_saved(m, m->adapter->saved.items[i]));
    return 0;
}

/* A list for the embedding, or a list for each module. */
static const tp_json *token_indices(const merger *m, const tp_lora_module *module)
{
    const tp_json *indices = tp_json_get(m->adapter->config, "trainable_token_indices");
    for (size_t i = 0; tp_json_is(indices, TP_JSON_OBJECT) && i < tp_json_count(indices); i++)
        if (tp_ends_with(module->name, tp_json_key(indices, i).data))
            return tp_json_at(indices, i);
    return tp_json_is(indices, TP_JSON_OBJECT) ? tp_json_at(indices, 0) : indices;
}

typedef struct replaced_rows {
    const tp_tensor *matrix, *rows;
    const uint64_t *indices;
} replaced_rows;

static int read_replaced_rows(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                              tp_worker *worker, tp_error *err)
{
    const replaced_rows *r = tensor->state;
    uint64_t width = tp_tensor_row_length(tensor);
    TP_TRY(tp_tensor_read_floats(r->matrix, first, count, dst, worker, err));
    for (size_t i = 0; i < r->rows->shape.dims[0]; i++) {
        uint64_t start = r->indices[i] * width, from = tp_max(start, first),
                 to = tp_min(start + width, first + count);
        if (from < to)
            TP_TRY(tp_tensor_read_floats(r->rows, i * width + from - start, to - from,
                                         (float *)dst + (from - first), worker, err));
    }
    return 0;
}

static int replace_rows_at(merger *m, const tp_lora_module *module, size_t place)
{
    const tp_json *listed = token_indices(m, module);
    size_t count = module->token_rows->rows;
    const tp_tensor *matrix = place == SIZE_MAX ? NULL : m->base.tensors.items[place];
    uint64_t *indices = TP_NEW_ARRAY(m->arena, uint64_t, count);
    replaced_rows *state = TP_NEW(m->arena, replaced_rows);
    if (!indices || !state)
        return tp_fail_memory(m->err);
    bool fits = matrix && matrix->shape.rank == 2 && tp_json_count(listed) == count &&
                tp_tensor_row_length(matrix) == module->token_rows->columns;
    for (size_t i = 0; fits && i < count; i++)
        fits = tp_json_u64(tp_json_at(listed, i), &indices[i]) && indices[i] < matrix->shape.dims[0];
    if (!fits)
        return tp_fail_input(m->err,
                             "the trainable_token_indices of '%s' do not fit the base; " TP_LORA_OTHER_BASE,
                             module->name);
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(m->arena, matrix, TP_TYPE_F32, &matrix->shape, &made, m->err));
    *state = (replaced_rows){matrix, NULL, indices};
    TP_TRY(tp_lora_part_open(m->arena, module->token_rows, &state->rows, m->err));
    made->read = read_replaced_rows;
    made->state = state;
    return replace(m, place, made);
}

static bool is_tied(const tp_json *config)
{
    const tp_json *of_text = tp_json_get(tp_json_get(config, "text_config"), "tie_word_embeddings");
    return tp_json_bool(tp_json_get(config, "tie_word_embeddings"), tp_json_bool(of_text, false));
}

/* A tied output layer changes with the embedding, also where the base stores it a second time. */
static int replace_token_rows(merger *m, const tp_lora_module *module)
{
    size_t place, head = tp_lora_base_head(&m->base);
    TP_TRY(tp_lora_base_find(&m->base, module->name, ".weight", &place, m->err));
    if (place == SIZE_MAX && is_head(module->name))
        return 0;
    TP_TRY(replace_rows_at(m, module, place));
    bool is_shared = place == tp_lora_base_embedding(&m->base) && is_tied(m->base.config) &&
                     !m->checkpoint->changes.untied;
    return is_shared && head != SIZE_MAX ? replace_rows_at(m, module, head) : 0;
}

static bool changes_one_side(const merger *m, const char *name, size_t embedding)
{
    size_t place;
    tp_error ignored;
    return is_head(name) || (tp_lora_base_find(&m->base, name, tp_ends_with(name, ".weight") ? "" : ".weight",
                                               &place, &ignored) == 0 &&
                             place == embedding);
}

/* An adapter on the embedding or on the output changes that one alone, so they become two tensors. */
static int untie(merger *m)
{
    const tp_adapter *adapter = m->adapter;
    size_t embedding = tp_lora_base_embedding(&m->base);
    bool parts = false;
    for (size_t i = 0; embedding != SIZE_MAX && i < adapter->modules.count; i++)
        parts |=
            adapter->modules.items[i].a && changes_one_side(m, adapter->modules.items[i].name, embedding);
    for (size_t i = 0; embedding != SIZE_MAX && i < adapter->saved.count; i++)
        parts |= is_copy(m, adapter->saved.items[i]) &&
                 changes_one_side(m, adapter->saved.items[i]->name, embedding);
    const tp_tensor *head = parts ? m->base.tensors.items[embedding] : NULL;
    bool is_encoder = head && strstr(head->name, "embeddings.word_embeddings");
    m->checkpoint->changes.untied |= parts && !is_encoder;
    if (!parts || is_encoder || tp_lora_base_head(&m->base) != SIZE_MAX)
        return 0;
    const char *name =
        tp_starts_with(head->name, "language_model.") ? "language_model.lm_head.weight" : "lm_head.weight";
    TP_TRY(tp_tensor_rename(m->arena, head, name, &head, m->err));
    return tp_lora_base_add(&m->base, head, m->err);
}

static int add_updates(merger *m)
{
    tp_lora_updates updates;
    tp_low_rank_cache *cache;
    TP_TRY(tp_lora_find_updates(&m->base, m->adapter, &updates, m->err));
    TP_TRY(tp_low_rank_cache_new(m->arena, m->checkpoint->context, &cache, m->err));
    bool *is_updated = TP_NEW_ARRAY(m->base.arena, bool, m->base.tensors.count);
    if (!is_updated)
        return tp_fail_memory(m->err);
    for (const tp_lora_update *update = updates.items; update != TP_END(&updates); update++) {
        const tp_tensor **weight = &m->base.tensors.items[update->place];
        if (is_updated[update->place]) /* and the cache has no room for one sum inside another */
            return tp_fail_input(m->err, "several of its modules change '%s'", (*weight)->name);
        is_updated[update->place] = true;
        TP_TRY(
            tp_tensor_add_low_rank(m->arena, *weight, update, keeps_type(m, *weight), cache, weight, m->err));
    }
    return 0;
}

static int check_vocabulary(const merger *m)
{
    size_t embedding = tp_lora_base_embedding(&m->base), head = tp_lora_base_head(&m->base);
    if (!m->checkpoint->changes.vocab_size || embedding == SIZE_MAX || head == SIZE_MAX ||
        m->base.tensors.items[embedding]->shape.dims[0] == m->base.tensors.items[head]->shape.dims[0])
        return 0;
    return tp_fail_input(m->err,
                         "its vocabulary has %" PRIu64
                         " tokens, but it saves only one of the embedding and the output layer",
                         m->checkpoint->changes.vocab_size);
}

/* An adapter that saved no tokenizer leaves that of an earlier one. */
static int take_tokenizer(merger *m)
{
    const char *folder = m->adapter->model->folder;
    tp_names entries;
    TP_TRY(tp_path_list(m->base.arena, folder, &entries, m->err));
    for (size_t i = 0; i < entries.count; i++)
        if (tp_is_tokenizer_file(entries.items[i]))
            m->checkpoint->stored->adapter_folder = folder;
    return 0;
}

static int merge(merger *m)
{
    tp_checkpoint *checkpoint = m->checkpoint;
    const tp_model *adapter = m->adapter->model;
    TP_TRY(tp_lora_base_open(m->adapter->listing, checkpoint->values, checkpoint->config, &m->base, m->err));
    TP_TRY(replace_all_saved(m, false));
    for (size_t i = 0; i < m->adapter->modules.count; i++)
        if (m->adapter->modules.items[i].token_rows)
            TP_TRY(replace_token_rows(m, &m->adapter->modules.items[i]));
    TP_TRY(untie(m));
    TP_TRY(replace_all_saved(m, true));
    TP_TRY(check_vocabulary(m));
    TP_TRY(add_updates(m));

    TP_TRY(tp_lora_base_model(m->arena, &m->base, &checkpoint->stored, m->err));
    for (size_t i = 0; i < adapter->inputs->count; i++)
        TP_TRY(TP_PUSH(checkpoint->arena, checkpoint->stored->inputs, m->err, adapter->inputs->items[i]));
    checkpoint->merged = true;
    return take_tokenizer(m);
}

int tp_lora_merge(tp_checkpoint *checkpoint, const tp_adapter *adapter, tp_error *err)
{
    TP_TRY(tp_checkpoint_require_values(checkpoint, err));
    int status = merge(&(merger){checkpoint->arena, checkpoint, adapter, .err = err});
    tp_arena_free(adapter->listing);
    return tp_error_at(err, status, "%s", adapter->model->location);
}
