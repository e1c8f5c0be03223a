/* One comparison, as its steps share it: open, measure, explain, report. */
#ifndef TP_COMPARE_JOB_H
#define TP_COMPARE_JOB_H

#include "report/report.h"
#include "tensor/model.h"
#include "tensorpress/compare.h"

typedef struct tp_pair {
    tp_difference result;
    size_t position;           /* among the pairs, to keep ties in A's order */
    const tp_tensor *sides[2]; /* what is measured: equally many values, in the same order; or NULL */
    tp_tally *tally;
} tp_pair;

typedef TP_VECTOR(tp_pair *) tp_pairs;
typedef TP_VECTOR(const tp_tensor *) tp_tensor_list;

typedef struct tp_compare_job {
    tp_comparison result; /* first, so that the caller's pointer is the job's */
    tp_arena arena;
    const tp_compare_options *options;
    const tp_context *context;
    tp_model *stored[2];
    tp_model *models[2]; /* with real values, under names that can be paired */
    tp_pairs pairs;
    tp_pairs renamed;
    tp_tensor_list unpaired[2];
    tp_report *report; /* may be NULL */
} tp_compare_job;

/* Fills `stored` and `models`. */
int tp_compare_open(tp_compare_job *job, const char *a, const char *b, tp_error *err);

typedef struct tp_tensor_match {
    const tp_tensor *a, *b;
} tp_tensor_match;

typedef TP_VECTOR(tp_tensor_match) tp_tensor_matches;

/* Adds the tensors of `models` that the same operators read, if both are such graphs. */
int tp_compare_match_graphs(tp_compare_job *job, tp_tensor_matches *matches, tp_error *err);

/* A pair that is not measured yet, and has no `sides`. */
int tp_pair_new(tp_compare_job *job, const tp_tensor *a, const tp_tensor *b, tp_pair **pair, tp_error *err);

/* Has the pair measure `a`, which is its first tensor or a rearrangement of it, against its second. */
int tp_pair_set_sides(tp_compare_job *job, tp_pair *pair, const tp_tensor *a, tp_error *err);

/* Reads the pairs that have sides, and fills their results. `equal` then speaks of the values alone. */
int tp_pairs_measure(tp_compare_job *job, const tp_pairs *pairs, tp_error *err);

/* Finds the measured pairs that are only rearranged, and the unpaired tensors that are only renamed. */
int tp_compare_explain_layouts(tp_compare_job *job, tp_error *err);
int tp_compare_explain_names(tp_compare_job *job, tp_error *err);

/* Adds a pair to the page. With `tally`, that is what fills its row. */
int tp_compare_add_row(tp_compare_job *job, const tp_pair *pair, const char *note, tp_tally **tally,
                       tp_error *err);

/* Adds what the rows do not tell, and writes the page. */
int tp_compare_write_report(tp_compare_job *job, tp_error *err);

#endif
