#include <math.h>

#include "base/checked.h"
#include "cli/print.h"
#include "cli/scale.h"
#include "tensor/metadata.h"
#include "tensor/tensor.h"
#include "tensorpress/statistics.h"

enum {
    PREVIEW_ELEMENTS = 4,
    PREVIEW_BYTES = 100
};

typedef struct inspection {
    tp_arena *arena;
    tp_model *model;
    const tp_json *details;
    tp_statistics *statistics; /* for each tensor; NULL without --stats */
} inspection;

static void put_statistics(tp_json_writer *json, const tp_statistics *statistics)
{
    tp_json_put_double(tp_json_put_key(json, "min"), statistics->min);
    tp_json_put_double(tp_json_put_key(json, "max"), statistics->max);
    tp_json_put_double(tp_json_put_key(json, "mean"), statistics->mean);
    tp_json_put_double(tp_json_put_key(json, "std"), statistics->deviation);
    tp_json_put_u64(tp_json_put_key(json, "zeros"), statistics->zeros);
    tp_json_put_u64(tp_json_put_key(json, "nan"), statistics->nans);
    tp_json_put_u64(tp_json_put_key(json, "inf"), statistics->infinities);
}

static void put_tensor(tp_json_writer *json, const tp_tensor *tensor, const tp_statistics *statistics)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), tp_tensor_name(tensor));
    tp_json_put_text(tp_json_put_key(json, "type"), tp_type_name(tp_tensor_type(tensor)));
    tp_json_put_u64_array(tp_json_put_key(json, "shape"), tp_tensor_shape(tensor), tp_tensor_rank(tensor));
    tp_json_put_u64(tp_json_put_key(json, "bytes"), tp_tensor_bytes(tensor));
    if (statistics && statistics->measured)
        put_statistics(json, statistics);
    tp_json_end_object(json);
}

static int print_as_json(const inspection *job, tp_error *err)
{
    const tp_model *model = job->model;
    tp_json_writer json = {.indented_levels = 2};
    tp_json_begin_object(&json);
    tp_json_put_text(tp_json_put_key(&json, "format"), tp_model_format(model));
    for (size_t i = 0; i < tp_json_count(job->details); i++)
        tp_json_put_value(tp_json_put_string_key(&json, tp_json_key(job->details, i)),
                          tp_json_at(job->details, i));
    tp_json_begin_object(tp_json_put_key(&json, "metadata"));
    for (size_t i = 0; i < tp_model_metadata_count(model); i++)
        tp_json_put_metadata_value(tp_json_put_key(&json, tp_model_metadata_key(model, i)),
                                   tp_model_metadata_value(model, i));
    tp_json_end_object(&json);
    tp_json_begin_array(tp_json_put_key(&json, "tensors"));
    for (size_t i = 0; i < tp_model_tensor_count(model); i++)
        put_tensor(&json, tp_model_tensor(model, i), job->statistics ? &job->statistics[i] : NULL);
    tp_json_end_array(&json);
    tp_json_end_object(&json);
    return cli_print_json(&json, err);
}

/* Adds the writer's text as a cell, cut to a line's length, and frees it. */
static void add_preview(cli_table *table, tp_json_writer *json)
{
    char preview[PREVIEW_BYTES];
    table->failed |= json->text.failed;
    tp_escape_for_terminal((tp_string){json->text.data, json->text.size}, preview, sizeof preview);
    cli_cell(table, "%s", preview);
    tp_buffer_free(&json->text);
}

static int print_metadata(const inspection *job, tp_error *err)
{
    cli_table table = {.arena = job->arena, .alignment = "ll", .indent = "  "};
    for (size_t i = 0; i < tp_model_metadata_count(job->model); i++) {
        const tp_value *value = tp_model_metadata_value(job->model, i);
        tp_json_writer json = {0};
        if (value->is_array)
            tp_buffer_printf(&json.text, "%zu item%s: ", value->count, tp_plural(value->count));
        for (size_t at = 0; at < tp_min(value->count, PREVIEW_ELEMENTS); at++)
            tp_json_put_metadata_element(&json, value, at);
        tp_buffer_add_text(&json.text, value->count > PREVIEW_ELEMENTS ? ",..." : "");
        cli_cell(&table, "%s", tp_model_metadata_key(job->model, i));
        add_preview(&table, &json);
    }
    if (table.cells.count) {
        cli_print_blank_line();
        cli_print("metadata");
    }
    return cli_print_table(&table, err);
}

static void add_detail(cli_table *table, const tp_json *value)
{
    tp_json_writer json = {0};
    if (tp_json_text(value))
        tp_buffer_add_text(&json.text, tp_json_text(value));
    else if (value)
        tp_json_put_value(&json, value);
    add_preview(table, &json);
}

/* A list of objects becomes a table with the first one's keys as its columns. */
static int print_detail(tp_arena *arena, const char *title, const tp_json *detail, tp_error *err)
{
    static const char all_left[] = "llllllllllll";
    const tp_json *first = tp_json_at(detail, 0);
    bool has_keys = tp_json_is(detail, TP_JSON_OBJECT),
         has_columns = !has_keys && tp_json_is(first, TP_JSON_OBJECT);
    size_t columns = has_columns ? tp_min(tp_json_count(first), sizeof all_left - 1) : 1U + has_keys;
    cli_table table = {.arena = arena, .alignment = all_left + sizeof all_left - 1 - columns, .indent = "  "};
    for (size_t column = 0; has_columns && column < columns; column++)
        cli_cell(&table, "%s", tp_json_key(first, column).data);
    for (size_t row = 0; row < tp_json_count(detail); row++) {
        if (has_keys)
            cli_cell(&table, "%s", tp_json_key(detail, row).data);
        if (!has_columns)
            add_detail(&table, tp_json_at(detail, row));
        for (size_t column = 0; has_columns && column < columns; column++)
            add_detail(&table, tp_json_get(tp_json_at(detail, row), tp_json_key(first, column).data));
    }
    if (!has_keys && !tp_json_is(detail, TP_JSON_ARRAY))
        add_detail(&table, detail);
    if (table.cells.count) {
        cli_print_blank_line();
        cli_print("%s", title);
    }
    return cli_print_table(&table, err);
}

static void add_statistics(cli_table *table, const tp_statistics *statistics)
{
    const double figures[] = {statistics->min, statistics->max, statistics->mean, statistics->deviation};
    const uint64_t counts[] = {statistics->zeros, statistics->nans, statistics->infinities};
    for (size_t i = 0; i < TP_COUNT_OF(figures); i++) {
        if (isnan(figures[i]))
            cli_cell(table, "-");
        else
            cli_cell(table, "%.5g", figures[i]);
    }
    for (size_t i = 0; i < TP_COUNT_OF(counts); i++)
        cli_cell(table, "%s", statistics->measured ? cli_count_text(counts[i]).text : "-");
}

static int print_tensors(const inspection *job, tp_error *err)
{
    cli_table table = {.arena = job->arena, .alignment = job->statistics ? "lllrrrrrrrr" : "lllr"};
    static const char *const headings[] = {"tensor", "type", "shape", "size", "min", "max",
                                           "mean",   "std",  "zeros", "NaN",  "inf"};
    for (size_t i = 0; i < strlen(table.alignment); i++)
        cli_cell(&table, "%s", headings[i]);
    for (size_t i = 0; i < tp_model_tensor_count(job->model); i++) {
        const tp_tensor *tensor = tp_model_tensor(job->model, i);
        cli_cell(&table, "%s", tensor->name);
        cli_cell(&table, "%s", tp_type_name(tensor->type));
        cli_cell(&table, "%s", tp_shape_text(&tensor->shape).text);
        cli_cell(&table, "%s", tp_size_text(tensor->bytes).text);
        if (job->statistics)
            add_statistics(&table, &job->statistics[i]);
    }
    cli_print_blank_line();
    return cli_print_table(&table, err);
}

static int print_as_text(const inspection *job, const char *location, tp_error *err)
{
    size_t count = tp_model_tensor_count(job->model);
    uint64_t values = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        values += tp_tensor_value_count(tp_model_tensor(job->model, i));
        bytes += tp_tensor_bytes(tp_model_tensor(job->model, i));
    }
    cli_print("%s: %s, %zu tensor%s, %s values, %s, %.2f bits per value", location,
              tp_model_format(job->model), count, tp_plural(count), cli_count_text(values).text,
              tp_size_text(bytes).text, values ? 8.0 * (double)bytes / (double)values : 0.0);
    for (size_t i = 0; i < tp_json_count(job->details); i++)
        TP_TRY(print_detail(job->arena, tp_json_key(job->details, i).data, tp_json_at(job->details, i), err));
    TP_TRY(print_metadata(job, err));
    return count ? print_tensors(job, err) : 0;
}

static int inspect(const cli_call *call, inspection *job, tp_error *err)
{
    const char *details;
    TP_TRY(tp_model_details(job->model, &details, err));
    char *text = tp_arena_strdup(job->arena, details);
    TP_TRY(text ? tp_json_parse(job->arena, text, strlen(text), &job->details, err) : tp_fail_memory(err));
    if (cli_flag(call, "stats")) {
        job->statistics = TP_NEW_ARRAY(job->arena, tp_statistics, tp_model_tensor_count(job->model));
        TP_TRY(job->statistics ? tp_model_statistics(job->model, &call->context, job->statistics, err)
                               : tp_fail_memory(err));
    }
    return cli_flag(call, "json") ? print_as_json(job, err)
                                  : print_as_text(job, call->operands.items[0], err);
}

static int run(cli_call *call, tp_error *err)
{
    TP_TRY(cli_expect_operands(call, 1, 1, "one MODEL", err));
    inspection job = {.arena = call->arena};
    tp_open_options options = {.key = cli_value(call, "key"), .index_only = !cli_flag(call, "stats")};
    TP_TRY(cli_read_scale_options(call, err));
    TP_TRY(tp_model_open(&job.model, call->operands.items[0], &options, &call->context, err));
    int status = inspect(call, &job, err);
    tp_model_free(job.model);
    return status;
}

static const cli_option options[] = {
    {"json", 0, NULL, "print JSON, with the metadata in full"},
    {"stats", 0, NULL, "read every tensor for its range, mean, deviation, zeros, NaN and infinities"},
    CLI_STREAM_OPTION,
    {"key", 0, "KEY", "where the weights are in a training checkpoint"},
    {0},
};

const cli_command cli_command_inspect = {
    .name = "inspect",
    .summary = "list a model's tensors and metadata",
    .usage = "MODEL [--json] [--stats]",
    .examples = "tensorpress inspect model.gguf --stats\n"
                "tensorpress inspect hf:openai-community/gpt2 --json",
    .options = options,
    .run = run,
};
