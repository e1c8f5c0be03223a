#include "quantize/tflite/job.h"

#include "base/path.h"
#include "quantize/tflite/constants.h"
#include "quantize/tflite/hybrid.h"
#include "quantize/tflite/litert.h"
#include "quantize/tflite/weights.h"

int tp_edge_blame(const tp_edge_job *j, int status)
{
    return status == TP_ERR_ARGUMENT ? status : tp_error_at(j->err, status, "%s", j->source->name);
}

static int refuse_quantized(const tp_circle *circle, tp_error *err)
{
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count; graph++)
        for (size_t i = 0; i < graph->tensors.count; i++)
            if (tp_circle_is_quantized(graph->tensors.items[i]))
                return tp_fail_input(
                    err, "the model is already quantized: tensor '%s' is %s; start from the float model",
                    graph->tensors.items[i]->name, tp_circle_type_name(graph->tensors.items[i]->type));
    return 0;
}

static int read_float_model(const tp_edge_job *j, tp_arena *arena, const tp_context *context,
                            tp_edge_draft *d)
{
    TP_TRY(tp_circle_read(arena, j->source, &d->circle, j->err));
    TP_TRY(refuse_quantized(d->circle, j->err));
    d->changes.shares_tensors = j->scheme.action == TP_EDGE_LITERT || !j->to_circle;
    for (size_t i = d->circle->graph_count; i-- > 0;) {
        TP_TRY(tp_edit_begin(&d->edit, d->circle, i, context, &d->changes, j->err));
        TP_TRY(tp_constants_unpack(&d->edit, j->err));
    }
    d->layers = d->edit.graph->operators;
    return 0;
}

int tp_edge_draft_new(tp_edge_job *j, tp_arena *arena, const tp_context *context, tp_edge_draft **draft)
{
    if (!(*draft = TP_NEW(arena, tp_edge_draft)))
        return tp_fail_memory(j->err);
    return tp_edge_blame(j, read_float_model(j, arena, context, *draft));
}

static void release_net(void *job)
{
    tp_edge_unload_net(job);
}

int tp_edge_read(tp_edge_job *j, const tp_circle *opened)
{
    const tp_format *format = tp_format_for_extension(tp_path_extension(j->out));
    tp_edge_draft *exact;
    j->source = opened->source;
    j->to_circle = format ? format == &tp_format_circle : opened->is_circle;
    TP_TRY(tp_arena_defer(j->arena, release_net, j, j->err));
    TP_TRY(tp_edge_draft_new(j, j->arena, j->context, &exact));
    j->exact = exact->circle;
    return tp_edge_draft_new(j, j->arena, j->context, &j->draft);
}

void tp_edge_unload_net(tp_edge_job *j)
{
    tp_arena_free(&j->net_arena);
    j->calibration.net = j->net = NULL;
}

int tp_edge_load_net(tp_edge_job *j, const tp_circle *circle)
{
    if (j->net && j->net->circle == circle)
        return 0;
    tp_edge_unload_net(j);
    TP_TRY(tp_net_build(&j->net_arena, circle, j->context, &j->net, j->err));
    j->calibration.net = j->net;
    return 0;
}

static int quantize_activations(tp_edge_job *j, tp_edge_draft *d, tp_edge_config *config)
{
    tp_edit *edit = &d->edit;
    for (size_t i = 0; i < edit->graph->tensors.count; i++)
        edit->graph->tensors.items[i]->quantization = (tp_circle_quantization){0};
    if (j->options->save_min_max)
        TP_TRY(tp_edit_set_ranges(edit, &j->calibration, j->err));
    TP_TRY(tp_litert_quantize(edit, &j->calibration, config, &d->needs, j->err));
    if (!j->options->save_min_max)
        tp_edit_drop_ranges(edit);
    return tp_edit_finish(edit, j->err);
}

/* Every subgraph is treated, but the config is for the main one. */
static int quantize_weights(tp_edge_job *j, tp_edge_draft *d, const tp_edge_config *config)
{
    uint64_t threshold = j->options->stage ? 1 : tp_hybrid_threshold(d->circle);
    for (size_t i = d->circle->graph_count; i-- > 0;) {
        const tp_precision *layers = i == 0 ? config->layers : NULL;
        TP_TRY(tp_edit_begin(&d->edit, d->circle, i, d->edit.context, &d->changes, j->err));
        if (j->scheme.action == TP_EDGE_HALVES)
            TP_TRY(tp_constants_halve(&d->edit, layers, j->err));
        else if (j->to_circle)
            TP_TRY(tp_weights_quantize_all(&d->edit, layers, config->usual, j->err));
        else
            TP_TRY(tp_hybrid_quantize(&d->edit, i == 0 ? config : NULL, threshold, j->err));
    }
    return 0;
}

int tp_edge_draft_quantize(tp_edge_job *j, tp_edge_draft *d, const bool *stays_float)
{
    tp_edge_config config = j->config;
    config.layers = tp_arena_copy(d->edit.arena, config.layers, d->layers.count * sizeof *config.layers);
    if (!config.layers)
        return tp_fail_memory(j->err);
    for (size_t i = 0; stays_float && i < d->layers.count; i++)
        if (stays_float[i])
            config.layers[i].type = TP_TYPE_F32;
    d->circle->is_for_litert = !j->to_circle;
    if (j->scheme.action != TP_EDGE_LITERT)
        return tp_edge_blame(j, quantize_weights(j, d, &config));
    TP_TRY(tp_edge_load_net(j, j->exact));
    return tp_edge_blame(j, quantize_activations(j, d, &config));
}
