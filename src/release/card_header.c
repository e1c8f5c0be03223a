/* The YAML header of the card, from the keys that the model's own card gave its GGUF. */
#include <inttypes.h>
#include <stdio.h>

#include "base/words.h"
#include "release/job.h"
#include "release/names.h"

#define HUB_ADDRESS "https://huggingface.co/"

/* They say how the original was stored, which is not true of the release. */
static const char *const format_tags[] = {"safetensors",  "pytorch",         "tensorflow", "jax",
                                          "onnx",         "openvino",        "mlx",        "gguf",
                                          "transformers", "transformers.js", "peft",       "imatrix"};

/* Those that YAML does not allow, or takes for the end of a line. */
static bool needs_escape(uint32_t c)
{
    return c < ' ' || (c >= 0x7f && c < 0xa0) || c == 0x2028 || c == 0x2029 || c == 0xfeff || c == 0xfffe ||
           c == 0xffff || c == '"' || c == '\\';
}

static void add_scalar(tp_buffer *text, const char *before, tp_string value)
{
    tp_buffer_printf(text, "%s\"", before);
    for (size_t at = 0; at < value.size;) {
        uint32_t c;
        size_t length = tp_utf8_decode((tp_string){value.data + at, value.size - at}, &c);
        if (length == 0 || needs_escape(c))
            tp_buffer_printf(text, "\\u%04" PRIx32, length ? c : 0xfffd);
        else
            tp_buffer_add(text, value.data + at, length);
        at += length ? length : 1;
    }
    tp_buffer_add_text(text, "\"\n");
}

static tp_string text_of(const tp_release_job *job, const char *key)
{
    return tp_value_string(tp_metadata_find(&job->gguf->metadata, key));
}

static size_t texts_of(const tp_release_job *job, const char *key, const tp_string **texts)
{
    const tp_value *value = tp_metadata_find(&job->gguf->metadata, key);
    *texts = value ? value->data : NULL;
    return value && value->type == TP_VALUE_STRING ? value->count : 0;
}

/* Of a local model we know only what its own card says that it came from. Without a relation, the hub would
 * list the files as quantizations of that. */
static bool add_inherited_bases(const tp_release_job *job, tp_buffer *text)
{
    size_t count = 0;
    for (;; count++) {
        tp_label key;
        (void)snprintf(key.text, sizeof key.text, "general.base_model.%zu.repo_url", count);
        const char *address = text_of(job, key.text).data;
        tp_string id =
            tp_string_of(tp_starts_with(address, HUB_ADDRESS) ? address + strlen(HUB_ADDRESS) : "");
        if (!tp_is_repository_id(id))
            break;
        add_scalar(text, count ? "- " : "base_model:\n- ", id);
    }
    if (count)
        tp_buffer_printf(text, "base_model_relation: %s\n", count > 1 ? "merge" : "finetune");
    return count > 0;
}

static void add_base_model(const tp_release_job *job, tp_buffer *text)
{
    tp_release_origin origin = tp_release_origin_of(job);
    if (origin.id.size) {
        add_scalar(text, "base_model: ", origin.id);
        tp_buffer_printf(text, "base_model_relation: %s\n", origin.relation);
    } else if (!add_inherited_bases(job, text)) {
        tp_info(job->context, "the card has no base_model; if the model is on the hub, give --base-model");
    }
}

/* A GGUF has several licences in one text, with commas between. */
static void add_licence(const tp_release_job *job, tp_buffer *text)
{
    const char *rest = text_of(job, "general.license").data;
    bool is_list = strchr(rest, ',') != NULL;
    if (!*rest)
        tp_info(job->context, "the card has no license, as the model names none; add it before you upload");
    tp_buffer_add_text(text, is_list ? "license:\n" : "");
    while (*rest) {
        size_t size = strcspn(rest, ",");
        add_scalar(text, is_list ? "- " : "license: ", (tp_string){rest, size});
        rest += size + strspn(rest + size, ", ");
    }
    if (text_of(job, "general.license.name").size)
        add_scalar(text, "license_name: ", text_of(job, "general.license.name"));
    if (text_of(job, "general.license.link").size)
        add_scalar(text, "license_link: ", text_of(job, "general.license.link"));
}

void tp_release_write_card_header(const tp_release_job *job, tp_buffer *text)
{
    const tp_string *languages, *tags;
    size_t language_count = texts_of(job, "general.languages", &languages),
           tag_count = texts_of(job, "general.tags", &tags);
    tp_buffer_add_text(text, "---\n");
    add_base_model(job, text);
    add_licence(job, text);
    for (size_t i = 0; i < language_count; i++)
        add_scalar(text, i ? "- " : "language:\n- ", languages[i]);
    tp_buffer_printf(text, "pipeline_tag: %s\n",
                     job->projector_name ? "image-text-to-text" : "text-generation");
    tp_buffer_add_text(text, "tags:\n- gguf\n- imatrix\n");
    for (size_t i = 0; i < tag_count; i++)
        if (!tp_fits_any(tags[i].data, tp_same_name, TP_WORDS(format_tags)))
            add_scalar(text, "- ", tags[i]);
    tp_buffer_add_text(text, "---\n");
}
