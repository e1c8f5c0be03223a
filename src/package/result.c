#include "package/result.h"

#include <stdarg.h>
#include <stdio.h>

void tp_remarks_add(tp_remarks *remarks, tp_names *list, const char *format, ...)
{
    tp_error ignored;
    char text[4096];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    const char *copy = tp_arena_strdup(remarks->arena, text);
    remarks->failed |= !copy || TP_PUSH(remarks->arena, list, &ignored, copy) < 0;
}

int tp_package_result_add(tp_package_result *result, tp_package_item item, tp_remarks *remarks, int status,
                          tp_error *err)
{
    if (status == TP_ERR_CANCELLED || status == TP_ERR_MEMORY)
        return status;
    if (status < 0)
        tp_problem(remarks, "%s", err->message);
    if (remarks->failed)
        return tp_fail_memory(err);
    if (remarks->problems.count)
        item.outcome = TP_PACKAGE_FAILED;
    TP_TRY(TP_PUSH(&result->arena, &remarks->problems, err, NULL));
    TP_TRY(TP_PUSH(&result->arena, &remarks->notes, err, NULL));
    item.problems = remarks->problems.items;
    item.notes = remarks->notes.items;
    return TP_PUSH(&result->arena, &result->items, err, item);
}

int tp_package_result_finish(tp_package_result **result, int status)
{
    if (status < 0) {
        tp_package_result_free(*result);
        *result = NULL;
    }
    return status;
}

int tp_keep_text(tp_arena *arena, tp_buffer *buffer, tp_string *text, tp_error *err)
{
    text->size = buffer->size;
    text->data = tp_buffer_keep(buffer, arena);
    return text->data ? 0 : tp_fail_memory(err);
}

size_t tp_package_count(const tp_package_result *result)
{
    return result->items.count;
}

const tp_package_item *tp_package_item_at(const tp_package_result *result, size_t index)
{
    return index < result->items.count ? &result->items.items[index] : NULL;
}

const char *tp_package_server_command(const tp_package_result *result)
{
    return result->server_command;
}

void tp_package_result_free(tp_package_result *result)
{
    if (result)
        tp_arena_free(&result->arena);
    tp_free(result);
}
