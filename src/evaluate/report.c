#include "evaluate/report.h"

#include <inttypes.h>

#include "base/checked.h"

static void put_figure(tp_json_writer *json, const char *key, double figure)
{
    tp_json_put_double(tp_json_put_key(json, key), figure);
}

static void put_model(tp_json_writer *json, const tp_evaluation *evaluation, const tp_evaluated_model *model)
{
    bool is_candidate = model != evaluation->original, writes = evaluation->kind == TP_EVALUATION_LANGUAGE;
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "path"), model->path);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), model->bytes);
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
    if (is_candidate)
        tp_json_put_bool(tp_json_put_key(json, "passed"), model->passed);
    tp_json_end_object(json);
}

void tp_json_put_evaluation(tp_json_writer *json, const tp_evaluation *evaluation)
{
    tp_json_put_text(tp_json_put_key(json, "kind"),
                     evaluation->kind == TP_EVALUATION_LANGUAGE ? "language" : "embedding");
    tp_json_put_bool(tp_json_put_key(json, "passed"), evaluation->passed);
    tp_json_put_u64(tp_json_put_key(json, "tokens"), evaluation->tokens);
    tp_json_put_u64(tp_json_put_key(json, "scored"), evaluation->scored);
    tp_json_put_bool(tp_json_put_key(json, "own_text"), evaluation->own_text);
    tp_json_put_text(tp_json_put_key(json, "engine"), evaluation->engine);
    tp_json_put_text(tp_json_put_key(json, "backend"), evaluation->backend);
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
    tp_json_writer *json = &page->json;
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "version"), tp_version());
    tp_json_put_text(tp_json_put_key(json, "title"), "Evaluation");
    tp_json_put_text(tp_json_put_key(json, "exact"), evaluation->original->path);
    tp_json_put_text(tp_json_put_key(json, "approximate"), data->candidates);
    tp_json_put_texts(tp_json_put_key(json, "facts"), facts, TP_COUNT_OF(facts));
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
    data.text = tp_arena_printf(arena, "%" PRIu64 " tokens%s, with %" PRIu64 " %s scored", evaluation->tokens,
                                evaluation->own_text ? " that the original wrote" : "", evaluation->scored,
                                evaluation->kind == TP_EVALUATION_LANGUAGE ? "of them" : "passages");
    if (!data.evaluation.original || !data.candidates || !data.text)
        return tp_fail_memory(err);
    return tp_page_write(output, "evaluation.html", put_data, &data, err);
}
