#include "tensorpress/compare.h"

#include <math.h>

#include "base/checked.h"
#include "cli/print.h"
#include "cli/scale.h"
#include "compare/describe.h"
#include "compare/numbers.h"
#include "tensor/metadata.h"

enum {
    DEFAULT_ROWS = 20,
    LONGEST_LISTED_ARRAY = 16 /* of metadata in JSON; a vocabulary would drown the rest */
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

static void put_names(tp_json_writer *json, const char *const *names, size_t count)
{
    tp_json_begin_array(json);
    for (size_t i = 0; i < count; i++)
        tp_json_put_text(json, names[i]);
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

static int print_as_json(const tp_comparison *result, tp_error *err)
{
    tp_json_writer json = {.indented_levels = 2};
    tp_json_begin_object(&json);
    tp_json_put_bool(tp_json_put_key(&json, "equal"), result->equal);
    tp_json_put_double(tp_json_put_key(&json, "snr_db"), result->snr_db);
    put_differences(tp_json_put_key(&json, "tensors"), result->tensors, result->tensor_count, false);
    put_names(tp_json_put_key(&json, "only_in_a"), result->only_in_a, result->only_in_a_count);
    put_names(tp_json_put_key(&json, "only_in_b"), result->only_in_b, result->only_in_b_count);
    put_differences(tp_json_put_key(&json, "renamed"), result->renamed, result->renamed_count, true);
    tp_json_begin_array(tp_json_put_key(&json, "metadata"));
    for (size_t i = 0; i < result->metadata_count; i++)
        put_metadata(&json, &result->metadata[i]);
    tp_json_end_array(&json);
    tp_json_end_object(&json);
    return cli_print_json(&json, err);
}

typedef struct listing {
    tp_arena *arena;
    const tp_comparison *result;
    size_t most; /* lines in each list */
} listing;

static void end_list(const listing *list, size_t count)
{
    if (count > list->most)
        cli_print("  ... and %zu more; --top 0 shows all", count - list->most);
    if (count)
        cli_print_blank_line();
}

static void add_note(cli_table *table, const tp_difference *d)
{
    tp_buffer note = {0};
    tp_label relation = tp_describe_relation(d);
    if (*relation.text) {
        tp_buffer_printf(&note, "; %s", relation.text);
    } else if (d->worst_values[0] &&
               (d->outside <= d->b->count / 2 || d->b->count == 1 || d->type_a == d->type_b)) {
        /* Where a change of type has moved most values, no single one is of interest. */
        tp_shape worst = tp_shape_locate(&d->b->shape, d->worst_index);
        if (d->outside)
            tp_buffer_printf(&note, "; %s value%s", cli_count_text(d->outside).text, tp_plural(d->outside));
        tp_buffer_printf(&note, "%s worst at %s: %s -> %s", d->outside ? "," : ";",
                         tp_shape_text(&worst).text, d->worst_values[0], d->worst_values[1]);
    }
    for (size_t side = 0; side < 2; side++) {
        if (d->nans[side])
            tp_buffer_printf(&note, "; %s NaN in %c", cli_count_text(d->nans[side]).text, "AB"[side]);
        if (d->infinities[side])
            tp_buffer_printf(&note, "; %s inf in %c", cli_count_text(d->infinities[side]).text, "AB"[side]);
    }
    table->failed |= note.failed;
    cli_cell(table, "%s", note.size ? note.data + 2 : "");
    tp_buffer_free(&note);
}

static void add_row(cli_table *table, const tp_difference *d)
{
    const double figures[] = {d->snr_db, d->rmse, d->max_abs, d->max_rel, d->cosine};
    cli_cell(table, "%s", d->a->name);
    if (d->type_a == d->type_b)
        cli_cell(table, "%s", tp_type_name(d->type_a));
    else
        cli_cell(table, "%s -> %s", tp_type_name(d->type_a), tp_type_name(d->type_b));
    for (size_t i = 0; i < TP_COUNT_OF(figures); i++) {
        if (isnan(figures[i]))
            cli_cell(table, "-");
        else if (i == 0 || i + 1 == TP_COUNT_OF(figures))
            cli_cell(table, "%.*f", i ? 6 : 2, figures[i]);
        else
            cli_cell(table, "%.3g", figures[i]);
    }
    add_note(table, d);
}

static int print_tensors(const listing *list, tp_error *err)
{
    static const char *const headings[] = {"tensor",  "type",    "SNR dB", "RMSE",
                                           "max abs", "max rel", "cosine", ""};
    cli_table table = {.arena = list->arena, .alignment = "llrrrrrl"};
    size_t count = 0;
    for (size_t i = 0; i < list->result->tensor_count; i++) {
        const tp_difference *d = list->result->tensors[i];
        bool all_finite = !d->nans[0] && !d->infinities[0];
        if (d->equal && !d->changed && d->type_a == d->type_b && all_finite)
            continue;
        for (size_t column = 0; count == 0 && column < TP_COUNT_OF(headings); column++)
            cli_cell(&table, "%s", headings[column]);
        if (count++ < list->most)
            add_row(&table, d);
    }
    TP_TRY(cli_print_table(&table, err));
    end_list(list, count);
    return 0;
}

static void print_names(const listing *list, const char *title, const char *const *names, size_t count)
{
    if (count)
        cli_print("%s", title);
    for (size_t i = 0; i < tp_min(count, list->most); i++)
        cli_print("  %s", names[i]);
    end_list(list, count);
}

static void print_renamed(const listing *list)
{
    size_t count = list->result->renamed_count;
    if (count)
        cli_print("renamed");
    for (size_t i = 0; i < tp_min(count, list->most); i++) {
        const tp_difference *d = list->result->renamed[i];
        const char *turned = d->relation == TP_RELATION_TRANSPOSED ? ", transposed" : "";
        if (d->changed)
            cli_print("  %s -> %s%s (SNR %.2f dB)", d->a->name, d->b->name, turned, d->snr_db);
        else
            cli_print("  %s -> %s%s", d->a->name, d->b->name, turned);
    }
    end_list(list, count);
}

static int print_as_text(const listing *list, tp_error *err)
{
    const tp_comparison *result = list->result;
    TP_TRY(print_tensors(list, err));
    print_names(list, "only in A", result->only_in_a, result->only_in_a_count);
    print_names(list, "only in B", result->only_in_b, result->only_in_b_count);
    print_renamed(list);
    cli_table table = {.arena = list->arena, .alignment = "ll", .indent = "  "};
    for (size_t i = 0; i < tp_min(result->metadata_count, list->most); i++) {
        cli_cell(&table, "%s", result->metadata[i].key);
        cli_cell(&table, "%s", tp_describe_metadata(&result->metadata[i]).text);
    }
    if (result->metadata_count)
        cli_print("metadata");
    TP_TRY(cli_print_table(&table, err));
    end_list(list, result->metadata_count);
    const char *verdict = result->equal ? "equal" : "different";
    if (isfinite(result->snr_db))
        cli_print("%s: %s; overall SNR %.2f dB", verdict, tp_describe_verdict(result).text, result->snr_db);
    else
        cli_print("%s: %s", verdict, tp_describe_verdict(result).text);
    return 0;
}

static int run(cli_call *call, tp_error *err)
{
    tp_names settings;
    uint64_t top = DEFAULT_ROWS;
    TP_TRY(cli_expect_operands(call, 2, 2, "two models, A and B", err));
    TP_TRY(cli_values(call, "set", &settings, err));
    TP_TRY(cli_read_scale_options(call, err));
    tp_open_options open = {.key = cli_value(call, "key")};
    tp_compare_options options = {.open = &open,
                                  .has_min_snr = cli_flag(call, "min-snr"),
                                  .strict = cli_flag(call, "strict"),
                                  .raw = cli_flag(call, "raw"),
                                  .recipe = cli_value(call, "recipe"),
                                  .settings = settings.items,
                                  .setting_count = settings.count,
                                  .reverse = cli_flag(call, "reverse"),
                                  .html = cli_value(call, "html")};
    TP_TRY(cli_real(call, "rtol", &options.rtol, err));
    TP_TRY(cli_real(call, "atol", &options.atol, err));
    TP_TRY(cli_real(call, "min-snr", &options.min_snr, err));
    TP_TRY(cli_integer(call, "top", 0, TP_MAX_TENSORS, &top, err));

    tp_comparison *result;
    TP_TRY(
        tp_compare(call->operands.items[0], call->operands.items[1], &options, &call->context, &result, err));
    listing list = {call->arena, result, top ? top : SIZE_MAX};
    int status = cli_flag(call, "json") ? print_as_json(result, err) : print_as_text(&list, err);
    status = status < 0 ? status : !result->equal;
    tp_comparison_free(result);
    return status;
}

static const cli_option options[] = {
    {"rtol", 0, "X", "allow |a - b| up to atol + rtol * |a|"},
    {"atol", 0, "X", "see --rtol; both are 0 by default"},
    {"min-snr", 0, "DB", "allow any tensor whose signal-to-noise ratio is at least this"},
    {"strict", 0, NULL, "types and metadata must be the same too"},
    {"raw", 0, NULL, "take tensors as stored: apply no scales, map no names"},
    {"recipe", 0, "NAME|FILE", "map A to the names and layout of B"},
    {"set", 0, "KEY=VALUE", "set a variable of the recipe; repeatable"},
    {"reverse", 0, NULL, "apply the recipe from side b to side a"},
    {"key", 0, "KEY", "where the weights are in a training checkpoint"},
    CLI_STREAM_OPTION,
    {"top", 0, "N", "lines in each list (default: 20; 0 for all)"},
    {"json", 0, NULL, "print JSON, with every tensor"},
    {"html", 0, "FILE", "also write a self-contained report"},
    {0},
};

const cli_command cli_command_compare = {
    .name = "compare",
    .summary = "find where two models differ, and by how much",
    .usage = "A B [--rtol X] [--atol X] [--min-snr DB] [--recipe NAME|FILE] [--json] [--html FILE]",
    .description = "A is the reference. The two may be in different formats, and quantized or not.\n"
                   "The exit status is 0 if they are equal, 1 if they differ and 2 after an error.",
    .examples = "tensorpress compare pytorch_model.bin model.safetensors\n"
                "tensorpress compare hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --html report.html\n"
                "tensorpress compare telechat/ telechat.ckpt --recipe telechat-7b --rtol 1e-3",
    .options = options,
    .writes = true,
    .failure_status = 2,
    .run = run,
};
