/* Looking into a message tree, and editing it. */
#include "codec/message.h"

tp_message *tp_message_new(tp_arena *arena, const tp_schema *schema)
{
    tp_message *message = TP_NEW(arena, tp_message);
    if (message)
        message->schema = schema;
    return message;
}

tp_message *tp_message_copy_fields(tp_arena *arena, const tp_message *message)
{
    size_t count = message->fields.count;
    tp_message *copy = TP_NEW(arena, tp_message);
    tp_field *fields = tp_arena_copy(arena, message->fields.items, count * sizeof *fields);
    if (!copy || !fields)
        return NULL;
    *copy = (tp_message){message->schema, {fields, count, count}, message->user};
    return copy;
}

tp_message *tp_message_copy(tp_arena *arena, const tp_message *message)
{
    tp_message *copy = tp_message_copy_fields(arena, message);
    for (size_t i = 0; copy && i < copy->fields.count; i++) {
        tp_field *field = &copy->fields.items[i];
        if (field->form == TP_FORM_CHILD && !(field->child = tp_message_copy(arena, field->child)))
            return NULL;
    }
    return copy;
}

bool tp_message_has(const tp_message *message, uint32_t number)
{
    for (size_t i = 0; message && i < message->fields.count; i++)
        if (message->fields.items[i].number == number)
            return true;
    return false;
}

const tp_field *tp_message_find(const tp_message *message, uint32_t number, tp_field_form form)
{
    for (size_t i = message ? message->fields.count : 0; i-- > 0;)
        if (message->fields.items[i].number == number && message->fields.items[i].form == form)
            return &message->fields.items[i];
    return NULL;
}

int64_t tp_message_int(const tp_message *message, uint32_t number)
{
    const tp_field *field = tp_message_find(message, number, TP_FORM_NUMBER);
    return field ? (int64_t)field->value : 0;
}

static tp_string text_of(const tp_field *field)
{
    return field ? (tp_string){field->text, field->value} : (tp_string){"", 0};
}

tp_string tp_message_string(const tp_message *message, uint32_t number)
{
    return text_of(tp_message_find(message, number, TP_FORM_TEXT));
}

tp_message *tp_message_child(const tp_message *message, uint32_t number)
{
    const tp_field *field = tp_message_find(message, number, TP_FORM_CHILD);
    return field ? field->child : NULL;
}

static const tp_field *next_field(const tp_message *message, uint32_t number, tp_field_form form, size_t *at)
{
    while (message && *at < message->fields.count) {
        const tp_field *field = &message->fields.items[(*at)++];
        if (field->number == number && field->form == form)
            return field;
    }
    return NULL;
}

tp_message *tp_message_next(const tp_message *message, uint32_t number, size_t *at)
{
    const tp_field *field = next_field(message, number, TP_FORM_CHILD, at);
    return field ? field->child : NULL;
}

bool tp_message_next_string(const tp_message *message, uint32_t number, size_t *at, tp_string *text)
{
    const tp_field *field = next_field(message, number, TP_FORM_TEXT, at);
    *text = text_of(field);
    return field != NULL;
}

tp_string tp_message_string_at(const tp_message *message, uint32_t number, size_t index)
{
    tp_string text;
    for (size_t at = 0; tp_message_next_string(message, number, &at, &text) && index > 0;)
        index--;
    return text;
}

int tp_message_children(tp_arena *arena, const tp_message *message, uint32_t number, tp_messages *children,
                        tp_error *err)
{
    tp_message *child;
    for (size_t at = 0; (child = tp_message_next(message, number, &at));)
        TP_TRY(TP_PUSH(arena, children, err, child));
    return 0;
}

int tp_message_add(tp_arena *arena, tp_message *message, tp_field field, tp_error *err)
{
    return TP_PUSH(arena, &message->fields, err, field);
}

static int make_text(tp_arena *arena, uint32_t number, tp_string text, tp_field *field, tp_error *err)
{
    *field = (tp_field){.number = number, .form = TP_FORM_TEXT, .value = text.size};
    field->text = tp_arena_copy(arena, text.data, text.size);
    return field->text ? 0 : tp_fail_memory(err);
}

int tp_message_add_int(tp_arena *arena, tp_message *message, uint32_t number, int64_t value, tp_error *err)
{
    return tp_message_add(arena, message, (tp_field){.number = number, .value = (uint64_t)value}, err);
}

int tp_message_add_string(tp_arena *arena, tp_message *message, uint32_t number, tp_string text,
                          tp_error *err)
{
    tp_field field;
    TP_TRY(make_text(arena, number, text, &field, err));
    return tp_message_add(arena, message, field, err);
}

int tp_message_add_child(tp_arena *arena, tp_message *message, uint32_t number, tp_message **child,
                         tp_error *err)
{
    const tp_schema *known = tp_schema_find(message->schema, number);
    *child = tp_message_new(arena, known ? known->type : NULL);
    if (!*child)
        return tp_fail_memory(err);
    return tp_message_add(arena, message,
                          (tp_field){.number = number, .form = TP_FORM_CHILD, .child = *child}, err);
}

int tp_message_need_child(tp_arena *arena, tp_message *message, uint32_t number, tp_message **child,
                          tp_error *err)
{
    *child = tp_message_child(message, number);
    return *child ? 0 : tp_message_add_child(arena, message, number, child, err);
}

void tp_message_remove(tp_message *message, uint32_t number)
{
    size_t kept = 0;
    for (size_t i = 0; i < message->fields.count; i++)
        if (message->fields.items[i].number != number)
            message->fields.items[kept++] = message->fields.items[i];
    message->fields.count = kept;
}

/* Swaps the fields of one number for `count` blank ones: where the first was, or else in numeric order. */
static tp_field *make_gap(tp_arena *arena, tp_message *message, uint32_t number, size_t count)
{
    bool present = tp_message_has(message, number);
    size_t at = 0;
    while (at < message->fields.count &&
           (present ? message->fields.items[at].number != number : message->fields.items[at].number < number))
        at++;
    tp_message_remove(message, number);
    size_t kept = message->fields.count;
    if (!message->fields.items || kept + count > message->fields.capacity) {
        tp_field *larger = TP_NEW_ARRAY(arena, tp_field, kept + count);
        if (!larger)
            return NULL;
        if (message->fields.items)
            memcpy(larger, message->fields.items, kept * sizeof *larger);
        message->fields.items = larger;
        message->fields.capacity = kept + count;
    }
    tp_field *gap = message->fields.items + at;
    memmove(gap + count, gap, (kept - at) * sizeof *gap);
    message->fields.count += count;
    for (size_t i = 0; i < count; i++)
        gap[i] = (tp_field){.number = number};
    return gap;
}

int tp_message_set_int(tp_arena *arena, tp_message *message, uint32_t number, int64_t value, tp_error *err)
{
    tp_field *field = make_gap(arena, message, number, 1);
    if (!field)
        return tp_fail_memory(err);
    field->value = (uint64_t)value;
    return 0;
}

int tp_message_set_string(tp_arena *arena, tp_message *message, uint32_t number, tp_string text,
                          tp_error *err)
{
    return tp_message_set_strings(arena, message, number, &(tp_strings){&text, 1, 1}, err);
}

int tp_message_set_strings(tp_arena *arena, tp_message *message, uint32_t number, const tp_strings *strings,
                           tp_error *err)
{
    tp_field *fields = make_gap(arena, message, number, strings->count);
    if (!fields)
        return tp_fail_memory(err);
    for (size_t i = 0; i < strings->count; i++)
        TP_TRY(make_text(arena, number, strings->items[i], &fields[i], err));
    return 0;
}

int tp_message_set_children(tp_arena *arena, tp_message *message, uint32_t number,
                            const tp_messages *children, tp_error *err)
{
    tp_field *fields = make_gap(arena, message, number, children->count);
    if (!fields)
        return tp_fail_memory(err);
    for (size_t i = 0; i < children->count; i++)
        fields[i] = (tp_field){.number = number, .form = TP_FORM_CHILD, .child = children->items[i]};
    return 0;
}
