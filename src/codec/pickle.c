#include "codec/pickle.h"

#include <string.h>

bool tp_pickle_is(const tp_pickle *node, tp_pickle_kind kind)
{
    return node && node->kind == kind;
}

bool tp_pickle_is_true(const tp_pickle *node)
{
    return (tp_pickle_is(node, TP_PICKLE_BOOL) || tp_pickle_is(node, TP_PICKLE_INTEGER)) && node->integer;
}

bool tp_pickle_u64(const tp_pickle *node, uint64_t *value)
{
    if (!tp_pickle_is(node, TP_PICKLE_INTEGER) || node->integer < 0)
        return false;
    *value = (uint64_t)node->integer;
    return true;
}

const char *tp_pickle_text(const tp_pickle *node)
{
    bool has_text = tp_pickle_is(node, TP_PICKLE_TEXT) || tp_pickle_is(node, TP_PICKLE_BYTES) ||
                    tp_pickle_is(node, TP_PICKLE_GLOBAL);
    return has_text && node->text.data && strlen(node->text.data) == node->text.size ? node->text.data : NULL;
}

bool tp_pickle_text_is(const tp_pickle *node, const char *text)
{
    const char *own = tp_pickle_text(node);
    return own && strcmp(own, text) == 0;
}

size_t tp_pickle_count(const tp_pickle *node)
{
    bool has_items = tp_pickle_is(node, TP_PICKLE_SEQUENCE) || tp_pickle_is(node, TP_PICKLE_DICT) ||
                     tp_pickle_is(node, TP_PICKLE_OBJECT);
    return has_items ? node->items.count : 0;
}

tp_pickle *tp_pickle_at(const tp_pickle *node, size_t index)
{
    return index < tp_pickle_count(node) ? node->items.items[index] : NULL;
}

tp_pickle *tp_pickle_get(const tp_pickle *node, const char *key)
{
    for (size_t i = tp_pickle_count(node); i >= 2 && node->keyed; i -= 2)
        if (tp_pickle_text_is(node->items.items[i - 2], key))
            return node->items.items[i - 1];
    return NULL;
}

const char *tp_pickle_callee(const tp_pickle *node)
{
    bool named = tp_pickle_is(node, TP_PICKLE_OBJECT) && tp_pickle_is(node->callable, TP_PICKLE_GLOBAL);
    return named ? node->callable->text.data : "";
}

tp_pickle *tp_pickle_arguments(const tp_pickle *node)
{
    return tp_pickle_is(node, TP_PICKLE_OBJECT) || tp_pickle_is(node, TP_PICKLE_PERSISTENT) ? node->arguments
                                                                                            : NULL;
}

tp_pickle *tp_pickle_argument(const tp_pickle *node, size_t index)
{
    return tp_pickle_at(tp_pickle_arguments(node), index);
}

tp_pickle *tp_pickle_state(const tp_pickle *node)
{
    return tp_pickle_is(node, TP_PICKLE_OBJECT) ? node->state : NULL;
}
