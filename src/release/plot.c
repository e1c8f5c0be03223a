/* KL divergence against size, as SVG. It has no script and no style sheet, which the hub would strip. */
#include <math.h>

#include "release/job.h"

enum {
    WIDTH = 720,
    HEIGHT = 420,
    LEFT = 80,
    RIGHT = WIDTH - 70,
    TOP = 24,
    BOTTOM = HEIGHT - 56,
    LINE_HEIGHT = 14,
    LOWEST_DECADE = -6, /* an exact copy lies on it */
};

typedef struct axes {
    double unit; /* bytes */
    const char *unit_name;
    double step;               /* in units, between two ticks of size */
    int first_tick, last_tick; /* in steps */
    int low, high;             /* powers of ten of the divergence */
} axes;

static double decades(const tp_released_model *model)
{
    return fmin(fmax(log10(fmax(model->kl, 0)), LOWEST_DECADE), -LOWEST_DECADE);
}

/* 1, 2 or 5 times a power of ten, so that the span has at most seven. */
static double round_step(double span)
{
    double power = pow(10, floor(log10(span / 7)));
    return span <= 7 * power    ? power
           : span <= 14 * power ? 2 * power
           : span <= 35 * power ? 5 * power
                                : 10 * power;
}

static axes fit_axes(const tp_release_record *record)
{
    const tp_released_model *smallest = record->models.items, *largest = TP_END(&record->models) - 1;
    bool is_large = (double)largest->bytes >= 1e9;
    axes fitted = {is_large ? 1e9 : 1e6, is_large ? "GB" : "MB", .low = -LOWEST_DECADE,
                   .high = LOWEST_DECADE};
    double from = 0.97 * (double)smallest->bytes / fitted.unit,
           to = 1.03 * (double)largest->bytes / fitted.unit;
    fitted.step = round_step(to - from);
    fitted.first_tick = (int)floor(from / fitted.step);
    fitted.last_tick = (int)ceil(to / fitted.step);
    for (const tp_released_model *model = smallest; model <= largest; model++) {
        fitted.low = (int)fmin(fitted.low, floor(decades(model)));
        fitted.high = (int)fmax(fitted.high, floor(decades(model)) + 1);
    }
    return fitted;
}

static int x_of_steps(const axes *plot, double steps)
{
    return LEFT +
           (int)lround((RIGHT - LEFT) * (steps - plot->first_tick) / (plot->last_tick - plot->first_tick));
}

static int x_of(const axes *plot, const tp_released_model *model)
{
    return x_of_steps(plot, (double)model->bytes / plot->unit / plot->step);
}

static int y_of(const axes *plot, double decade)
{
    return BOTTOM - (int)lround((BOTTOM - TOP) * (decade - plot->low) / (plot->high - plot->low));
}

static void add_label(tp_buffer *text, int x, int y, const char *anchor, const char *words)
{
    tp_buffer_printf(text, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words);
}

static void add_axes(const axes *plot, tp_buffer *text)
{
    for (int tick = plot->first_tick; tick <= plot->last_tick; tick++) {
        int x = x_of_steps(plot, tick);
        tp_buffer_printf(text, "<path d=\"M%d %dV%d\" stroke=\"#e3e3e3\"/>\n", x, TOP, BOTTOM);
        add_label(text, x, BOTTOM + 18, "middle", tp_float_text((float)(tick * plot->step)).text);
    }
    for (int decade = plot->low; decade <= plot->high; decade++) {
        int y = y_of(plot, decade);
        tp_buffer_printf(text, "<path d=\"M%d %dH%d\" stroke=\"#e3e3e3\"/>\n", LEFT, y, RIGHT);
        add_label(text, LEFT - 8, y + 4, "end", tp_float_text((float)pow(10, decade)).text);
    }
    tp_buffer_printf(text,
                     "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">Size in %s</text>\n"
                     "<text transform=\"translate(18 %d) rotate(-90)\" text-anchor=\"middle\">"
                     "KL divergence (lower is better)</text>\n",
                     (LEFT + RIGHT) / 2, HEIGHT - 14, plot->unit_name, (TOP + BOTTOM) / 2);
}

/* The line joins the models that are worth their size, and the others are hollow. */
static void add_models(const axes *plot, const tp_release_record *record, tp_buffer *text)
{
    tp_buffer_add_text(text, "<polyline fill=\"none\" stroke=\"#2563eb\" stroke-width=\"2\" points=\"");
    for (const tp_released_model *model = record->models.items; model < TP_END(&record->models); model++)
        if (tp_release_is_worth_its_size(record, model))
            tp_buffer_printf(text, "%d,%d ", x_of(plot, model), y_of(plot, decades(model)));
    tp_buffer_add_text(text, "\"/>\n");

    int label_y = 0; /* of the one before, which this one must not cover */
    for (const tp_released_model *model = record->models.items; model < TP_END(&record->models); model++) {
        int x = x_of(plot, model), y = y_of(plot, decades(model));
        label_y =
            y - 6 < label_y + LINE_HEIGHT && y - 6 > label_y - LINE_HEIGHT ? label_y + LINE_HEIGHT : y - 6;
        tp_buffer_printf(text, "<circle cx=\"%d\" cy=\"%d\" r=\"4\" stroke=\"#2563eb\" fill=\"%s\"/>\n", x, y,
                         tp_release_is_worth_its_size(record, model) ? "#2563eb" : "#fff");
        add_label(text, x + 8, label_y, "start", model->type);
    }
}

void tp_release_write_plot(const tp_release_record *record, tp_buffer *text)
{
    axes plot = fit_axes(record);
    tp_buffer_printf(
        text,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
        "font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n"
        "<title>KL divergence against size</title>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
        WIDTH, HEIGHT, WIDTH, HEIGHT);
    add_axes(&plot, text);
    add_models(&plot, record, text);
    tp_buffer_add_text(text, "</svg>\n");
}
