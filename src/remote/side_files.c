#include "remote/side_files.h"

#include <fnmatch.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/text.h"
#include "base/text_file.h"
#include "codec/json.h"

/* clang-format off */
static const char *const side_files[] = {
    /* configurations */
    "config.json", "generation_config.json", "params.json", "adapter_config.json", "quant_config.json",
    "quantize_config.json", "quantization_config.json", "hf_quant_config.json", "scheduler_config.json",
    "open_clip_config.json",
    /* processors */
    "preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json",
    "audio_tokenizer_config.json", "speaker_embeddings_path.json",
    /* sentence-transformers */
    "modules.json", "config_sentence_transformers.json", "sentence_*_config.json", "router_config.json",
    "[0-9]_[A-Z]*/config.json", "[0-9]_[A-Z]*/model.safetensors",
};

static const char *const tokenizer_files[] = {
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tekken.json",
    "vocab.json", "vocab.txt", "merges.txt", "dict.txt", "bpe.codes", "normalizer.json", "emoji.json",
    "entity_vocab.json", "target_vocab.json", "vocab-src.json", "vocab-tgt.json", "byte_maps.json",
    "word_shape.json", "word_pronunciation.json", "prophetnet.tokenizer", "source.spm", "target.spm",
    "tokenizer.model", "tokenizer.model.v*", "spiece.model", "sentencepiece*.model", "spm.model",
    "spm_char.model", "tiktoken.model", "*.tiktoken",
    "chat_template.json", "chat_template.jinja", "additional_chat_templates/*.jinja",
};
/* clang-format on */

static const char *const documents[] = {"README.md", "LICEN[CS]E*", "*_LICENSE*",
                                        "COPYING",   "NOTICE*",     "USE_POLICY*"};

static bool matches(const char *const *patterns, size_t count, const char *relative, int flags)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], relative, FNM_PATHNAME | flags) == 0)
            return true;
    return false;
}

bool tp_is_tokenizer_file(const char *relative)
{
    return matches(tokenizer_files, TP_COUNT_OF(tokenizer_files), relative, 0);
}

bool tp_is_side_file(const char *relative)
{
    return tp_is_tokenizer_file(relative) || matches(side_files, TP_COUNT_OF(side_files), relative, 0);
}

bool tp_is_model_document(const char *relative)
{
    return matches(documents, TP_COUNT_OF(documents), relative, FNM_CASEFOLD);
}

typedef struct references {
    tp_arena *arena;
    tp_names *names;
    tp_error *err;
} references;

/* Takes a name from the arena, which is NULL if memory ran out. Hidden files are never a loader's. */
static int add(const references *found, const char *name)
{
    if (!name)
        return tp_fail_memory(found->err);
    bool is_plain = *name && *name != '/' && *name != '.' && !strstr(name, "/.");
    return is_plain ? TP_PUSH(found->arena, found->names, found->err, name) : 0;
}

static int add_module(const references *found, tp_string folder, tp_string module)
{
    char *name = tp_arena_printf(found->arena, "%.*s%.*s.py", (int)folder.size, folder.data, (int)module.size,
                                 module.data);
    for (size_t i = 0; name && i < module.size; i++)
        if (name[folder.size + i] == '.')
            name[folder.size + i] = '/';
    return add(found, name);
}

/* "modeling_x.Class". With "OWNER/NAME--" before it, the code is in another repository. */
static int add_class(const references *found, const char *class)
{
    const char *dot = class ? strrchr(class, '.') : NULL;
    if (!dot || strstr(class, "--"))
        return 0;
    return add_module(found, tp_string_of(""), (tp_string){class, (size_t)(dot - class)});
}

static int read_config(const references *found, const tp_json *config)
{
    const tp_json *classes = tp_json_get(config, "auto_map"),
                  *pipelines = tp_json_get(config, "custom_pipelines");
    for (size_t i = 0; i < tp_json_count(classes); i++) {
        const tp_json *entry = tp_json_at(classes, i); /* a tokenizer has a slow class and a fast one */
        TP_TRY(add_class(found, tp_json_text(entry)));
        for (size_t k = 0; k < tp_json_count(entry); k++)
            TP_TRY(add_class(found, tp_json_text(tp_json_at(entry, k))));
    }
    for (size_t i = 0; i < tp_json_count(pipelines); i++)
        TP_TRY(add_class(found, tp_json_text(tp_json_get(tp_json_at(pipelines, i), "impl"))));

    static const char *const lists[] = {"configuration_files", "fast_tokenizer_files"};
    for (size_t list = 0; list < TP_COUNT_OF(lists); list++)
        for (size_t i = 0; i < tp_json_count(tp_json_get(config, lists[list])); i++)
            TP_TRY(add(found, tp_json_string(tp_json_at(tp_json_get(config, lists[list]), i)).data));
    TP_TRY(add(found, tp_json_string(tp_json_get(config, "vocab_file")).data));
    return add(found, tp_json_string(tp_json_get(config, "merges_file")).data);
}

static int read_modules(const references *found, const tp_json *modules)
{
    static const char *const files[] = {"config.json", "model.safetensors", "pytorch_model.bin"};
    for (size_t i = 0; i < tp_json_count(modules); i++) {
        const char *folder = tp_json_string(tp_json_get(tp_json_at(modules, i), "path")).data;
        TP_TRY(add_class(found, tp_json_text(tp_json_get(tp_json_at(modules, i), "type"))));
        for (size_t k = 0; *folder && k < TP_COUNT_OF(files); k++)
            TP_TRY(add(found, tp_path_join(found->arena, folder, files[k])));
    }
    return 0;
}

/* The imports that transformers follows, "from .x import" and "import .x", and a tokenizer's entries such as
 * "vocab_file": "x.bin". */
static int read_line_of_code(const references *found, tp_string folder, const char *line)
{
    line += strspn(line, " \t");
    if (tp_starts_with(line, "from .") || tp_starts_with(line, "import .")) {
        const char *module = strchr(line, '.') + 1;
        size_t length = strcspn(module, " \t");
        return length ? add_module(found, folder, (tp_string){module, length}) : 0;
    }
    for (const char *at = line; (at = strstr(at, "_file")) != NULL; at++) {
        const char *after = at + strlen("_file"), *value = after + strspn(after, "\"': ");
        if (strspn(after, "\"'") == 1 && after[1] == ':' && value > after + 2 && strchr("\"'", value[-1]))
            TP_TRY(add(found, tp_arena_copy(found->arena, value, strcspn(value, "\"'"))));
    }
    return 0;
}

static int read_references(tp_arena *arena, const char *path, const char *relative, tp_names *names,
                           tp_error *err)
{
    references found = {arena, names, err};
    bool is_modules = strcmp(relative, "modules.json") == 0;
    if (tp_ends_with(relative, ".py")) {
        char *rest;
        TP_TRY(tp_text_load(arena, path, &rest, err));
        tp_string folder = {relative, (size_t)(tp_path_name(relative) - relative)};
        for (const char *line; (line = tp_text_take_line(&rest));)
            TP_TRY(read_line_of_code(&found, folder, line));
    } else if (is_modules || (tp_ends_with(relative, "config.json") && !strchr(relative, '/'))) {
        const tp_json *json;
        TP_TRY(tp_json_load(arena, path, &json, err));
        return is_modules ? read_modules(&found, json) : read_config(&found, json);
    }
    return 0;
}

int tp_side_file_references(tp_arena *arena, const char *path, const char *relative, tp_names *names,
                            tp_error *err)
{
    int status = read_references(arena, path, relative, names, err);
    return status == TP_ERR_INPUT ? 0 : status;
}
