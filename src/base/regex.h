/* Users' patterns, in the dialect that C++ and Python tools share. */
#ifndef TP_BASE_REGEX_H
#define TP_BASE_REGEX_H

#include "base/memory.h"

typedef struct tp_regex tp_regex;

typedef enum tp_regex_case {
    TP_REGEX_CASED,
    TP_REGEX_CASELESS,
} tp_regex_case;

/* Lives until the arena is freed. A bad pattern is TP_ERR_ARGUMENT. */
int tp_regex_compile(tp_arena *arena, const char *pattern, tp_regex_case letters, tp_regex **regex,
                     tp_error *err);

/* Whether the pattern occurs anywhere in `text`. One thread at a time. */
bool tp_regex_search(tp_regex *regex, const char *text);

#endif
