#include "report/report.h"

#include <math.h>

#include "base/checked.h"
#include "report/page.h"

/* A row with its shape cut to size, as there may be very many. */
typedef struct entry {
    const char *group;
    const char *name;
    const char *note;
    const uint64_t *dims;
    unsigned rank;
    tp_type types[2];
    tp_tally tally;
    tp_tally_shapes shapes;
} entry;

struct tp_report {
    tp_arena *arena;
    tp_output *output;
    tp_report_heading heading;
    TP_VECTOR(entry *) entries;
    tp_names facts; /* label, text, label, ... */
    tp_names notes; /* list, name, text, list, ... */
    size_t unread;
};

enum {
    FLUSH_BYTES = 1 << 20
};

static const char *copy_text(tp_arena *arena, const char *text)
{
    return tp_arena_strdup(arena, text ? text : "");
}

int tp_report_new(tp_arena *arena, tp_outputs *outputs, const char *path, const tp_report_heading *heading,
                  tp_report **report, tp_error *err)
{
    tp_report_heading kept = {copy_text(arena, heading->title), tp_page_model_name(arena, heading->exact),
                              tp_page_model_name(arena, heading->approximate)};
    *report = TP_NEW(arena, tp_report);
    if (!*report || !kept.title || !kept.exact || !kept.approximate)
        return tp_fail_memory(err);
    **report = (tp_report){.arena = arena, .heading = kept};
    return tp_outputs_add(outputs, path, 0, &(*report)->output, err);
}

int tp_report_add_row(tp_report *report, const tp_report_row *row, tp_tally **tally, tp_error *err)
{
    tp_arena *arena = report->arena;
    entry *made = TP_NEW(arena, entry);
    if (!made)
        return tp_fail_memory(err);
    made->group = copy_text(arena, row->group ? row->group : "Weights");
    made->name = copy_text(arena, row->name);
    made->note = copy_text(arena, row->note);
    made->dims = tp_arena_copy(arena, row->shape.dims, row->shape.rank * sizeof *made->dims);
    if (!made->group || !made->name || !made->note || !made->dims)
        return tp_fail_memory(err);
    made->rank = row->shape.rank;
    made->types[0] = row->exact_type;
    made->types[1] = row->approximate_type;
    made->tally.shapes = &made->shapes;
    if (tally)
        *tally = &made->tally;
    return TP_PUSH(arena, &report->entries, err, made);
}

static int add_texts(tp_arena *arena, tp_names *list, const char *const *texts, size_t count, tp_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const char *copy = copy_text(arena, texts[i]);
        TP_TRY(copy ? TP_PUSH(arena, list, err, copy) : tp_fail_memory(err));
    }
    return 0;
}

int tp_report_add_fact(tp_report *report, const char *label, const char *text, tp_error *err)
{
    return add_texts(report->arena, &report->facts, (const char *[]){label, text}, 2, err);
}

int tp_report_add_note(tp_report *report, const char *list, const char *name, const char *text, tp_error *err)
{
    return add_texts(report->arena, &report->notes, (const char *[]){list, name, text}, 3, err);
}

int tp_report_add_unread(tp_report *report, const char *name, tp_error *err)
{
    report->unread++;
    return tp_report_add_note(report, "Could not be decoded", name, NULL, err);
}

/* Seven digits are plenty for the eye. What JSON has no number for goes as a string that Number() reads. */
static void put_figure(tp_json_writer *json, double value)
{
    if (!isfinite(value))
        tp_json_put_text(json, isnan(value) ? "NaN" : (value < 0 ? "-Infinity" : "Infinity"));
    else if (isnormal((float)value))
        tp_json_put_float(json, (float)value);
    else
        tp_json_put_double(json, value);
}

/* [first bin, exponent, heights]. A height is one digit in base 62, and grows with the square root of the
 * count. */
static void put_histogram(tp_json_writer *json, const tp_histogram *histogram)
{
    static const char levels[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    uint64_t peak = 1;
    char heights[TP_HISTOGRAM_BINS];
    for (unsigned i = 0; i < histogram->used; i++)
        peak = tp_max(peak, histogram->counts[i]);
    for (unsigned i = 0; i < histogram->used; i++)
        heights[i] =
            levels[(int)ceil(sqrt((double)histogram->counts[i] / (double)peak) * (sizeof levels - 2))];
    tp_json_begin_array(json);
    tp_json_put_i64(json, histogram->first);
    tp_json_put_i64(json, histogram->exponent);
    tp_json_put_string(json, (tp_string){heights, histogram->used});
    tp_json_end_array(json);
}

/* An array in the order that readRow() of page/data.js expects. */
static void put_entry(tp_json_writer *json, const entry *row)
{
    const tp_tally *tally = &row->tally;
    tp_json_begin_array(json);
    tp_json_put_text(json, row->group);
    tp_json_put_text(json, row->name);
    tp_json_put_text(json, row->note);
    tp_json_put_u64_array(json, row->dims, row->rank);
    for (size_t side = 0; side < 2; side++) {
        tp_type type = row->types[side];
        tp_json_put_text(json, tp_type_name(type));
        put_figure(json, 8.0 * tp_type_block_bytes(type) / tp_type_block_length(type));
    }
    const double figures[] = {tp_tally_snr(tally),
                              tp_tally_rmse(tally),
                              tally->max_abs,
                              tally->max_rel,
                              tp_tally_cosine(tally),
                              tp_sum_value(&tally->signal),
                              tp_sum_value(&tally->noise)};
    for (size_t i = 0; i < TP_COUNT_OF(figures); i++)
        put_figure(json, figures[i]);
    const uint64_t counts[] = {tally->count,   tally->changed,       tally->nans[0],
                               tally->nans[1], tally->infinities[0], tally->infinities[1]};
    for (size_t i = 0; i < TP_COUNT_OF(counts); i++)
        tp_json_put_u64(json, counts[i]);
    put_histogram(json, &row->shapes.values);
    put_histogram(json, &row->shapes.errors);
    tp_json_end_array(json);
}

static int put_data(const void *data, tp_page *page, tp_error *err)
{
    const tp_report *report = data;
    tp_json_writer *json = &page->json;
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "version"), tp_version());
    tp_json_put_text(tp_json_put_key(json, "title"), report->heading.title);
    tp_json_put_text(tp_json_put_key(json, "exact"), report->heading.exact);
    tp_json_put_text(tp_json_put_key(json, "approximate"), report->heading.approximate);
    tp_json_put_texts(tp_json_put_key(json, "facts"), report->facts.items, report->facts.count);
    tp_json_put_texts(tp_json_put_key(json, "notes"), report->notes.items, report->notes.count);
    tp_json_put_u64(tp_json_put_key(json, "unread"), report->unread);
    tp_json_begin_array(tp_json_put_key(json, "rows"));
    for (size_t i = 0; i < report->entries.count; i++) {
        put_entry(json, report->entries.items[i]);
        if (json->text.size >= FLUSH_BYTES)
            TP_TRY(tp_page_flush(page, err));
    }
    tp_json_end_array(json);
    tp_json_end_object(json);
    return 0;
}

int tp_report_write(const tp_report *report, tp_error *err)
{
    return tp_page_write(report->output, "page.html", put_data, report, err);
}
