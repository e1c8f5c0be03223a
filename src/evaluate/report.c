#include "evaluate/report.h"

#include <inttypes.h>

#include "base/checked.h"
#include "evaluate/nodes.h"
#include "metric/error.h"
#include "report/result.h"

static void put_figure(tp_json_writer *json, const char *key, double figure)
{
    tp_json_put_double(tp_json_put_key(json, key), figure);
}

static void put_node(tp_json_writer *json, const tp_evaluated_node *node)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), node->name);
    tp_json_put_text(tp_json_put_key(json, "operation"), node->operation);
    put_figure(json, "snr_db", node->snr_db);
    put_figure(json, "input_snr_db", node->input_snr_db);
    tp_json_put_bool(tp_json_put_key(json, "unchanged"), node->is_unchanged);
    tp_json_put_bool(tp_json_put_key(json, "broken"), node->snr_db == -INFINITY);
    tp_json_put_bool(tp_json_put_key(json, "input_broken"), node->input_snr_db == -INFINITY);
    tp_json_end_object(json);
}

static void put_graph_figures(tp_json_writer *json, const tp_evaluated_model *model, bool is_candidate)
{
    put_figure(json, "latency_ms", 1000 * model->latency);
    if (!is_candidate)
        return;
    tp_json_put_measured_outputs(json, &model->outputs);
    put_figure(json, "widened_snr_db", model->widened_snr_db);
    tp_json_begin_array(tp_json_put_key(json, "nodes"));
    for (size_t i = 0; i < model->node_count; i++)
        put_node(json, &model->nodes[i]);
    tp_json_end_array(json);
}

static void put_text_figures(tp_json_writer *json, const tp_evaluated_model *model, bool is_candidate,
                             bool writes)
{
    put_figure(json, "bits_per_weight", model->bits_per_weight);
    if (is_candidate && writes) {
        put_figure(json, "kl", model->kl);
        put_figure(json, "kl_error", model->kl_error);
        put_figure(json, "kl_99", model->kl_99);
        put_figure(json, "top1", model->top1);
    } else if (is_candidate) {
        put_figure(json, "cosine", model->cosine);
        put_figure(json, "worst_cosine", model->worst_cosine);
    }
    if (writes) {
        put_figure(json, "perplexity", model->perplexity);
        put_figure(json, "perplexity_error", model->perplexity_error);
    }
}

static void put_model(tp_json_writer *json, const tp_evaluation *evaluation, const tp_evaluated_model *model)
{
    bool is_candidate = model != evaluation->original;
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "path"), model->path);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), model->bytes);
    if (evaluation->kind == TP_EVALUATION_GRAPH)
        put_graph_figures(json, model, is_candidate);
    else
        put_text_figures(json, model, is_candidate, evaluation->kind == TP_EVALUATION_LANGUAGE);
    if (is_candidate)
        tp_json_put_bool(tp_json_put_key(json, "passed"), model->passed);
    tp_json_end_object(json);
}

void tp_json_put_evaluation(tp_json_writer *json, const tp_evaluation *evaluation)
{
    static const char *const kinds[] = {"language", "embedding", "graph"};
    tp_json_put_text(tp_json_put_key(json, "kind"), kinds[evaluation->kind]);
    tp_json_put_bool(tp_json_put_key(json, "passed"), evaluation->passed);
    tp_json_put_text(tp_json_put_key(json, "engine"), evaluation->engine);
    if (evaluation->kind == TP_EVALUATION_GRAPH) {
        tp_json_put_u64(tp_json_put_key(json, "samples"), evaluation->scored);
    } else {
        tp_json_put_text(tp_json_put_key(json, "backend"), evaluation->backend);
        tp_json_put_u64(tp_json_put_key(json, "tokens"), evaluation->tokens);
        tp_json_put_u64(tp_json_put_key(json, "scored"), evaluation->scored);
        tp_json_put_bool(tp_json_put_key(json, "own_text"), evaluation->own_text);
    }
    put_model(tp_json_put_key(json, "original"), evaluation, evaluation->original);
    tp_json_begin_array(tp_json_put_key(json, "candidates"));
    for (size_t i = 0; i < evaluation->candidate_count; i++)
        put_model(json, evaluation, evaluation->candidates[i]);
    tp_json_end_array(json);
}

typedef struct page_data {
    tp_evaluation evaluation; /* with names in place of paths */
    const char *candidates;
    const char *text;
} page_data;

static int put_data(const void *user, tp_page *page, tp_error *err)
{
    (void)err;
    const page_data *data = user;
    const tp_evaluation *evaluation = &data->evaluation;
    const char *const facts[] = {"Text",    data->text,         "llama.cpp", evaluation->engine,
                                 "Backend", evaluation->backend};
    const char *const graph_facts[] = {"Samples", data->text, "Engine", evaluation->engine};
    bool is_graph = evaluation->kind == TP_EVALUATION_GRAPH;
    tp_json_writer *json = &page->json;
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "version"), tp_version());
    tp_json_put_text(tp_json_put_key(json, "title"), "Evaluation");
    tp_json_put_text(tp_json_put_key(json, "exact"), evaluation->original->path);
    tp_json_put_text(tp_json_put_key(json, "approximate"), data->candidates);
    tp_json_put_texts(tp_json_put_key(json, "facts"), is_graph ? graph_facts : facts,
                      is_graph ? TP_COUNT_OF(graph_facts) : TP_COUNT_OF(facts));
    tp_json_put_texts(tp_json_put_key(json, "notes"), NULL, 0);
    tp_json_put_texts(tp_json_put_key(json, "rows"), NULL, 0);
    tp_json_begin_object(tp_json_put_key(json, "evaluation"));
    tp_json_put_evaluation(json, evaluation);
    tp_json_end_object(json);
    tp_json_end_object(json);
    return 0;
}

static const tp_evaluated_model *without_folders(tp_arena *arena, const tp_evaluated_model *model)
{
    tp_evaluated_model named = *model;
    named.path = tp_page_model_name(arena, model->path);
    return named.path ? tp_arena_copy(arena, &named, sizeof named) : NULL;
}

static const char *describe_inputs(tp_arena *arena, const tp_evaluation *evaluation)
{
    if (evaluation->kind == TP_EVALUATION_GRAPH)
        return tp_arena_printf(arena, "%" PRIu64 ", and %" PRIu64 " of them for the nodes",
                               evaluation->scored, tp_min(evaluation->scored, TP_TRACED_SAMPLES));
    return tp_arena_printf(arena, "%" PRIu64 " tokens%s, with %" PRIu64 " %s scored", evaluation->tokens,
                           evaluation->own_text ? " that the original wrote" : "", evaluation->scored,
                           evaluation->kind == TP_EVALUATION_LANGUAGE ? "of them" : "passages");
}

int tp_evaluation_write_page(tp_arena *arena, const tp_evaluation *evaluation, tp_output *output,
                             tp_error *err)
{
    size_t count = evaluation->candidate_count;
    const tp_evaluated_model **candidates = TP_NEW_ARRAY(arena, const tp_evaluated_model *, count);
    page_data data = {.evaluation = *evaluation};
    data.evaluation.original = without_folders(arena, evaluation->original);
    data.evaluation.candidates = candidates;
    for (size_t i = 0; i < count; i++)
        if (!candidates || !(candidates[i] = without_folders(arena, evaluation->candidates[i])))
            return tp_fail_memory(err);
    data.candidates = count == 1 ? candidates[0]->path : tp_arena_printf(arena, "%zu candidates", count);
    data.text = describe_inputs(arena, evaluation);
    if (!data.evaluation.original || !data.candidates || !data.text)
        return tp_fail_memory(err);
    return tp_page_write(output, "evaluation.html", put_data, &data, err);
}
