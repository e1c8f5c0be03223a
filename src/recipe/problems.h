/* Collecting everything that is wrong, to report it in one error. */
#ifndef TP_RECIPE_PROBLEMS_H
#define TP_RECIPE_PROBLEMS_H

#include "base/map.h"

/* `{.arena = ...}` is empty. */
typedef struct tp_problems {
    tp_arena *arena;
    tp_names lines;
} tp_problems;

/* If `status` says that the input is at fault, notes the message in `err` and returns 0 so that the search
 * goes on. Returns any other status as it is. */
int tp_problems_absorb(tp_problems *problems, int status, tp_error *err);

/* Continues the headline in `err` with the list. In a long one, lines that differ only in their numbers are
 * counted instead of repeated. */
void tp_problems_list(const tp_problems *problems, tp_error *err);

#endif
