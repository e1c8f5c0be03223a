/* A legacy model under the names and keys of GGUF's llama architecture. Meta's checkpoints, and so these
 * files, have q and k in the order that llama.cpp wants: nothing is permuted. */
#include <inttypes.h>

#include "base/checked.h"
#include "format/ggml/ggml.h"
#include "format/ggml/vocabulary.h"
#include "kernel/repack.h"
#include "tensor/cast.h"

typedef enum dimension {
    NONE,
    WIDTH,
    KV_WIDTH,
    HIDDEN,
    TOKENS,
    DIMENSION_COUNT,
} dimension;

typedef struct role {
    const char *old_name, *name;
    dimension rows, columns;
} role;

static const role outer_roles[] = {
    {"tok_embeddings", "token_embd", TOKENS, WIDTH},
    {"norm", "output_norm", NONE, WIDTH},
    {"output", "output", TOKENS, WIDTH},
};

static const role layer_roles[] = {
    {"attention_norm", "attn_norm", NONE, WIDTH},   {"attention.wq", "attn_q", WIDTH, WIDTH},
    {"attention.wk", "attn_k", KV_WIDTH, WIDTH},    {"attention.wv", "attn_v", KV_WIDTH, WIDTH},
    {"attention.wo", "attn_output", WIDTH, WIDTH},  {"ffn_norm", "ffn_norm", NONE, WIDTH},
    {"feed_forward.w1", "ffn_gate", HIDDEN, WIDTH}, {"feed_forward.w2", "ffn_down", WIDTH, HIDDEN},
    {"feed_forward.w3", "ffn_up", HIDDEN, WIDTH},
};

typedef struct mapping {
    const tp_model *legacy;
    const tp_ggml_header *header;
    tp_model *llama;
    uint64_t dimensions[DIMENSION_COUNT];
    tp_map used; /* old names */
    bool quantized;
} mapping;

static int read_repacked(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                         tp_error *err)
{
    const void *old;
    TP_TRY(tp_tensor_borrow(tensor->input, first, count, &old, worker, err));
    if (!tp_repack(tensor->input->type, old, dst, count))
        return tp_fail_input(
            err, "a block's scale is NaN, infinite or too large for F16; the weights are damaged");
    return 0;
}

static int modernize(tp_arena *arena, const tp_tensor **tensor, tp_error *err)
{
    if ((*tensor)->shape.rank == 1) /* llama.cpp multiplies by norms in F32 only */
        return tp_tensor_cast(arena, *tensor, TP_TYPE_F32, NULL, tensor, err);
    tp_type today = tp_repacked_type((*tensor)->type);
    if (today == TP_TYPE_NONE)
        return 0;
    return tp_tensor_elementwise(arena, *tensor, today, (tp_producer){.read = read_repacked}, tensor, err);
}

static int require(const mapping *m, const char *name, const tp_tensor **tensor, tp_error *err)
{
    *tensor = tp_model_find(m->legacy, name);
    return *tensor ? 0 : tp_fail_input(err, "the tensor '%s' is missing; the file may be truncated", name);
}

static int add_tensor(mapping *m, const role *r, const char *old_prefix, const char *prefix, tp_error *err)
{
    tp_arena *arena = m->llama->arena;
    const char *old_name = old_prefix ? tp_arena_printf(arena, "%s%s.weight", old_prefix, r->old_name) : NULL;
    const char *name = prefix ? tp_arena_printf(arena, "%s%s.weight", prefix, r->name) : NULL;
    if (!old_name || !name)
        return tp_fail_memory(err);
    const tp_tensor *tensor;
    TP_TRY(require(m, old_name, &tensor, err));
    uint64_t rows = m->dimensions[r->rows], columns = m->dimensions[r->columns];
    tp_shape expected = r->rows == NONE ? (tp_shape){1, {columns}} : (tp_shape){2, {rows, columns}};
    if (!tp_shape_equal(&tensor->shape, &expected))
        return tp_fail_input(err,
                             "tensor '%s' has the shape %s, where the header and the first layer imply %s",
                             old_name, tp_shape_text(&tensor->shape).text, tp_shape_text(&expected).text);
    m->quantized |= tp_type_is_quantized(tensor->type);
    TP_TRY(tp_map_put(arena, &m->used, tp_string_of(old_name), 0, err));
    TP_TRY(modernize(arena, &tensor, err));
    TP_TRY(tp_tensor_rename(arena, tensor, name, &tensor, err));
    return tp_model_add(m->llama, tensor, err);
}

static int add_tensors(mapping *m, tp_error *err)
{
    for (size_t i = 0; i < TP_COUNT_OF(outer_roles); i++)
        TP_TRY(add_tensor(m, &outer_roles[i], "", "", err));
    for (uint32_t layer = 0; layer < m->header->sizes.n_layer; layer++) {
        const char *old_prefix = tp_arena_printf(m->llama->arena, "layers.%" PRIu32 ".", layer);
        const char *prefix = tp_arena_printf(m->llama->arena, "blk.%" PRIu32 ".", layer);
        for (size_t i = 0; i < TP_COUNT_OF(layer_roles); i++)
            TP_TRY(add_tensor(m, &layer_roles[i], old_prefix, prefix, err));
    }
    for (size_t i = 0; i < m->legacy->tensors.count; i++) {
        const char *name = m->legacy->tensors.items[i]->name;
        if (!tp_map_find(&m->used, tp_string_of(name), NULL) && !tp_ends_with(name, "rope.freqs"))
            return tp_fail_input(err, "the tensor '%s' has no place in a LLaMA model with n_layer = %" PRIu32,
                                 name, m->header->sizes.n_layer);
    }
    return 0;
}

/* The header has no key-value heads, and n_mult does not give the hidden size of every model. */
static int find_dimensions(mapping *m, tp_error *err)
{
    const tp_ggml_sizes *sizes = &m->header->sizes;
    const tp_tensor *gate, *key;
    TP_TRY(require(m, "layers.0.attention.wk.weight", &key, err));
    TP_TRY(require(m, "layers.0.feed_forward.w1.weight", &gate, err));
    uint64_t kv_width = key->shape.dims[0];
    if (sizes->n_embd % sizes->n_head || !kv_width || kv_width % sizes->n_rot || sizes->n_embd % kv_width)
        return tp_fail_input(err, "the shape %s of '%s' does not fit %" PRIu32 " heads of %" PRIu32 " values",
                             tp_shape_text(&key->shape).text, key->name, sizes->n_head, sizes->n_rot);
    m->dimensions[WIDTH] = sizes->n_embd;
    m->dimensions[KV_WIDTH] = kv_width;
    m->dimensions[HIDDEN] = gate->shape.dims[0];
    m->dimensions[TOKENS] = sizes->n_vocab;
    return 0;
}

static int set_keys(const mapping *m, tp_error *err)
{
    const tp_ggml_sizes *sizes = &m->header->sizes;
    tp_metadata *metadata = &m->llama->metadata;
    /* Context and epsilon are not stored. Only Llama 2 has grouped heads; model/legacy.c knows more. */
    bool is_llama_2 = m->dimensions[KV_WIDTH] != sizes->n_embd;
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"general.file_type", sizes->ftype},
        {"llama.vocab_size", sizes->n_vocab},
        {"llama.context_length", is_llama_2 ? 4096 : 2048},
        {"llama.embedding_length", sizes->n_embd},
        {"llama.block_count", sizes->n_layer},
        {"llama.feed_forward_length", m->dimensions[HIDDEN]},
        {"llama.rope.dimension_count", sizes->n_rot},
        {"llama.attention.head_count", sizes->n_head},
        {"llama.attention.head_count_kv", m->dimensions[KV_WIDTH] / sizes->n_rot},
    };
    TP_TRY(tp_metadata_set_text(metadata, "general.architecture", "llama", err));
    TP_TRY(tp_metadata_set_text(metadata, "general.name", "LLaMA", err));
    for (size_t i = 0; i < TP_COUNT_OF(counts); i++)
        TP_TRY(tp_metadata_set_u32(metadata, counts[i].key, (uint32_t)counts[i].value, err));
    TP_TRY(tp_metadata_set_f32(metadata, "llama.attention.layer_norm_rms_epsilon", is_llama_2 ? 1e-5F : 1e-6F,
                               err));
    return m->quantized ? tp_metadata_set_u32(metadata, "general.quantization_version", 2, err) : 0;
}

static int map_model(mapping *m, const tp_context *context, tp_error *err)
{
    TP_TRY(find_dimensions(m, err));
    TP_TRY(add_tensors(m, err));
    TP_TRY(set_keys(m, err));
    return tp_ggml_set_vocabulary(&m->llama->metadata, m->header, context, err);
}

int tp_ggml_to_llama(tp_arena *arena, const tp_model *legacy, const tp_context *context, tp_model **llama,
                     tp_error *err)
{
    mapping m = {.legacy = legacy, .header = &((const tp_ggml_model *)legacy->native)->header};
    TP_TRY(tp_model_derive(arena, legacy, &m.llama, err));
    *llama = m.llama;
    int status = map_model(&m, context, err);
    return tp_error_at(err, status, "%s", legacy->path);
}
