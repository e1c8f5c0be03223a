#include "model/legacy.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/ggml/ggml.h"

#define EPSILON_KEY "llama.attention.layer_norm_rms_epsilon"

typedef struct settings {
    double epsilon;
    uint64_t context;
    double rope_base; /* 0 for llama.cpp's default */
} settings;

static const settings llama_1 = {1e-6, 2048, 0}, llama_2 = {1e-5, 4096, 0}, code_llama = {1e-5, 16384, 1e6};

/* As the files were published. The first that the name holds decides. */
static const struct {
    const char *word;
    const settings *family;
} names[] = {{"codellama", &code_llama}, {"llama-2", &llama_2},  {"llama2", &llama_2},
             {"llama_2", &llama_2},      {"llama-7b", &llama_1}, {"llama-13b", &llama_1}};

/* Meta's params.json, or transformers' config.json. */
static bool read_settings(const tp_json *file, const char *epsilon_key, settings *found)
{
    double epsilon;
    uint64_t context;
    if (!tp_json_double(tp_json_get(file, epsilon_key), &epsilon) || !(epsilon > 0))
        return false;
    *found = epsilon == llama_1.epsilon ? llama_1 : llama_2;
    found->epsilon = epsilon;
    if (tp_json_u64(tp_json_get(file, "max_position_embeddings"), &context) && context &&
        context <= UINT32_MAX)
        found->context = context;
    (void)tp_json_double(tp_json_get(file, "rope_theta"), &found->rope_base);
    return true;
}

static bool go_by_name(const tp_checkpoint *checkpoint, settings *found)
{
    for (size_t i = 0; i < TP_COUNT_OF(names); i++)
        if (strcasestr(tp_path_name(checkpoint->stored->path), names[i].word)) {
            *found = *names[i].family;
            tp_info(checkpoint->context, "%s: by '%s' in its name, the epsilon is %g and the context %zu",
                    checkpoint->stored->location, names[i].word, found->epsilon, (size_t)found->context);
            return true;
        }
    return false;
}

/* Both generations have a 7B and a 13B of the very same shapes. */
static bool fits_both(const tp_ggml_sizes *sizes, const tp_model *gguf)
{
    uint64_t kv_heads = 0;
    (void)tp_value_u64(tp_metadata_find(&gguf->metadata, "llama.attention.head_count_kv"), 0, &kv_heads);
    return kv_heads == sizes->n_head && sizes->n_layer == sizes->n_head &&
           (sizes->n_layer == 32 || sizes->n_layer == 40);
}

static bool user_states_epsilon(const tp_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->edit_count; i++)
        if (strcmp(checkpoint->edits[i].key, EPSILON_KEY) == 0)
            return true;
    return false;
}

static int store(tp_metadata *keys, const settings *found, tp_error *err)
{
    TP_TRY(tp_metadata_set_u32(keys, "llama.context_length", (uint32_t)found->context, err));
    TP_TRY(tp_metadata_set_f32(keys, EPSILON_KEY, (float)found->epsilon, err));
    return found->rope_base > 0
               ? tp_metadata_set_f32(keys, "llama.rope.freq_base", (float)found->rope_base, err)
               : 0;
}

int tp_settle_legacy_keys(tp_checkpoint *checkpoint, tp_model *gguf, tp_error *err)
{
    const tp_ggml_header *header = &((const tp_ggml_model *)checkpoint->stored->native)->header;
    const tp_json *params;
    settings found;
    if (header->version < 3) /* older than Llama 2 */
        return 0;
    TP_TRY(tp_model_side_json(checkpoint->stored, checkpoint->arena, "params.json", &params, err));
    TP_TRY(tp_checkpoint_read_config(checkpoint, err));
    if (read_settings(params, "norm_eps", &found) ||
        read_settings(checkpoint->config, "rms_norm_eps", &found) || go_by_name(checkpoint, &found))
        return store(&gguf->metadata, &found, err);
    if (user_states_epsilon(checkpoint) || !fits_both(&header->sizes, gguf))
        return 0;
    return tp_mismatch(
        checkpoint->context, err,
        "%s: the file does not say whether it is LLaMA 1 or Llama 2, whose epsilons differ; put the "
        "model's params.json or config.json beside it, or quantize with --override-kv " EPSILON_KEY
        "=float:1e-5 for Llama 2, or 1e-6",
        checkpoint->stored->location);
}
