/* A comparison on the report's page. */
#include "compare/describe.h"
#include "compare/job.h"

int tp_compare_add_row(tp_compare_job *job, const tp_pair *pair, const char *note, tp_tally **tally,
                       tp_error *err)
{
    const tp_difference *result = &pair->result;
    tp_report_row row = {.name = result->a->name,
                         .shape = result->b->shape,
                         .exact_type = result->type_a,
                         .approximate_type = result->type_b,
                         .note = note};
    return tp_report_add_row(job->report, &row, tally, err);
}

static int add_relation(tp_compare_job *job, const tp_pair *pair, tp_error *err)
{
    const tp_difference *result = &pair->result;
    tp_label words = tp_describe_relation(result);
    TP_TRY(tp_report_add_note(job->report, "Shapes and encodings", result->a->name, words.text, err));
    if (!pair->tally || tp_shape_equal(&result->a->shape, &result->b->shape))
        return 0;
    tp_tally *row;
    TP_TRY(tp_compare_add_row(job, pair, words.text, &row, err));
    tp_tally_merge(row, pair->tally);
    return 0;
}

/* The page is for sharing, and a training checkpoint's values may be tokens and paths. */
static const char *whereabouts(const tp_metadata_difference *difference)
{
    if (difference->a && difference->b)
        return "differs";
    return difference->a ? "only in A" : "only in B";
}

int tp_compare_write_report(tp_compare_job *job, tp_error *err)
{
    const tp_comparison *result = &job->result;
    tp_report *report = job->report;
    TP_TRY(tp_report_add_fact(report, result->equal ? "Equal" : "Different", tp_describe_verdict(result).text,
                              err));
    for (size_t i = 0; i < job->pairs.count; i++)
        if (job->pairs.items[i]->result.relation != TP_RELATION_SAME_SHAPE)
            TP_TRY(add_relation(job, job->pairs.items[i], err));
    for (size_t i = 0; i < job->pairs.count; i++)
        if (tp_difference_is_unread(&job->pairs.items[i]->result))
            TP_TRY(tp_report_add_unread(report, job->pairs.items[i]->result.a->name, err));
    for (size_t i = 0; i < result->renamed_count; i++)
        TP_TRY(tp_report_add_note(report, "Renamed", result->renamed[i]->a->name, result->renamed[i]->b->name,
                                  err));
    for (size_t i = 0; i < result->only_in_a_count; i++)
        TP_TRY(tp_report_add_note(report, "Only in A", result->only_in_a[i], NULL, err));
    for (size_t i = 0; i < result->only_in_b_count; i++)
        TP_TRY(tp_report_add_note(report, "Only in B", result->only_in_b[i], NULL, err));
    for (size_t i = 0; i < result->metadata_count; i++)
        TP_TRY(tp_report_add_note(report, "Metadata", result->metadata[i].key,
                                  whereabouts(&result->metadata[i]), err));
    return tp_report_write(report, err);
}
