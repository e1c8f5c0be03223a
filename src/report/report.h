/* The HTML page that shows how far an approximation lies from its original, tensor by tensor.
 *
 * A job makes a report while it plans, with a row for each tensor; feeds the rows while it streams; and calls
 * tp_report_write() before it commits. Every text is copied, and may come from a file. */
#ifndef TP_REPORT_REPORT_H
#define TP_REPORT_REPORT_H

#include "base/output.h"
#include "metric/meter.h"

typedef struct tp_report tp_report;

typedef struct tp_report_heading {
    const char *title;       /* such as "Q4_K_M quantization" */
    const char *exact;       /* the original model; only the last part of a path is shown */
    const char *approximate; /* what it became */
} tp_report_heading;

/* Adds `path` to the outputs at once, so that a bad name fails before any work. */
int tp_report_new(tp_arena *arena, tp_outputs *outputs, const char *path, const tp_report_heading *heading,
                  tp_report **report, tp_error *err);

typedef struct tp_report_row {
    const char *group; /* rows that belong together, such as "Activations"; NULL for "Weights" */
    const char *name;  /* its first number is the layer in the heat map, and the rest the role */
    tp_shape shape;
    tp_type exact_type;
    tp_type approximate_type;
    const char *note; /* may be NULL */
} tp_report_row;

/* `tally` lives as long as the report. One that is never fed shows as a tensor that was kept as it was. */
int tp_report_add_row(tp_report *report, const tp_report_row *row, tp_tally **tally, tp_error *err);

/* A short figure for the top of the page, such as ("Calibration", "100 samples"). */
int tp_report_add_fact(tp_report *report, const char *label, const char *text, tp_error *err);

/* An item of a list at the foot of the page, such as ("Stayed float", "conv_7", "its weights are shared").
 * `text` may be NULL. */
int tp_report_add_note(tp_report *report, const char *list, const char *name, const char *text,
                       tp_error *err);

/* A tensor that differs by an amount that is not known. The page then gives no overall figure. */
int tp_report_add_unread(tp_report *report, const char *name, tp_error *err);

/* Call it once the tallies are complete: after tp_stream_run(), and before the commit. */
int tp_report_write(const tp_report *report, tp_error *err);

#endif
