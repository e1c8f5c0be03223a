#include "recipe/problems.h"

#include "base/text.h"

enum {
    LISTED_IN_FULL = 100,
    ROOM_FOR_LAST_LINE = 64
};

int tp_problems_absorb(tp_problems *problems, int status, tp_error *err)
{
    if (status != TP_ERR_INPUT && status != TP_ERR_UNSUPPORTED)
        return status;
    const char *line = tp_arena_strdup(problems->arena, err->message);
    return line ? TP_PUSH(problems->arena, &problems->lines, err, line) : tp_fail_memory(err);
}

/* For each line, how many others it stands for; SIZE_MAX if an earlier one stands for it. NULL if memory
 * runs out, and then every line is listed. */
static size_t *count_lookalikes(const tp_problems *problems)
{
    size_t *counts = TP_NEW_ARRAY(problems->arena, size_t, problems->lines.count);
    tp_map firsts = {0};
    tp_error ignored;
    for (size_t i = 0; counts && i < problems->lines.count; i++) {
        char *key = tp_arena_strdup(problems->arena, problems->lines.items[i]);
        size_t length = 0, first;
        for (const char *at = key; at && *at; at++)
            if (!tp_is_digit(*at))
                key[length++] = *at;
        if (key && tp_map_find(&firsts, (tp_string){key, length}, &first)) {
            counts[first]++;
            counts[i] = SIZE_MAX;
        } else if (!key || tp_map_put(problems->arena, &firsts, (tp_string){key, length}, i, &ignored) < 0) {
            return NULL;
        }
    }
    return counts;
}

void tp_problems_list(const tp_problems *problems, tp_error *err)
{
    size_t total = problems->lines.count, covered = 0;
    if (total == 1) {
        tp_error_append(err, " %s", problems->lines.items[0]);
        return;
    }
    const size_t *lookalikes = total > LISTED_IN_FULL ? count_lookalikes(problems) : NULL;
    for (size_t i = 0; i < total; i++) {
        const char *line = problems->lines.items[i];
        size_t others = lookalikes ? lookalikes[i] : 0;
        if (others == SIZE_MAX)
            continue;
        if (strlen(err->message) + strlen(line) + ROOM_FOR_LAST_LINE + ROOM_FOR_LAST_LINE >
            sizeof err->message)
            break;
        tp_error_add_line(err, "%s", line);
        if (others)
            tp_error_append(err, " (and %zu like it)", others);
        covered += 1 + others;
    }
    if (covered < total)
        tp_error_add_line(err, "and %zu more", total - covered);
}
