/* Nodes are ranked by the noise that each makes when it alone is quantized. Runs of neighbours are measured
 * first, and only the noisiest run is split, so a few bad nodes among thousands are found in a few dozen
 * trials. Bisection then finds how many of the worst must stay float, and each of those gets one more try. */
#include "quantize/min_snr.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/context.h"
#include "metric/error.h"

enum {
    PARTS = 4 /* of a run that is split */
};

typedef struct node_run {
    size_t first, count;
    double snr_db; /* with these nodes quantized, and no others */
} node_run;

typedef struct searcher {
    tp_arena *arena;
    const tp_snr_search *search;
    const tp_context *context;
    size_t count;
    double goal;
    double best;              /* of the candidates that missed it */
    bool *trial;              /* which nodes stay float */
    TP_VECTOR(node_run) runs; /* of the nodes that have no rank yet */
    TP_VECTOR(size_t) ranked; /* the noisiest first */
    tp_snr_choice *choice;    /* the last candidate that reached the goal */
    tp_error *err;
} searcher;

static int measure(const searcher *s, bool is_rough, double *snr_db)
{
    TP_TRY(tp_check_cancelled(s->context, s->err));
    TP_TRY(s->search->measure(s->search->user, s->trial, is_rough, snr_db, s->err));
    if (isnan(*snr_db))
        *snr_db = -INFINITY;
    return 0;
}

static int split(searcher *s, node_run whole)
{
    size_t length = tp_divide_up(whole.count, PARTS), end = whole.first + whole.count;
    for (size_t first = whole.first; first < end; first += length) {
        node_run part = {first, tp_min(length, end - first), INFINITY};
        for (size_t i = 0; i < s->count; i++)
            s->trial[i] = i < first || i >= first + part.count;
        if (whole.snr_db < INFINITY)
            TP_TRY(measure(s, true, &part.snr_db));
        TP_TRY(TP_PUSH(s->arena, &s->runs, s->err, part));
    }
    return 0;
}

static node_run take_noisiest(searcher *s)
{
    node_run *worst = s->runs.items;
    for (node_run *run = worst; run != TP_END(&s->runs); run++)
        if (run->snr_db < worst->snr_db || (run->snr_db == worst->snr_db && run->count < worst->count))
            worst = run;
    node_run taken = *worst;
    *worst = s->runs.items[--s->runs.count];
    return taken;
}

static int rank(searcher *s, size_t count)
{
    while (s->ranked.count < count) {
        node_run run = take_noisiest(s);
        TP_TRY(run.count == 1 ? TP_PUSH(s->arena, &s->ranked, s->err, run.first) : split(s, run));
    }
    return 0;
}

static int try_candidate(searcher *s, bool *reaches)
{
    double snr_db;
    TP_TRY(measure(s, false, &snr_db));
    *reaches = snr_db >= s->goal;
    if (*reaches) {
        memcpy(s->choice->stays_float, s->trial, s->count * sizeof *s->trial);
        s->choice->snr_db = snr_db;
    } else {
        s->best = fmax(s->best, snr_db);
    }
    return 0;
}

static int try_noisiest(searcher *s, size_t count, bool *reaches)
{
    TP_TRY(rank(s, count));
    memset(s->trial, 0, s->count * sizeof *s->trial);
    for (size_t i = 0; i < count; i++)
        s->trial[s->ranked.items[i]] = true;
    return try_candidate(s, reaches);
}

/* Keeping all is another kind of model, which may be noisier than keeping all but one. So it comes last. */
static size_t next_count(const searcher *s, size_t too_few)
{
    return too_few + 1 == s->count ? s->count : tp_min(2 * too_few + 1, s->count - 1);
}

/* How many of the noisiest nodes must stay float; 0 if no number will do. */
static int count_needed(searcher *s, size_t *enough)
{
    size_t too_few = 0, most = s->search->may_keep_all || s->count == 0 ? s->count : s->count - 1;
    for (*enough = 0; *enough ? too_few + 1 < *enough : too_few < most;) {
        size_t count = *enough ? (too_few + *enough) / 2 : next_count(s, too_few);
        bool reaches;
        TP_TRY(try_noisiest(s, count, &reaches));
        if (reaches)
            *enough = count;
        else
            too_few = count;
    }
    return 0;
}

/* The last of the `count` is needed, since those before it missed the goal. */
static int drop_needless(searcher *s, size_t count)
{
    for (size_t i = count - 1; i-- > 0;) {
        bool reaches;
        memcpy(s->trial, s->choice->stays_float, s->count * sizeof *s->trial);
        s->trial[s->ranked.items[i]] = false;
        TP_TRY(try_candidate(s, &reaches));
    }
    return 0;
}

static int give_up(const searcher *s, bool is_default)
{
    tp_label best = isfinite(s->best) ? tp_decibel_text(s->best) : (tp_label){"NaN or another shape"};
    if (is_default)
        return tp_mismatch(s->context, s->err,
                           "quantizing breaks this model: whichever nodes stay float, its outputs reach only "
                           "%s, and not %g dB; try a wider type, or lower the figure with --min-snr",
                           best.text, s->goal);
    return tp_fail_input(s->err,
                         "--min-snr %g cannot be reached unless every node stays float: the best that was "
                         "found is %s; try a wider type",
                         s->goal, best.text);
}

static int name_float_nodes(const searcher *s)
{
    for (size_t i = 0; i < s->count; i++)
        if (s->choice->stays_float[i])
            TP_TRY(TP_PUSH(s->arena, &s->choice->float_nodes, s->err, s->search->nodes.items[i]));
    return 0;
}

double tp_snr_figure(const tp_quantize_options *options, const tp_ports *outputs,
                     const tp_measured_outputs *measured)
{
    double worst = NAN;
    for (size_t i = 0; !options->has_min_snr && i < measured->count; i++)
        if (tp_type_is_float(outputs->items[i].type))
            worst = fmin(worst, measured->items[i].snr_db);
    return isnan(worst) ? measured->snr_db : worst;
}

int tp_min_snr_search(tp_arena *arena, const tp_snr_search *search, const tp_quantize_options *options,
                      const tp_context *context, tp_snr_choice *choice, tp_error *err)
{
    size_t count = search->nodes.count, needed;
    *choice = (tp_snr_choice){.stays_float = TP_NEW_ARRAY(arena, bool, count)};
    searcher s = {.arena = arena,
                  .search = search,
                  .context = context,
                  .count = count,
                  .goal = options->has_min_snr ? options->min_snr : search->default_db,
                  .best = -INFINITY,
                  .trial = TP_NEW_ARRAY(arena, bool, count),
                  .choice = choice,
                  .err = err};
    bool reaches;
    TP_TRY(s.trial && choice->stays_float ? try_candidate(&s, &reaches) : tp_fail_memory(err));
    if (reaches)
        return 0;
    choice->snr_db = s.best;
    TP_TRY(TP_PUSH(arena, &s.runs, err, (node_run){0, count, s.best}));
    TP_TRY(count_needed(&s, &needed));
    if (needed == 0)
        return give_up(&s, !options->has_min_snr);
    TP_TRY(drop_needless(&s, needed));
    return name_float_nodes(&s);
}
