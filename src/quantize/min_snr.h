/* Finding the fewest nodes of a graph that must stay float for its outputs to reach a signal-to-noise ratio.
 * The search knows no format: a target numbers its nodes, and measures the candidates that it is given. */
#ifndef TP_QUANTIZE_MIN_SNR_H
#define TP_QUANTIZE_MIN_SNR_H

#include "base/memory.h"
#include "run/array.h"
#include "tensorpress/quantize.h"

enum {
    TP_SNR_ROUGH_SAMPLES = 8,
    TP_SNR_DEFAULT_DB = 20 /* an error of a tenth of the signal */
};

typedef struct tp_snr_search {
    tp_names nodes;    /* those that can be quantized, in the order in which they run */
    double default_db; /* the figure to reach without --min-snr: below it, a model of this type is broken */

    /* Quantizes all nodes but those that stay float, runs the samples, and gives the SNR of the worst output:
     * minus infinity or NaN if that is not finite. A rough figure only ranks nodes, and TP_SNR_ROUGH_SAMPLES
     * will do for it. The first call leaves no node float, and is the only one if that reaches the figure. */
    int (*measure)(void *user, const bool *stays_float, bool is_rough, double *snr_db, tp_error *err);
    void *user;
    bool may_keep_all; /* with every node float, the target still has a model that is worth writing */
} tp_snr_search;

typedef struct tp_snr_choice {
    bool *stays_float;    /* for each node; it need not be the candidate that was measured last */
    tp_names float_nodes; /* for tp_quantize_result_add_float_nodes() */
    double snr_db;
} tp_snr_choice;

/* The figure that a search goes by. Without --min-snr, labels and indexes count only in a model that has no
 * other outputs: sound models change a few. */
double tp_snr_figure(const tp_quantize_options *options, const tp_ports *outputs,
                     const tp_measured_outputs *measured);

/* Reaches options->min_snr, or else the default. Each node of the choice was tried quantized, and missed the
 * figure. Fails if only the float model reaches it; for the default that is a tp_mismatch(), and where one is
 * allowed no node stays float. */
int tp_min_snr_search(tp_arena *arena, const tp_snr_search *search, const tp_quantize_options *options,
                      const tp_context *context, tp_snr_choice *choice, tp_error *err);

#endif
