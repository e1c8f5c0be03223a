#include "api/compare.h"

#include "api/convert.h"
#include "api/scale.h"
#include "compare/describe.h"
#include "compare/numbers.h"
#include "tensor/metadata.h"

enum {
    LONGEST_LISTED_ARRAY = 16 /* of metadata; a vocabulary would drown the rest */
};

static void put_shape(tp_json_writer *json, const char *key, const tp_shape *shape)
{
    tp_json_put_u64_array(tp_json_put_key(json, key), shape->dims, shape->rank);
}

static void put_difference(tp_json_writer *json, const tp_difference *d, bool renamed)
{
    static const char *const relations[] = {"same_shape",  "transposed", "reshaped",
                                            "other_shape", "encoded",    "not_numbers"};
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), d->a->name);
    if (renamed)
        tp_json_put_text(tp_json_put_key(json, "name_b"), d->b->name);
    tp_json_put_bool(tp_json_put_key(json, "equal"), d->equal);
    tp_json_put_double(tp_json_put_key(json, "max_abs"), d->max_abs);
    tp_json_put_double(tp_json_put_key(json, "max_rel"), d->max_rel);
    tp_json_put_double(tp_json_put_key(json, "rmse"), d->rmse);
    tp_json_put_double(tp_json_put_key(json, "snr_db"), d->snr_db);
    tp_json_put_double(tp_json_put_key(json, "cosine"), d->cosine);
    tp_json_put_u64(tp_json_put_key(json, "changed"), d->changed);
    tp_json_put_u64(tp_json_put_key(json, "outside"), d->outside);
    tp_shape worst = tp_shape_locate(&d->b->shape, d->worst_index);
    if (d->max_abs > 0)
        put_shape(json, "worst_index", &worst);
    tp_json_put_u64(tp_json_put_key(json, "nan_a"), d->nans[0]);
    tp_json_put_u64(tp_json_put_key(json, "nan_b"), d->nans[1]);
    tp_json_put_u64(tp_json_put_key(json, "inf_a"), d->infinities[0]);
    tp_json_put_u64(tp_json_put_key(json, "inf_b"), d->infinities[1]);
    tp_json_put_text(tp_json_put_key(json, "type_a"), tp_type_name(d->type_a));
    tp_json_put_text(tp_json_put_key(json, "type_b"), tp_type_name(d->type_b));
    put_shape(json, "shape_a", &d->a->shape);
    put_shape(json, "shape_b", &d->b->shape);
    tp_json_put_text(tp_json_put_key(json, "relation"), relations[d->relation]);
    tp_json_end_object(json);
}

static void put_differences(tp_json_writer *json, const tp_difference *const *list, size_t count,
                            bool renamed)
{
    tp_json_begin_array(json);
    for (size_t i = 0; i < count; i++)
        put_difference(json, list[i], renamed);
    tp_json_end_array(json);
}

static void put_metadata(tp_json_writer *json, const tp_metadata_difference *d)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "key"), d->key);
    tp_json_put_text(tp_json_put_key(json, "change"), tp_describe_metadata(d).text);
    if (d->a && d->a->count <= LONGEST_LISTED_ARRAY)
        tp_json_put_metadata_value(tp_json_put_key(json, "a"), d->a);
    if (d->b && d->b->count <= LONGEST_LISTED_ARRAY)
        tp_json_put_metadata_value(tp_json_put_key(json, "b"), d->b);
    tp_json_end_object(json);
}

static void put_result(tp_json_writer *json, const tp_comparison *result)
{
    tp_json_put_bool(tp_json_put_key(json, "equal"), result->equal);
    tp_json_put_double(tp_json_put_key(json, "snr_db"), result->snr_db);
    put_differences(tp_json_put_key(json, "tensors"), result->tensors, result->tensor_count, false);
    tp_json_put_texts(tp_json_put_key(json, "only_in_a"), result->only_in_a, result->only_in_a_count);
    tp_json_put_texts(tp_json_put_key(json, "only_in_b"), result->only_in_b, result->only_in_b_count);
    put_differences(tp_json_put_key(json, "renamed"), result->renamed, result->renamed_count, true);
    tp_json_begin_array(tp_json_put_key(json, "metadata"));
    for (size_t i = 0; i < result->metadata_count; i++)
        put_metadata(json, &result->metadata[i]);
    tp_json_end_array(json);
}

static void release(void *call)
{
    tp_comparison_free(((tp_compare_call *)call)->result);
}

static int run(tp_call *call, tp_error *err)
{
    tp_compare_call *c = (tp_compare_call *)call;
    c->options.open = &c->open;
    TP_TRY(tp_compare(c->a, c->b, &c->options, &call->context, &c->result, err));
    call->exit_status = !c->result->equal;
    if (call->json)
        put_result(call->json, c->result);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_compare_call, member)

static const tp_option options[] = {
    {"a", TP_OPTION_TEXT, FIELD(a), "A", "the reference", .is_operand = true, .is_required = true},
    {"b", TP_OPTION_TEXT, FIELD(b), "B", "the model to hold against it", .is_operand = true,
     .is_required = true},
    {"rtol", TP_OPTION_REAL, FIELD(options.rtol), "X", "allow |a - b| up to atol + rtol * |a|"},
    {"atol", TP_OPTION_REAL, FIELD(options.atol), "X", "see --rtol; both are 0 by default"},
    {"min-snr", TP_OPTION_REAL, FIELD(options.min_snr), "DB",
     "allow any tensor whose signal-to-noise ratio is at least this",
     .given = TP_MEMBER(tp_compare_call, options.has_min_snr)},
    {"strict", TP_OPTION_FLAG, FIELD(options.strict), NULL, "types and metadata must be the same too"},
    {"raw", TP_OPTION_FLAG, FIELD(options.raw), NULL,
     "take tensors as stored: apply no scales, map no names"},
    TP_RECIPE_OPTIONS(tp_compare_call, "map A to the names and layout of B"),
    TP_KEY_OPTION(tp_compare_call),
    TP_STREAM_OPTION(NULL),
    {"html", TP_OPTION_TEXT, FIELD(options.html), "FILE", "also write a self-contained report"},
    {0},
};

const tp_job tp_job_compare = {"compare",  sizeof(tp_compare_call), options, .writes = true,
                               .run = run, .release = release};
