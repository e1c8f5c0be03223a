#include "format/operator_counts.h"

#include <stdlib.h>

#include "base/text.h"

int tp_operator_counts_add(tp_arena *arena, tp_operator_counts *counts, const char *name, tp_error *err)
{
    size_t at = counts->list.count;
    if (!name)
        return tp_fail_memory(err);
    if (tp_map_find(&counts->index, tp_string_of(name), &at)) {
        counts->list.items[at].count++;
        return 0;
    }
    TP_TRY(tp_map_put(arena, &counts->index, tp_string_of(name), at, err));
    return TP_PUSH(arena, &counts->list, err, (tp_operator_count){name, 1});
}

static int compare_counts(const void *a, const void *b)
{
    const tp_operator_count *x = a, *y = b;
    return x->count != y->count ? (x->count < y->count ? 1 : -1) : strcmp(x->name, y->name);
}

void tp_operator_counts_sort(tp_operator_counts *counts)
{
    if (counts->list.count)
        qsort(counts->list.items, counts->list.count, sizeof *counts->list.items, compare_counts);
}

void tp_operator_counts_put(const tp_operator_counts *counts, tp_json_writer *json)
{
    tp_json_begin_object(json);
    for (size_t i = 0; i < counts->list.count; i++)
        tp_json_put_u64(tp_json_put_key(json, counts->list.items[i].name), counts->list.items[i].count);
    tp_json_end_object(json);
}
