/* --dtype. A tensor whose values are too large for the new type keeps a wide one. Only reading it tells, and
 * few models have one, so the job is planned as if none had, and done again if that proves wrong. */
#ifndef TP_CONVERT_TYPES_H
#define TP_CONVERT_TYPES_H

#include "format/format.h"

/* The job sets the fields down to `for_llama_cpp`. */
typedef struct tp_retyping {
    const tp_context *context;
    tp_model *source;
    tp_type type; /* TP_TYPE_NONE: only what the format cannot store changes */
    const tp_format *format;
    bool for_llama_cpp;

    _Atomic uint64_t *overflows; /* for each tensor, from the latest reading; NULL if no type changes */
    bool *stays_wide;
    size_t wide_count;
} tp_retyping;

/* A lazy model, in `arena`, or the source itself if no type changes. */
int tp_retype(tp_retyping *retyping, tp_arena *arena, tp_model **model, tp_error *err);

/* Once that model has been read: whether it must be made and written again, with more tensors left wide. */
bool tp_retype_again(tp_retyping *retyping);

/* Warns of the values that overflowed all the same, as the user allowed, and counts them. */
uint64_t tp_retype_report(const tp_retyping *retyping);

#endif
