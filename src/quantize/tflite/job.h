/* One run of the TFLite and circle target, as its steps share it. */
#ifndef TP_QUANTIZE_TFLITE_JOB_H
#define TP_QUANTIZE_TFLITE_JOB_H

#include "evaluate/reference.h"
#include "quantize/min_snr.h"
#include "quantize/tflite/config.h"
#include "quantize/tflite/noise.h"

/* A copy of the model that is being edited. */
typedef struct tp_edge_draft {
    tp_circle *circle;
    tp_edit edit; /* of the main graph */
    tp_edit_changes changes;
    tp_circle_operators layers; /* what each operator of the float model became */
    const tp_range *needs;      /* as in tp_fitted_ranges, or NULL */
} tp_edge_draft;

typedef struct tp_edge_job {
    tp_arena *arena;
    const tp_quantize_options *options;
    tp_edge_scheme scheme;
    const tp_context *context;
    const char *out;
    bool to_circle;
    const tp_source *source;
    tp_circle *exact;     /* stays as it was read */
    tp_edge_draft *draft; /* is written */
    tp_edge_config config;
    tp_samples samples;
    tp_calibration calibration;
    tp_arena net_arena;           /* holds one interpreter at a time, with its copy of the weights */
    const tp_net *net;            /* NULL while there is none */
    const tp_run_graph *original; /* what the references run */
    tp_reference *references[2];  /* the float outputs, for a full and for a rough measurement; or NULL */
    tp_measured_outputs measured;
    tp_snr_choice choice;
    tp_writer *writer;
    tp_report *report;
    tp_edge_layers layers;
    tp_error *err;
} tp_edge_job;

/* Puts the model's name before an error that is its fault. */
int tp_edge_blame(const tp_edge_job *job, int status);

/* Reads `exact` and `draft`. */
int tp_edge_read(tp_edge_job *job, const tp_circle *opened);

/* Makes `net` one of this model, unless it is. */
int tp_edge_load_net(tp_edge_job *job, const tp_circle *circle);
void tp_edge_unload_net(tp_edge_job *job);

/* A fresh copy of the float model, whose edits tell `context` what they do. */
int tp_edge_draft_new(tp_edge_job *job, tp_arena *arena, const tp_context *context, tp_edge_draft **draft);

/* Quantizes it for LiteRT, or its weights alone. `stays_float` has a flag for each operator, or is NULL. */
int tp_edge_draft_quantize(tp_edge_job *job, tp_edge_draft *draft, const bool *stays_float);

#endif
