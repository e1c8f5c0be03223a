#include "api/compare.h"

#include <math.h>

#include "base/checked.h"
#include "cli/print.h"
#include "compare/describe.h"
#include "compare/numbers.h"

enum {
    DEFAULT_ROWS = 20
};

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

static int print(cli_line *line, tp_error *err)
{
    size_t top = cli_is_given(line, "top") ? line->top : DEFAULT_ROWS;
    return print_as_text(
        &(listing){line->arena, ((tp_compare_call *)line->call)->result, top ? top : SIZE_MAX}, err);
}

static const tp_option options[] = {
    {"top", TP_OPTION_INTEGER, .field = TP_MEMBER(cli_line, top), "N",
     "lines in each list (default: 20; 0 for all)", .most = TP_MAX_TENSORS},
    {0},
};

const cli_command cli_command_compare = {
    .name = "compare",
    .job = &tp_job_compare,
    .summary = "find where two models differ, and by how much",
    .usage = "A B [--rtol X] [--atol X] [--min-snr DB] [--recipe NAME|FILE] [--json] [--html FILE]",
    .operands = "two models, A and B",
    .description = "A is the reference. The two may be in different formats, and quantized or not.\n"
                   "The exit status is 0 if they are equal, 1 if they differ and 2 after an error.",
    .examples = "tensorpress compare pytorch_model.bin model.safetensors\n"
                "tensorpress compare hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --html report.html\n"
                "tensorpress compare telechat/ telechat.ckpt --recipe telechat-7b --rtol 1e-3",
    .failure_status = 2,
    .options = options,
    .print = print,
};
