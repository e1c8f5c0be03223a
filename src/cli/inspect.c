#include <math.h>

#include "api/inspect.h"
#include "base/checked.h"
#include "cli/print.h"
#include "tensor/model.h"

enum {
    PREVIEW_ELEMENTS = 4,
    PREVIEW_BYTES = 100
};

/* Adds the writer's text as a cell, cut to a line's length, and frees it. */
static void add_preview(cli_table *table, tp_json_writer *json)
{
    char preview[PREVIEW_BYTES];
    table->failed |= json->text.failed;
    tp_escape_for_terminal((tp_string){json->text.data, json->text.size}, preview, sizeof preview);
    cli_cell(table, "%s", preview);
    tp_buffer_free(&json->text);
}

static int print_metadata(const tp_inspect_call *job, tp_error *err)
{
    cli_table table = {.arena = job->call.arena, .alignment = "ll", .indent = "  "};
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

static int print_tensors(const tp_inspect_call *job, tp_error *err)
{
    cli_table table = {.arena = job->call.arena, .alignment = job->statistics ? "lllrrrrrrrr" : "lllr"};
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

static int print(cli_line *line, tp_error *err)
{
    const tp_inspect_call *job = (tp_inspect_call *)line->call;
    size_t count = tp_model_tensor_count(job->model);
    uint64_t values = tp_model_value_count(job->model), bytes = tp_model_bytes(job->model);
    cli_print("%s: %s, %zu tensor%s, %s values, %s, %.2f bits per value", job->location,
              tp_model_format(job->model), count, tp_plural(count), cli_count_text(values).text,
              tp_size_text(bytes).text, values ? 8.0 * (double)bytes / (double)values : 0.0);
    for (size_t i = 0; i < tp_json_count(job->details); i++)
        TP_TRY(print_detail(job->call.arena, tp_json_key(job->details, i).data, tp_json_at(job->details, i),
                            err));
    TP_TRY(print_metadata(job, err));
    return count ? print_tensors(job, err) : 0;
}

const cli_command cli_command_inspect = {
    .name = "inspect",
    .job = &tp_job_inspect,
    .summary = "list a model's tensors and metadata",
    .usage = "MODEL [--json] [--stats]",
    .operands = "one MODEL",
    .examples = "tensorpress inspect model.gguf --stats\n"
                "tensorpress inspect hf:openai-community/gpt2 --json",
    .print = print,
};
