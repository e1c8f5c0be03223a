/* Start every item at its smallest option, then buy steps up in order of the loss that they save per byte.
 * That is optimal but for the last step, which matters only where one item is a large part of the whole, as
 * an embedding can be. So the largest items are settled one by one, by trying each of their options as a
 * given. */
#include "quantize/gguf/knapsack.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_TRIED = 8,
    FREE = TP_MAX_OPTIONS,
};

typedef struct step {
    size_t item;
    unsigned from;
    unsigned to;
    double saving; /* per byte */
} step;

typedef struct solver {
    const tp_knapsack_item *items;
    size_t count;
    uint64_t budget;
    TP_VECTOR(step) steps;
    unsigned *given; /* the option that each item starts at, or FREE */
    unsigned *trial;
    unsigned *best;
    double best_loss;
} solver;

/* Walks the lower convex hull of the item's options, so that each step saves less per byte than the last. */
static int add_steps(tp_arena *arena, solver *s, size_t index, tp_error *err)
{
    const tp_knapsack_item *item = &s->items[index];
    double previous = INFINITY;
    for (unsigned from = 0;;) {
        step best = {index, from, from, 0};
        for (unsigned to = from + 1; to < item->count; to++) {
            double saved = item->loss[from] - item->loss[to],
                   bytes = (double)(item->size[to] - item->size[from]);
            double saving = bytes > 0 ? saved / bytes : INFINITY;
            if (saved > 0 && saving > best.saving)
                best = (step){index, from, to, saving};
        }
        if (best.to == from)
            return 0;
        previous = best.saving = fmin(best.saving, previous); /* rounding must not reorder the steps */
        TP_TRY(TP_PUSH(arena, &s->steps, err, best));
        from = best.to;
    }
}

static int compare_steps(const void *a, const void *b)
{
    const step *x = a, *y = b;
    if (x->saving != y->saving)
        return x->saving > y->saving ? -1 : 1;
    if (x->item != y->item)
        return x->item < y->item ? -1 : 1;
    return (int)x->from - (int)y->from;
}

static void try_move(solver *s, size_t index, unsigned to, uint64_t *left)
{
    const tp_knapsack_item *item = &s->items[index];
    uint64_t extra = item->size[to] - item->size[s->trial[index]];
    if (extra > *left || item->loss[to] >= item->loss[s->trial[index]])
        return;
    *left -= extra;
    s->trial[index] = to;
}

/* The loss of one greedy solution from the givens, which is kept if it is the best so far. */
static double try_solution(solver *s)
{
    uint64_t used = 0;
    for (size_t i = 0; i < s->count; i++) {
        s->trial[i] = s->given[i] == FREE ? 0 : s->given[i];
        used += s->items[i].size[s->trial[i]];
    }
    if (used > s->budget)
        return INFINITY;
    uint64_t left = s->budget - used;
    for (size_t i = 0; i < s->steps.count; i++) {
        const step *next = &s->steps.items[i];
        if (s->given[next->item] == FREE && s->trial[next->item] == next->from)
            try_move(s, next->item, next->to, &left);
    }
    /* What is left over may still buy options that lie off the hull. */
    double loss = 0;
    for (size_t i = 0; i < s->count; i++) {
        for (unsigned to = s->trial[i] + 1; to < s->items[i].count; to++)
            try_move(s, i, to, &left);
        loss += s->items[i].loss[s->trial[i]];
    }
    if (loss < s->best_loss) {
        s->best_loss = loss;
        memcpy(s->best, s->trial, s->count * sizeof *s->best);
    }
    return loss;
}

static uint64_t range_of(const solver *s, size_t index)
{
    return index < s->count ? s->items[index].size[s->items[index].count - 1] - s->items[index].size[0] : 0;
}

/* Gives an item the option with which the greedy solution is best. */
static void settle(solver *s, size_t index)
{
    unsigned best = 0;
    double least = INFINITY;
    for (s->given[index] = 0; s->given[index] < s->items[index].count; s->given[index]++) {
        double loss = try_solution(s);
        best = loss < least ? s->given[index] : best;
        least = fmin(least, loss);
    }
    s->given[index] = best;
}

/* For each option of the largest item, settles the next largest in turn. */
static void search(solver *s, const size_t *largest)
{
    (void)try_solution(s);
    for (unsigned option = 0; largest[0] < s->count && option < s->items[largest[0]].count; option++) {
        for (size_t i = 0; i < s->count; i++)
            s->given[i] = i == largest[0] ? option : FREE;
        (void)try_solution(s);
        for (size_t place = 1; place < LARGEST_TRIED && largest[place] < s->count; place++)
            settle(s, largest[place]);
    }
}

int tp_knapsack_solve(tp_arena *arena, const tp_knapsack_item *items, size_t count, uint64_t budget,
                      unsigned *chosen, tp_error *err)
{
    solver s = {.items = items,
                .count = count,
                .budget = budget,
                .given = TP_NEW_ARRAY(arena, unsigned, count),
                .trial = TP_NEW_ARRAY(arena, unsigned, count),
                .best = chosen,
                .best_loss = INFINITY};
    if (!s.given || !s.trial)
        return tp_fail_memory(err);
    size_t largest[LARGEST_TRIED];
    for (size_t place = 0; place < LARGEST_TRIED; place++)
        largest[place] = count;
    for (size_t i = 0; i < count; i++) {
        chosen[i] = 0;
        s.given[i] = FREE;
        TP_TRY(add_steps(arena, &s, i, err));
        for (size_t place = 0, moving = i; place < LARGEST_TRIED; place++)
            if (range_of(&s, moving) > range_of(&s, largest[place])) {
                size_t displaced = largest[place];
                largest[place] = moving;
                moving = displaced;
            }
    }
    if (s.steps.count)
        qsort(s.steps.items, s.steps.count, sizeof(step), compare_steps);
    search(&s, largest);
    return 0;
}
