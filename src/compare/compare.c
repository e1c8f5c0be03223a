#include "compare/describe.h"
#include "compare/job.h"

#include <math.h>
#include <stdlib.h>

#include "format/format.h"

static int add_pair(tp_compare_job *job, const tp_tensor *a, const tp_tensor *b, tp_error *err)
{
    tp_pair *pair;
    TP_TRY(tp_pair_new(job, a, b, &pair, err));
    pair->position = job->pairs.count;
    if (tp_shape_equal(&a->shape, &b->shape))
        TP_TRY(tp_pair_set_sides(job, pair, a, err));
    else
        pair->result.relation = TP_RELATION_OTHER_SHAPE;
    if (job->report && pair->result.relation == TP_RELATION_SAME_SHAPE)
        TP_TRY(tp_compare_add_row(job, pair, NULL, &pair->tally, err));
    return TP_PUSH(&job->arena, &job->pairs, err, pair);
}

/* `taken` gets the names of each side's tensors that are paired so. */
static int pair_by_reader(tp_compare_job *job, tp_map taken[2], tp_error *err)
{
    tp_tensor_matches matches = {0};
    TP_TRY(tp_compare_match_graphs(job, &matches, err));
    for (const tp_tensor_match *match = matches.items; match != TP_END(&matches); match++) {
        TP_TRY(add_pair(job, match->a, match->b, err));
        TP_TRY(tp_map_put(&job->arena, &taken[0], tp_string_of(match->a->name), 0, err));
        TP_TRY(tp_map_put(&job->arena, &taken[1], tp_string_of(match->b->name), 0, err));
    }
    return 0;
}

static int pair_tensors(tp_compare_job *job, tp_error *err)
{
    tp_map taken[2] = {{0}};
    TP_TRY(pair_by_reader(job, taken, err));
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < job->models[side]->tensors.count; i++) {
            const tp_tensor *tensor = job->models[side]->tensors.items[i];
            const tp_tensor *twin = tp_model_find(job->models[1 - side], tensor->name);
            if (tp_map_find(&taken[side], tp_string_of(tensor->name), NULL))
                continue;
            if (!twin || tp_map_find(&taken[1 - side], tp_string_of(tensor->name), NULL))
                TP_TRY(TP_PUSH(&job->arena, &job->unpaired[side], err, tensor));
            else if (side == 0)
                TP_TRY(add_pair(job, tensor, twin, err));
        }
    return 0;
}

/* A model that was mapped to GGUF has GGUF's keys; one that only had scales applied keeps those of its file.
 */
static const tp_metadata *metadata_of(const tp_compare_job *job, size_t side)
{
    return job->models[side]->metadata.items.count ? &job->models[side]->metadata
                                                   : &job->stored[side]->metadata;
}

static int compare_metadata(tp_compare_job *job, tp_error *err)
{
    TP_VECTOR(tp_metadata_difference) differences = {0};
    const tp_metadata *a = metadata_of(job, 0), *b = metadata_of(job, 1);
    for (size_t i = 0; i < a->items.count; i++) {
        const tp_metadata_item *item = &a->items.items[i];
        tp_metadata_difference found = {item->key, &item->value, tp_metadata_find(b, item->key)};
        if (!tp_value_equal(found.a, found.b))
            TP_TRY(TP_PUSH(&job->arena, &differences, err, found));
    }
    for (size_t i = 0; i < b->items.count; i++) {
        const tp_metadata_item *item = &b->items.items[i];
        if (!tp_metadata_find(a, item->key))
            TP_TRY(TP_PUSH(&job->arena, &differences, err,
                           (tp_metadata_difference){item->key, NULL, &item->value}));
    }
    job->result.metadata = differences.items;
    job->result.metadata_count = differences.count;
    return 0;
}

/* What could not be measured, or only after rearranging, is worse than any noise. */
static double quality(const tp_difference *result)
{
    if (result->equal)
        return isnan(result->snr_db) ? INFINITY : result->snr_db;
    return result->relation != TP_RELATION_SAME_SHAPE || isnan(result->snr_db) ? -INFINITY : result->snr_db;
}

static int worst_first(const void *x, const void *y)
{
    const tp_pair *a = *(const tp_pair *const *)x, *b = *(const tp_pair *const *)y;
    if (a->result.equal != b->result.equal)
        return a->result.equal ? 1 : -1;
    if (quality(&a->result) != quality(&b->result))
        return quality(&a->result) < quality(&b->result) ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static const tp_difference *const *list_results(tp_arena *arena, const tp_pairs *pairs)
{
    const tp_difference **results = TP_NEW_ARRAY(arena, const tp_difference *, pairs->count);
    for (size_t i = 0; results && i < pairs->count; i++)
        results[i] = &pairs->items[i]->result;
    return results;
}

static const char *const *list_names(tp_arena *arena, const tp_tensor_list *tensors)
{
    const char **names = TP_NEW_ARRAY(arena, const char *, tensors->count);
    for (size_t i = 0; names && i < tensors->count; i++)
        names[i] = tensors->items[i]->name;
    return names;
}

static int reach_verdict(tp_compare_job *job, tp_error *err)
{
    tp_comparison *result = &job->result;
    tp_tally whole = {0};
    size_t unread = 0;
    result->equal = !job->unpaired[0].count && !job->unpaired[1].count &&
                    !(job->options->strict && result->metadata_count);
    for (size_t i = 0; i < job->pairs.count; i++) {
        tp_pair *pair = job->pairs.items[i];
        pair->result.equal &= !job->options->strict || pair->result.type_a == pair->result.type_b;
        result->equal &= pair->result.equal;
        unread += tp_difference_is_unread(&pair->result);
        /* An untouched step counter would otherwise outweigh every weight. */
        if (pair->tally && pair->result.changed && pair->result.relation != TP_RELATION_ENCODED)
            tp_tally_merge(&whole, pair->tally);
    }
    if (job->pairs.count)
        qsort((void *)job->pairs.items, job->pairs.count, sizeof(tp_pair *), worst_first);
    result->snr_db = unread ? NAN : tp_tally_snr(&whole);
    result->tensors = list_results(&job->arena, &job->pairs);
    result->tensor_count = job->pairs.count;
    result->renamed = list_results(&job->arena, &job->renamed);
    result->renamed_count = job->renamed.count;
    result->only_in_a = list_names(&job->arena, &job->unpaired[0]);
    result->only_in_a_count = job->unpaired[0].count;
    result->only_in_b = list_names(&job->arena, &job->unpaired[1]);
    result->only_in_b_count = job->unpaired[1].count;
    return result->tensors && result->renamed && result->only_in_a && result->only_in_b ? 0
                                                                                        : tp_fail_memory(err);
}

static int check_options(const tp_compare_options *options, tp_error *err)
{
    if (!(options->rtol >= 0) || !(options->atol >= 0))
        return tp_fail(err, TP_ERR_ARGUMENT, "--rtol and --atol cannot be negative");
    if (!options->recipe && (options->reverse || options->setting_count))
        return tp_fail(err, TP_ERR_ARGUMENT, "--set and --reverse need a --recipe");
    return 0;
}

static int run(tp_compare_job *job, const char *a, const char *b, tp_error *err)
{
    TP_TRY(check_options(job->options, err));
    TP_TRY(tp_compare_open(job, a, b, err));
    tp_writer *writer = TP_NEW(&job->arena, tp_writer);
    TP_TRY(writer ? tp_writer_init(writer, &job->arena, job->context, err) : tp_fail_memory(err));
    if (job->options->html) {
        TP_TRY(tp_writer_protect(writer, job->models[0], err));
        TP_TRY(tp_writer_protect(writer, job->models[1], err));
        tp_report_heading heading = {"Comparison", a, b};
        TP_TRY(tp_report_new(&job->arena, writer->outputs, job->options->html, &heading, &job->report, err));
    }
    TP_TRY(pair_tensors(job, err));
    TP_TRY(tp_pairs_measure(job, &job->pairs, err));
    TP_TRY(tp_compare_explain_layouts(job, err));
    TP_TRY(tp_compare_explain_names(job, err));
    TP_TRY(compare_metadata(job, err));
    TP_TRY(reach_verdict(job, err));
    if (!job->report)
        return 0;
    TP_TRY(tp_compare_write_report(job, err));
    return tp_writer_commit(writer, err);
}

int tp_compare(const char *a, const char *b, const tp_compare_options *options, const tp_context *context,
               tp_comparison **comparison, tp_error *err)
{
    static const tp_compare_options defaults = {0};
    *comparison = NULL;
    tp_compare_job *job = tp_calloc(1, sizeof *job);
    if (!job)
        return tp_fail_memory(err);
    job->options = options ? options : &defaults;
    job->context = tp_context_or_default(context);
    int status = run(job, a, b, err);
    if (status < 0)
        tp_comparison_free(&job->result);
    else
        *comparison = &job->result;
    return status;
}

void tp_comparison_free(tp_comparison *comparison)
{
    tp_compare_job *job = (tp_compare_job *)comparison;
    if (job)
        tp_arena_free(&job->arena);
    tp_free(job);
}
