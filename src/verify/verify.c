/* The rules are those of compare_tensors.py in Samsung ONE. docs/verify.md says where we are stricter. */
#include "tensorpress/verify.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/path.h"
#include "format/hdf5/hdf5.h"
#include "verify/golden.h"
#include "verify/junit.h"

#define GOLDEN_SUFFIX ".json"

static const char *const mode_names[] = {"fake_quantization", "record_minmax", "quantization",
                                         "weights_only_quantization"};

/* A key of a golden file, and the dataset of the same name. */
typedef struct rule {
    const char *key;
    const char *subject; /* of the message */
    const char *verb;
    tp_tolerance tolerance;
    bool required;
    bool only_if_strict;
} rule;

enum {
    MOST_RULES = 4,
    INT64_TOLERANCE = 5
};

static const rule rules[][MOST_RULES] = {
    [TP_VERIFY_FAKE_QUANTIZATION] = {{"weights", "Fake-quantized weights", "do", {1e-5, 1e-5}, true, false}},
    [TP_VERIFY_RECORD_MINMAX] = {{"min", "Recorded min", "does", {1e-5, 1e-5}, true, false},
                                 {"max", "Recorded max", "does", {1e-5, 1e-5}, true, false}},
    [TP_VERIFY_QUANTIZATION] = {{"weights", "Quantized weights", "do", {0, 1}, false, false},
                                {"scale", "Quantized scale", "do", {1e-5, 1e-5}, false, false},
                                {"zero_point", "Quantized zero_point", "do", {0, 1}, false, false},
                                {"quantized_dimension", "Quantized dimension", "does", {0, 0}, false, true}},
};

typedef struct verification {
    tp_arena *arena;
    const tp_verify_options *options;
    const tp_context *context;
    const char *folder;
    tp_model *dump;
    const tp_hdf5_index *index;
    tp_map members; /* of the dump's root */
    TP_VECTOR(tp_junit_case) cases;
    tp_verify_summary *summary;
} verification;

/* One golden file at work. */
typedef struct check {
    verification *job;
    tp_arena arena;
    const char *name;
    const char *path;
    const tp_json *json;
} check;

static int begin_case(verification *job, const char *name, tp_error *err)
{
    return TP_PUSH(job->arena, &job->cases, err, (tp_junit_case){.name = name});
}

/* Records the message that is in `err`. A doubtful finding fails only in strict mode. */
static int record(verification *job, tp_verify_event event, bool doubtful, tp_error *err)
{
    if (err->status == TP_ERR_MEMORY || err->status == TP_ERR_CANCELLED)
        return err->status;
    const char *text = tp_arena_strdup(job->arena, err->message);
    if (!text)
        return tp_fail_memory(err);
    tp_junit_case *current = &job->cases.items[job->cases.count - 1];
    if (doubtful && !job->options->strict) {
        job->summary->warnings++;
        tp_warn(job->context, "%s", text);
        return TP_PUSH(job->arena, &current->warnings, err, text);
    }
    job->summary->failures++;
    if (job->options->report)
        job->options->report(job->options->user, event, text);
    return TP_PUSH(job->arena, &current->failures, err, text);
}

#define record_problem(job, doubtful, err, ...) \
    (tp_error_set(err, TP_ERR_INPUT, __VA_ARGS__), record(job, TP_VERIFY_PROBLEM, doubtful, err))

static bool holds_integers(const rule *r)
{
    return strcmp(r->key, "weights") == 0 && r->tolerance.relative == 0;
}

static tp_tolerance tolerance_for(const verification *job, const rule *r, const tp_tensor *dataset)
{
    tp_tolerance tolerance = r->tolerance;
    if (holds_integers(r) && dataset->type == TP_TYPE_I64 &&
        !tp_map_find(&job->index->big_endian, tp_string_of(dataset->name), NULL))
        tolerance.absolute = INT64_TOLERANCE;
    if (job->options->relative && tolerance.relative > 0)
        tolerance.absolute = 0;
    return tolerance;
}

static int judge(check *c, const rule *r, const tp_tensor *dataset, const tp_golden *golden,
                 const tp_golden_match *match, tp_error *err)
{
    verification *job = c->job;
    job->summary->values += match->count;
    if (match->mismatches) {
        tp_error_set(
            err, TP_ERR_INPUT,
            "%s of %s (%s) %s not match with expected value (%s). %" PRIu64 " of %" PRIu64
            " value%s outside the tolerance; shown is the worst, at index %s, where the tolerance is %.6g.",
            r->subject, c->name, tp_number_text(dataset->type, match->got).text, r->verb,
            tp_double_text(match->wanted).text, match->mismatches, match->count, tp_plural(match->count),
            tp_shape_text(&match->worst).text, match->tolerance);
        return record(job, TP_VERIFY_MISMATCH, false, err);
    }
    if (match->broadcast)
        return record_problem(
            job, true, err, "%s: the shape %s of '%s' matches the dump's %s only by broadcasting", c->path,
            tp_shape_text(&golden->shape).text, r->key, tp_shape_text(&dataset->shape).text);
    /* With weights only, a tensor that has no scale is meant to stay float. */
    bool is_quantized = job->options->mode == TP_VERIFY_QUANTIZATION || tp_json_get(c->json, "scale");
    if (job->options->strict && holds_integers(r) && is_quantized && !tp_type_is_integer(dataset->type))
        return record_problem(job, true, err, "%s: the quantized weights of %s are %s, not integers",
                              job->dump->path, c->name, tp_type_name(dataset->type));
    return 0;
}

static int apply_rule(check *c, const rule *r, const tp_json *json, tp_error *err)
{
    verification *job = c->job;
    if (!json)
        return record_problem(job, false, err, "%s: the key '%s' is missing", c->path, r->key);
    const char *name = tp_arena_printf(&c->arena, "%s/%s", c->name, r->key);
    if (!name)
        return tp_fail_memory(err);
    const tp_tensor *dataset = tp_model_find(job->dump, name);
    if (!dataset)
        return record_problem(job, false, err, "%s: the dataset '%s' is missing, but %s expects it",
                              job->dump->path, name, c->path);
    tp_golden golden;
    tp_golden_match match;
    int status = tp_golden_parse(&c->arena, json, &golden, err);
    if (tp_error_at(err, status, "%s: '%s'", c->path, r->key) < 0 ||
        tp_golden_compare(&c->arena, dataset, &golden, tolerance_for(job, r, dataset), job->context, &match,
                          err) < 0)
        return record(job, TP_VERIFY_PROBLEM, false, err);
    return judge(c, r, dataset, &golden, &match, err);
}

/* Required keys go in the order of the rules, and the others in the file's. The last of a repeated key
 * counts. */
static int apply_rules(check *c, const rule *set, tp_error *err)
{
    const tp_json *values[MOST_RULES] = {0};
    size_t order[MOST_RULES], count = 0;
    for (size_t r = 0; r < MOST_RULES && set[r].required; r++)
        order[count++] = r;
    for (size_t i = 0; i < tp_json_count(c->json); i++)
        for (size_t r = 0; r < MOST_RULES && set[r].key; r++) {
            if (!tp_string_is(tp_json_key(c->json, i), set[r].key) ||
                (set[r].only_if_strict && !c->job->options->strict))
                continue;
            if (!values[r] && !set[r].required)
                order[count++] = r;
            values[r] = tp_json_at(c->json, i);
        }
    if (count == 0)
        return record_problem(
            c->job, true, err,
            "%s: has none of the keys 'weights', 'scale' and 'zero_point', and so checks nothing", c->path);
    for (size_t i = 0; i < count; i++)
        TP_TRY(apply_rule(c, &set[order[i]], values[order[i]], err));
    return 0;
}

static int check_file(check *c, tp_error *err)
{
    verification *job = c->job;
    bool weights_only = job->options->mode == TP_VERIFY_WEIGHTS_ONLY_QUANTIZATION;
    TP_TRY(begin_case(job, c->name, err));
    job->summary->tensors++;
    if (job->options->report)
        job->options->report(job->options->user, TP_VERIFY_TENSOR, c->name);
    if (tp_json_load(&c->arena, c->path, &c->json, err) < 0)
        return record(job, TP_VERIFY_PROBLEM, false, err);
    if (!tp_json_is(c->json, TP_JSON_OBJECT))
        return record_problem(job, false, err, "%s: expected a JSON object, not %s", c->path,
                              tp_json_kind_name(c->json));
    return apply_rules(c, rules[weights_only ? TP_VERIFY_QUANTIZATION : job->options->mode], err);
}

static int check_member(verification *job, tp_outputs *outputs, const char *name, tp_error *err)
{
    const char *file = tp_arena_printf(job->arena, "%s" GOLDEN_SUFFIX, name);
    check c = {.job = job, .name = name, .path = file ? tp_path_join(job->arena, job->folder, file) : NULL};
    if (!c.path)
        return tp_fail_memory(err);
    if (!tp_path_exists(c.path) || tp_path_is_folder(c.path))
        return 0;
    TP_TRY(tp_outputs_protect(outputs, c.path, err));
    int status = check_file(&c, err);
    tp_arena_free(&c.arena);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int list_members(verification *job, tp_names *members, tp_error *err)
{
    const tp_names *groups = &job->index->groups;
    for (size_t i = 0; i < groups->count + job->dump->tensors.count; i++) {
        const char *name =
            i < groups->count ? groups->items[i] : job->dump->tensors.items[i - groups->count]->name;
        if (strchr(name, '/'))
            continue;
        TP_TRY(TP_PUSH(job->arena, members, err, name));
        TP_TRY(tp_map_put(job->arena, &job->members, tp_string_of(name), 0, err));
    }
    if (members->count)
        qsort((void *)members->items, members->count, sizeof(const char *), compare_names);
    return 0;
}

static int report_strays(verification *job, const tp_names *files, tp_error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        const char *file = files->items[i];
        if (!tp_ends_with(file, GOLDEN_SUFFIX))
            continue;
        const char *name = tp_arena_copy(job->arena, file, strlen(file) - strlen(GOLDEN_SUFFIX));
        const char *path = tp_path_join(job->arena, job->folder, file);
        if (!name || !path)
            return tp_fail_memory(err);
        if (tp_map_find(&job->members, tp_string_of(name), NULL) || tp_path_is_folder(path))
            continue;
        TP_TRY(begin_case(job, name, err));
        TP_TRY(record_problem(job, true, err, "%s: names no tensor of %s", path, job->dump->path));
    }
    return 0;
}

static int check_dump(verification *job, const char *dump, tp_outputs *outputs, tp_error *err)
{
    tp_names members = {0}, files = {0};
    TP_TRY(tp_outputs_protect(outputs, dump, err));
    TP_TRY(tp_hdf5_load(job->arena, dump, job->context, &job->dump, &job->index, err));
    TP_TRY(tp_path_list(job->arena, job->folder, &files, err));
    TP_TRY(list_members(job, &members, err));
    for (size_t i = 0; i < members.count; i++)
        TP_TRY(check_member(job, outputs, members.items[i], err));
    TP_TRY(report_strays(job, &files, err));
    if (job->summary->values || job->summary->failures)
        return 0;
    TP_TRY(begin_case(job, "(all)", err));
    return record_problem(
        job, false, err,
        "nothing was compared: %s has no values for any tensor of %s; check --expect_dir and --mode",
        job->folder, dump);
}

static int write_junit(verification *job, tp_outputs *outputs, tp_error *err)
{
    tp_output *output;
    TP_TRY(tp_outputs_add(outputs, job->options->junit, 0, &output, err));
    TP_TRY(tp_junit_write(output, mode_names[job->options->mode], job->cases.items, job->cases.count, err));
    return tp_outputs_commit(outputs, err);
}

/* CI would otherwise go on showing the results of an earlier run. */
static int write_junit_of_error(verification *job, tp_outputs *outputs, const char *message, tp_error *err)
{
    TP_TRY(begin_case(job, "(all)", err));
    TP_TRY(TP_PUSH(job->arena, &job->cases.items[job->cases.count - 1].failures, err, message));
    return write_junit(job, outputs, err);
}

static int run(verification *job, const char *dump, tp_error *err)
{
    if (job->options->mode > TP_VERIFY_WEIGHTS_ONLY_QUANTIZATION)
        return tp_fail(err, TP_ERR_ARGUMENT, "unknown mode %d", (int)job->options->mode);
    tp_outputs *outputs;
    TP_TRY(tp_outputs_new(job->arena, job->context, &outputs, err));
    int status = check_dump(job, dump, outputs, err);
    if (!job->options->junit || status == TP_ERR_CANCELLED)
        return status;
    if (status == 0)
        return write_junit(job, outputs, err);
    tp_error second;
    (void)write_junit_of_error(job, outputs, err->message, &second);
    return status;
}

int tp_verify(const char *dump, const char *golden_folder, const tp_verify_options *options,
              const tp_context *context, tp_verify_summary *summary, tp_error *err)
{
    static const tp_verify_options defaults = {0};
    tp_arena arena = {0};
    *summary = (tp_verify_summary){0};
    verification job = {.arena = &arena,
                        .options = options ? options : &defaults,
                        .context = context,
                        .folder = golden_folder,
                        .summary = summary};
    int status = run(&job, dump, err);
    tp_arena_free(&arena);
    return status;
}
