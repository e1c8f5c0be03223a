#include "model/card.h"

#include <math.h>
#include <yaml.h>

#include "base/checked.h"
#include "base/text_file.h"

enum {
    DEEPEST_YAML = 64 /* libyaml takes quadratic time in the depth */
};

/* Each field may be one text or a list of them. */
typedef struct card_header {
    tp_names license, license_name, license_link;
    tp_names base_models, datasets; /* as OWNER/NAME; local paths are left out */
    tp_names languages, tags, pipeline_tag;
} card_header;

typedef struct card_reader {
    tp_arena *arena;
    card_header *card;
    unsigned depth; /* of mappings and sequences; the header's own keys are at 1 */
    bool expects_key;
    bool in_list;    /* the value is a sequence, whose items are at depth 2 */
    tp_names *field; /* that the current key fills, or NULL */
} card_reader;

static tp_names *field_of(card_header *card, const char *key)
{
    const struct {
        const char *key;
        tp_names *field;
    } fields[] = {
        {"license", &card->license},
        {"license_name", &card->license_name},
        {"license_link", &card->license_link},
        {"base_model", &card->base_models},
        {"datasets", &card->datasets},
        {"language", &card->languages},
        {"tags", &card->tags},
        {"pipeline_tag", &card->pipeline_tag},
    };
    for (size_t i = 0; i < TP_COUNT_OF(fields); i++)
        if (tp_same_name(key, fields[i].key))
            return fields[i].field;
    return NULL;
}

/* Trainers write the path of a local folder where the hub's name belongs. */
static bool is_hub_name(const char *text)
{
    const char *slash = strchr(text, '/');
    return !strchr("./~", *text) && !strpbrk(text, "\\: ") &&
           (!slash || (slash[1] && !strchr(slash + 1, '/')));
}

/* Scalars stay text, so that `no` is Norwegian. */
static int add_value(const card_reader *r, const yaml_event_t *event, tp_error *err)
{
    const char *text = (const char *)event->data.scalar.value;
    bool is_null =
        event->data.scalar.plain_implicit && (strcmp(text, "~") == 0 || tp_same_name(text, "null"));
    bool names_repository = r->field == &r->card->base_models || r->field == &r->card->datasets;
    if (!r->field || !*text || is_null || (names_repository && !is_hub_name(text)))
        return 0;
    text = tp_arena_strdup(r->arena, text);
    return text ? TP_PUSH(r->arena, r->field, err, text) : tp_fail_memory(err);
}

static int take_event(card_reader *r, const yaml_event_t *event, tp_error *err)
{
    switch (event->type) {
    case YAML_MAPPING_START_EVENT:
    case YAML_SEQUENCE_START_EVENT:
        if (++r->depth > DEEPEST_YAML)
            return tp_fail_input(err, "its header is nested deeper than %d", DEEPEST_YAML);
        if (r->depth == 2)
            r->in_list = event->type == YAML_SEQUENCE_START_EVENT;
        return 0;
    case YAML_MAPPING_END_EVENT:
    case YAML_SEQUENCE_END_EVENT:
        r->expects_key = --r->depth == 1;
        return 0;
    case YAML_ALIAS_EVENT:
        r->expects_key = r->depth == 1;
        return 0;
    case YAML_SCALAR_EVENT:
        if (r->depth == 1 && r->expects_key) {
            r->field = field_of(r->card, (const char *)event->data.scalar.value);
            r->expects_key = false;
            return 0;
        }
        r->expects_key = r->depth == 1;
        return r->depth == 1 || (r->depth == 2 && r->in_list) ? add_value(r, event, err) : 0;
    default:
        return 0;
    }
}

static int parse_header(card_reader *r, tp_string header, tp_error *err)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return tp_fail_memory(err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)header.data, header.size);
    int status = 0;
    for (bool ended = false; !ended && status == 0;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            status = parser.error == YAML_MEMORY_ERROR
                         ? tp_fail_memory(err)
                         : tp_fail_input(err, "line %zu: %s", parser.problem_mark.line + 2, parser.problem);
            break;
        }
        ended = event.type == YAML_STREAM_END_EVENT;
        status = take_event(r, &event, err);
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return status;
}

static bool is_fence(const char *line)
{
    return tp_starts_with(line, "---") && line[3 + strspn(line + 3, " \t")] == '\0';
}

/* The lines between the first two fences. Cards are indented with tabs too, which YAML forbids. */
static void cut_header(char *text, tp_buffer *header)
{
    text += strspn(text, " \t\r\n");
    const char *first = tp_text_take_line(&text);
    for (char *line; first && is_fence(first) && (line = tp_text_take_line(&text));) {
        if (is_fence(line))
            return;
        for (; *line == '\t'; line++)
            tp_buffer_add_text(header, "  ");
        tp_buffer_printf(header, "%s\n", line);
    }
    header->size = 0;
}

static int read_file(tp_arena *arena, const char *path, card_header *card, tp_error *err)
{
    tp_buffer header = {0};
    char *text;
    TP_TRY(tp_text_load(arena, path, &text, err));
    cut_header(text, &header);
    int status = tp_buffer_check(&header, err);
    if (status == 0 && header.size)
        status = parse_header(&(card_reader){arena, card, .expects_key = true},
                              (tp_string){header.data, header.size}, err);
    tp_buffer_free(&header);
    return tp_error_at(err, status, "%s", path);
}

/* The card is empty if there is none. One that cannot be read gets a note, as it changes no result. */
static int read_card(tp_arena *arena, tp_model *model, const tp_context *context, card_header *card,
                     tp_error *err)
{
    const char *path;
    *card = (card_header){0};
    TP_TRY(tp_model_side_file(model, "README.md", &path, err));
    int status = path ? read_file(arena, path, card, err) : 0;
    if (status != TP_ERR_INPUT)
        return status;
    tp_info(context, "%s; its licence and tags are left out", err->message);
    *card = (card_header){0};
    return 0;
}

static int set_joined(tp_metadata *keys, const char *key, const tp_names *texts, tp_error *err)
{
    tp_buffer joined = {0};
    for (size_t i = 0; i < texts->count; i++)
        tp_buffer_printf(&joined, "%s%s", i ? "," : "", texts->items[i]);
    int status = tp_buffer_check(&joined, err);
    if (status == 0 && texts->count)
        status = tp_metadata_set_text(keys, key, joined.data, err);
    tp_buffer_free(&joined);
    return status;
}

static int set_list(tp_metadata *keys, const char *key, const tp_names *texts, tp_error *err)
{
    tp_string *items = TP_NEW_ARRAY(keys->arena, tp_string, texts->count);
    if (!items)
        return tp_fail_memory(err);
    for (size_t i = 0; i < texts->count; i++)
        items[i] = tp_string_of(texts->items[i]);
    return texts->count
               ? tp_metadata_set(keys, key, (tp_value){TP_VALUE_STRING, true, texts->count, items}, err)
               : 0;
}

static int set_repository(tp_metadata *keys, const char *kind, size_t index, const char *id, tp_error *err)
{
    const char *slash = strchr(id, '/'), *site = strcmp(kind, "dataset") == 0 ? "datasets/" : "";
    const char *url = tp_arena_printf(keys->arena, "https://huggingface.co/%s%s", site, id);
    const struct {
        const char *name;
        tp_string text;
    } parts[] = {{"name", tp_string_of(slash ? slash + 1 : id)},
                 {"organization", {id, slash ? (size_t)(slash - id) : 0}},
                 {"repo_url", tp_string_of(url ? url : "")}};
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++) {
        const char *key = tp_arena_printf(keys->arena, "general.%s.%zu.%s", kind, index, parts[i].name);
        if (!key || !url)
            return tp_fail_memory(err);
        if (parts[i].text.size)
            TP_TRY(tp_metadata_set_string(keys, key, parts[i].text, err));
    }
    return 0;
}

static int set_repositories(tp_metadata *keys, const char *kind, const tp_names *ids, tp_error *err)
{
    if (ids->count == 0)
        return 0;
    const char *key = tp_arena_printf(keys->arena, "general.%s.count", kind);
    TP_TRY(key ? tp_metadata_set_u32(keys, key, (uint32_t)ids->count, err) : tp_fail_memory(err));
    for (size_t i = 0; i < ids->count; i++)
        TP_TRY(set_repository(keys, kind, i, ids->items[i], err));
    return 0;
}

/* llama.cpp's programs take these as their defaults. */
static int set_sampling(tp_model *gguf, tp_error *err)
{
    static const char *const reals[][2] = {{"temperature", "general.sampling.temp"},
                                           {"top_p", "general.sampling.top_p"},
                                           {"min_p", "general.sampling.min_p"}};
    const tp_json *config;
    int64_t top_k;
    TP_TRY(tp_model_side_json(gguf, gguf->arena, "generation_config.json", &config, err));
    for (size_t i = 0; i < TP_COUNT_OF(reals); i++) {
        double real;
        if (tp_json_double(tp_json_get(config, reals[i][0]), &real) && real >= 0 && isfinite((float)real))
            TP_TRY(tp_metadata_set_f32(&gguf->metadata, reals[i][1], (float)real, err));
    }
    if (tp_json_i64(tp_json_get(config, "top_k"), &top_k) && top_k >= -1 && top_k <= INT32_MAX)
        return tp_metadata_set_scalar(&gguf->metadata, "general.sampling.top_k", TP_VALUE_I32, &top_k, err);
    return 0;
}

int tp_card_to_gguf(tp_model *gguf, const tp_context *context, tp_error *err)
{
    tp_metadata *keys = &gguf->metadata;
    card_header card;
    TP_TRY(read_card(gguf->arena, gguf, context, &card, err));
    TP_TRY(set_joined(keys, "general.license", &card.license, err));
    TP_TRY(set_joined(keys, "general.license.name", &card.license_name, err));
    TP_TRY(set_joined(keys, "general.license.link", &card.license_link, err));
    TP_TRY(set_repositories(keys, "base_model", &card.base_models, err));
    TP_TRY(set_repositories(keys, "dataset", &card.datasets, err));
    bool is_tagged = card.pipeline_tag.count == 0;
    for (size_t i = 0; !is_tagged && i < card.tags.count; i++)
        is_tagged = strcmp(card.tags.items[i], card.pipeline_tag.items[0]) == 0;
    if (!is_tagged)
        TP_TRY(TP_PUSH(gguf->arena, &card.tags, err, card.pipeline_tag.items[0]));
    TP_TRY(set_list(keys, "general.tags", &card.tags, err));
    TP_TRY(set_list(keys, "general.languages", &card.languages, err));
    return set_sampling(gguf, err);
}
