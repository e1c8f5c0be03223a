/* Ollama's Modelfile. Its TEMPLATE is in Go's language, and the Modelfile itself has no escapes. */
#include "base/checked.h"
#include "format/format.h"
#include "model/tokenizer/vocabulary.h"
#include "release/chat_format.h"
#include "release/job.h"

/* A string of Go's in which only the outer quotes are quotes, so that no text can end the TEMPLATE. */
static void add_literal(tp_buffer *text, const char *before, tp_string value, const char *after)
{
    tp_buffer_printf(text, "%s\"", before);
    for (size_t i = 0; i < value.size; i++) {
        unsigned char c = (unsigned char)value.data[i];
        if (c == '\n')
            tp_buffer_add_text(text, "\\n");
        else if (c < ' ' || c > '~' || c == '"' || c == '\\')
            tp_buffer_printf(text, "\\x%02x", c);
        else
            tp_buffer_add(text, &c, 1);
    }
    tp_buffer_printf(text, "\"%s", after);
}

/* After an assistant's message nothing follows, so that the model goes on with it. */
static void add_template(const tp_chat_format *format, tp_buffer *text)
{
    add_literal(text, "\nTEMPLATE \"\"\"{{- $system := or .System ", format->default_system, " }}\n");
    add_literal(text, "{{- if $system }}{{ ", format->before_system, " }}{{ $system }}");
    add_literal(text, "{{ ", format->after_system, " }}\n");
    add_literal(text, "{{- else }}{{ ", format->opening, " }}{{ end }}\n");
    tp_buffer_add_text(text, "{{- $gap := \"\" }}{{ $end := \"\" }}\n"
                             "{{- range .Messages }}\n");
    add_literal(text, "{{- if eq .Role \"assistant\" }}{{ ", format->earlier_answer,
                " }}{{ .Content }}{{ $end = \"\" }}\n");
    add_literal(text,
                "{{- else if ne .Role \"system\" }}{{ $gap }}{{ .Content }}{{ $gap = ", format->next_turn,
                " }}");
    add_literal(text, "{{ $end = ", format->answer, " }}\n");
    tp_buffer_add_text(text, "{{- end }}\n"
                             "{{- end }}{{ $end }}\"\"\"\n");
}

static bool ends_an_answer(const tp_model *gguf, size_t id, tp_string token, const tp_chat_format *format)
{
    uint64_t type;
    if (token.size > format->next_turn.size || memcmp(token.data, format->next_turn.data, token.size) != 0)
        return tp_is_stop_id(&gguf->metadata, id);
    return tp_value_u64(tp_metadata_find(&gguf->metadata, "tokenizer.ggml.token_type"), id, &type) &&
           type == TP_TOKEN_CONTROL;
}

/* Ollama stops at the model's end tokens by itself, so one that cannot be spelt here may be left out. */
static bool is_spellable(tp_string token)
{
    for (size_t i = 0; i < token.size; i++)
        if ((unsigned char)token.data[i] <= ' ' || token.data[i] == '"')
            return false;
    return token.size > 0 && tp_utf8_valid(token);
}

static void add_stops(const tp_model *gguf, const tp_chat_format *format, tp_buffer *text)
{
    const tp_value *value = tp_metadata_find(&gguf->metadata, "tokenizer.ggml.tokens");
    for (size_t id = 0; value && value->type == TP_VALUE_STRING && id < value->count; id++) {
        tp_string token = ((const tp_string *)value->data)[id];
        if (is_spellable(token) && ends_an_answer(gguf, id, token, format))
            tp_buffer_printf(text, "PARAMETER stop \"%s\"\n", token.data);
    }
}

static void add_sampling(const tp_model *gguf, tp_buffer *text)
{
    static const char *const reals[][2] = {{"general.sampling.temp", "temperature"},
                                           {"general.sampling.top_p", "top_p"},
                                           {"general.sampling.min_p", "min_p"}};
    double real;
    uint64_t top_k;
    for (size_t i = 0; i < TP_COUNT_OF(reals); i++)
        if (tp_value_double(tp_metadata_find(&gguf->metadata, reals[i][0]), 0, &real))
            tp_buffer_printf(text, "PARAMETER %s %s\n", reals[i][1], tp_float_text((float)real).text);
    if (tp_value_u64(tp_metadata_find(&gguf->metadata, "general.sampling.top_k"), 0, &top_k))
        tp_buffer_printf(text, "PARAMETER top_k %u\n", (unsigned)tp_min(top_k, INT32_MAX));
}

static int add_chat(tp_arena *arena, const tp_release_job *job, const char *name, tp_buffer *text,
                    tp_error *err)
{
    const char *path = tp_release_file_path(&job->folder, name);
    tp_model *gguf;
    tp_runnable runnable;
    tp_llama *llama;
    tp_chat_format format;
    TP_TRY(path ? tp_model_load(arena, path, NULL, job->context, &gguf, err) : tp_fail_memory(err));
    TP_TRY(tp_runnable_prepare(arena, gguf, gguf, NULL, job->context, &runnable, err));
    TP_TRY(tp_llama_start(arena, &runnable, 0, job->context, &llama, err));
    TP_TRY(tp_chat_format_learn(llama, arena, &format, err));
    if (!format.is_known) {
        tp_info(job->context,
                "llama.cpp does not know this model's chat format, so the Modelfile has no TEMPLATE; try a "
                "chat in Ollama before you upload");
        return 0;
    }
    add_template(&format, text);
    add_stops(gguf, &format, text);
    return 0;
}

int tp_release_write_modelfile(const tp_release_job *job, tp_buffer *text, tp_error *err)
{
    const tp_release_record *record = &job->folder.record;
    const tp_released_model *usual = tp_release_usual_model(record);
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++)
        if (strcmp(file->part, usual->type) == 0)
            tp_buffer_printf(text, "FROM ./%s\n", file->name);
    if (job->projector_name)
        tp_buffer_printf(text, "FROM ./%s\n", job->projector_name);
    tp_arena arena = {0};
    bool chats = tp_metadata_find(&job->gguf->metadata, "tokenizer.chat_template") != NULL;
    int status = chats ? add_chat(&arena, job, usual->name, text, err) : 0;
    tp_arena_free(&arena);
    add_sampling(job->gguf, text);
    return status;
}
