#include "model/tokenizer/vocabulary.h"

#include "base/checked.h"

bool tp_step_is(const tp_json *step, const char *type)
{
    return tp_string_is(tp_json_string(tp_json_get(step, "type")), type);
}

/* The JSON parser bounds the depth. */
static int flatten(tp_arena *arena, const tp_json *step, tp_steps *steps, tp_error *err)
{
    static const char *const lists[] = {"normalizers", "pretokenizers", "processors"};
    if (!tp_step_is(step, "Sequence"))
        return step ? TP_PUSH(arena, steps, err, step) : 0;
    for (size_t list = 0; list < TP_COUNT_OF(lists); list++) {
        const tp_json *items = tp_json_get(step, lists[list]);
        for (size_t i = 0; i < tp_json_count(items); i++)
            TP_TRY(flatten(arena, tp_json_at(items, i), steps, err));
    }
    return 0;
}

int tp_vocabulary_steps(tp_vocabulary *vocabulary, const char *stage, tp_steps *steps, tp_error *err)
{
    *steps = (tp_steps){0};
    return flatten(vocabulary->scratch, tp_json_get(vocabulary->description, stage), steps, err);
}

int tp_vocabulary_find_step(tp_vocabulary *vocabulary, const char *stage, const char *type,
                            const tp_json **step, tp_error *err)
{
    tp_steps steps;
    *step = NULL;
    TP_TRY(tp_vocabulary_steps(vocabulary, stage, &steps, err));
    for (size_t i = 0; i < steps.count && !*step; i++)
        if (tp_step_is(steps.items[i], type))
            *step = steps.items[i];
    return 0;
}
