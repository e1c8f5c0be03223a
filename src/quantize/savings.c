#include "quantize/savings.h"

#include "base/checked.h"
#include "base/map.h"

/* The tensors that have one note, or none. */
typedef struct share {
    const tp_quantized_tensor *first;
    size_t count;
    uint64_t bytes;
} share;

static int find_largest_share(const tp_quantize_job *job, size_t model, share *largest, uint64_t *all_bytes,
                              tp_error *err)
{
    TP_VECTOR(share) shares = {0};
    tp_map places = {0};
    const tp_quantized_tensor *tensor;
    for (size_t i = 0; (tensor = tp_quantize_result_tensor(job->result, model, i)); i++) {
        tp_string note = tp_string_of(tensor->note ? tensor->note : "");
        size_t at = shares.count;
        if (!tp_map_find(&places, note, &at) || at >= shares.count) {
            TP_TRY(tp_map_put(job->arena, &places, note, at, err));
            TP_TRY(TP_PUSH(job->arena, &shares, err, (share){.first = tensor}));
        }
        shares.items[at].count++;
        shares.items[at].bytes += tensor->bytes;
        *all_bytes += tensor->bytes;
        if (shares.items[at].bytes > largest->bytes)
            *largest = shares.items[at];
    }
    return 0;
}

static const char *advice_on(const tp_quantize_target *target, const char *note)
{
    for (const tp_advice *row = target->advice; row && row->note; row++)
        if (strstr(note, row->note))
            return row->advice;
    return "--dry-run lists what becomes of each tensor";
}

int tp_explain_savings(const tp_quantize_job *job, size_t model, tp_error *err)
{
    const tp_quantized_model *written = tp_quantize_result_model(job->result, model);
    double kept = 100 * (double)written->bytes / (double)tp_max(written->source_bytes, 1);
    share largest = {0};
    uint64_t tensor_bytes = 0;
    if (kept <= 90)
        return 0;
    TP_TRY(find_largest_share(job, model, &largest, &tensor_bytes, err));
    uint64_t rest = written->bytes - tp_min(tensor_bytes, written->bytes);
    bool has_cause = largest.first && largest.first->note && largest.bytes >= rest;
    /* Without such a cause only a graph gets a note: whoever asks for a GGUF in F16 expects no saving. */
    if (has_cause)
        tp_info(job->context,
                "the output is %.0f%% of the source, as %s of it is in %zu tensor%s, such as '%s' (%s); %s",
                kept, tp_size_text(largest.bytes).text, largest.count, tp_plural(largest.count),
                largest.first->name, largest.first->note, advice_on(job->target, largest.first->note));
    else if (job->target->is_graph && rest > largest.bytes)
        tp_info(job->context,
                "the output is %.0f%% of the source, as %s of it is the graph and data other than float "
                "weights, which no type shrinks; compressing the file would",
                kept, tp_size_text(rest).text);
    else if (job->target->is_graph)
        tp_info(job->context,
                "the output is %.0f%% of the source, as its weights gain little in %s: they are narrow "
                "already, have few values for each scale, or are stored in two forms; try another type",
                kept, written->label);
    return 0;
}
