/* Finding the nodes that a MetaGraph names outside its graph. Collections hold serialized messages of any
 * type, so no list of fields would be complete: every string in there that spells a node counts. */
#include "format/savedmodel/graphs.h"

enum {
    DEEPEST_MESSAGE = 16
};

typedef struct pin_search {
    tp_graph *graph;
    bool fed;
    bool fetched;
} pin_search;

static void pin(const pin_search *s, tp_string name)
{
    if (name.size && name.data[0] == '^')
        name = (tp_string){name.data + 1, name.size - 1};
    const char *colon = memchr(name.data, ':', name.size);
    tp_node *node =
        tp_graph_find(s->graph, (tp_string){name.data, colon ? (size_t)(colon - name.data) : name.size});
    if (node) {
        node->pinned = true;
        node->fed |= s->fed;
        node->fetched |= s->fetched;
    }
}

/* Takes the bytes as a name, and also as a message. What is not one fails to parse, which is no error. */
static void search_bytes(const pin_search *s, const char *bytes, tp_reader *reader, tp_pb_span span,
                         unsigned depth)
{
    pin(s, (tp_string){bytes + span.begin, span.end - span.begin});
    for (tp_pb_field field; depth < DEEPEST_MESSAGE && tp_pb_next(reader, &span, &field);)
        if (field.wire_type == TP_WIRE_BYTES)
            search_bytes(s, bytes, reader, field.payload, depth + 1);
    reader->status = 0;
}

/* A field of the text format that the schema lacks, such as an Any that is spelt out. */
static void search_quotes(const pin_search *s, const char *text)
{
    for (const char *quote = strpbrk(text, "\"'"); quote; quote = strpbrk(quote + 1, "\"'"))
        pin(s, (tp_string){quote + 1, strcspn(quote + 1, "\"'")});
}

static int search_message(tp_arena *arena, const pin_search *s, const tp_message *message, tp_error *err)
{
    for (size_t i = 0; message && i < message->fields.count; i++) {
        const tp_field *field = &message->fields.items[i];
        if (field->form == TP_FORM_CHILD) {
            TP_TRY(search_message(arena, s, field->child, err));
        } else if (field->form == TP_FORM_TEXT && field->number == 0) {
            search_quotes(s, field->text);
        } else if (field->form == TP_FORM_TEXT) {
            tp_reader reader;
            tp_reader_init(&reader, tp_source_of_memory(arena, "", field->text, field->value), 0, err);
            if (!reader.source)
                return tp_fail_memory(err);
            search_bytes(s, field->text, &reader, (tp_pb_span){0, field->value}, 0);
        }
    }
    return 0;
}

/* Searches the values of a map, and not its keys. */
static int search_map(tp_arena *arena, pin_search s, const tp_message *message, uint32_t field, tp_error *err)
{
    const tp_message *entry;
    for (size_t at = 0; (entry = tp_message_next(message, field, &at));)
        TP_TRY(search_message(arena, &s, tp_message_child(entry, TF_MAP_VALUE), err));
    return 0;
}

int tp_tf_pin(tp_arena *arena, tp_tf_graph *graph, tp_error *err)
{
    const tp_message *meta = graph->meta_graph, *entry;
    pin_search named = {.graph = &graph->graph};
    for (size_t at = 0; (entry = tp_message_next(meta, TF_META_SIGNATURE, &at));) {
        const tp_message *signature = tp_message_child(entry, TF_MAP_VALUE);
        TP_TRY(search_map(arena, (pin_search){.graph = named.graph, .fed = true}, signature,
                          TF_SIGNATURE_INPUT, err));
        TP_TRY(search_map(arena, (pin_search){.graph = named.graph, .fetched = true}, signature,
                          TF_SIGNATURE_OUTPUT, err));
    }
    for (size_t at = 0; (entry = tp_message_next(meta, TF_META_ASSET, &at));)
        TP_TRY(search_message(arena, &named, entry, err));
    TP_TRY(search_map(arena, named, meta, TF_META_COLLECTION, err));
    return search_message(arena, &named, tp_message_child(meta, TF_META_SAVER), err);
}
