/* Golden values, and numpy's rules for matching them against a dataset. */
#ifndef TP_VERIFY_GOLDEN_H
#define TP_VERIFY_GOLDEN_H

#include "codec/json.h"
#include "compare/numbers.h"

typedef struct tp_golden {
    tp_shape shape;
    TP_VECTOR(double) values;
} tp_golden;

/* From a number, or from nested lists that form a box. */
int tp_golden_parse(tp_arena *arena, const tp_json *json, tp_golden *golden, tp_error *err);

typedef struct tp_golden_match {
    bool broadcast; /* the shapes are not the same, and the golden value is not a bare number */
    uint64_t count;
    uint64_t mismatches;
    tp_shape worst; /* the coordinates of the mismatch that exceeds its tolerance the most */
    tp_number got;
    double wanted;
    double tolerance;
} tp_golden_match;

/* As numpy.isclose(dataset, golden). Fails if the shapes do not broadcast. */
int tp_golden_compare(tp_arena *arena, const tp_tensor *dataset, const tp_golden *golden,
                      tp_tolerance tolerance, const tp_context *context, tp_golden_match *match,
                      tp_error *err);

#endif
