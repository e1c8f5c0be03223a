/* Comparing two models, tensor by tensor. A is the reference: relative figures are relative to it. */
#ifndef TENSORPRESS_COMPARE_H
#define TENSORPRESS_COMPARE_H

#include "tensorpress/model.h"

/* By default every value must be exactly equal. Given both kinds of limit, both must hold. */
typedef struct tp_compare_options {
    const tp_open_options *open; /* may be NULL */

    double rtol; /* every |a - b| <= atol + rtol * |a| */
    double atol;
    bool has_min_snr;
    double min_snr; /* of every tensor, in decibels */

    bool strict; /* types and metadata must be the same too */
    bool raw;    /* take tensors as they are stored: no scales applied, no Hugging Face names mapped */

    const char *recipe;          /* maps A to the layout of B; a file, or the name of a built-in one */
    const char *const *settings; /* "NAME=VALUE" for its variables */
    size_t setting_count;
    bool reverse;

    const char *html; /* where to write the report; may be NULL */
} tp_compare_options;

typedef enum tp_relation {
    TP_RELATION_SAME_SHAPE,
    TP_RELATION_TRANSPOSED,  /* B holds the values of A with the axes in another order */
    TP_RELATION_RESHAPED,    /* B holds the values of A in the same order */
    TP_RELATION_OTHER_SHAPE, /* no figures */
    TP_RELATION_ENCODED,     /* a type that cannot be decoded: figures only if the bytes are the same */
    TP_RELATION_NOT_NUMBERS, /* text: equal only if one format stores it alike on both sides */
} tp_relation;

/* Two tensors and how they differ. If the shapes differ, the figures are of the values once aligned. A figure
 * that does not exist is NaN. */
typedef struct tp_difference {
    const tp_tensor *a;
    const tp_tensor *b;
    tp_type type_a; /* as stored, where the tensors above may have had scales applied */
    tp_type type_b;
    tp_relation relation;
    bool equal; /* by the options */

    double max_abs;
    double max_rel; /* where A is not 0 */
    double rmse;
    double snr_db; /* infinite if no value differs */
    double cosine;
    uint64_t changed; /* values that differ at all; NaN equals NaN */
    uint64_t outside; /* those beyond rtol and atol */
    uint64_t nans[2]; /* in A, in B */
    uint64_t infinities[2];

    uint64_t worst_index;        /* the first place of max_abs, in the row-major order of B */
    const char *worst_values[2]; /* there, in full; NULL unless values differ and the tensors are not equal */
} tp_difference;

typedef struct tp_metadata_difference {
    const char *key;
    const tp_value *a; /* NULL where the key is absent */
    const tp_value *b;
} tp_metadata_difference;

typedef struct tp_comparison {
    bool equal;
    double snr_db; /* of the tensors that changed, together; infinite if there are none */

    const tp_difference *const *tensors; /* those of one name, worst first */
    size_t tensor_count;
    const char *const *only_in_a;
    size_t only_in_a_count;
    const char *const *only_in_b;
    size_t only_in_b_count;
    const tp_difference *const *renamed; /* pairs from the two lists above that hold the same values */
    size_t renamed_count;
    const tp_metadata_difference *metadata;
    size_t metadata_count;
} tp_comparison;

/* `a` and `b` are locations, as for tp_model_open(). Models that differ are a result, not an error. */
TP_API int tp_compare(const char *a, const char *b, const tp_compare_options *options,
                      const tp_context *context, tp_comparison **comparison, tp_error *err);
TP_API void tp_comparison_free(tp_comparison *comparison);

#endif
