#include "run/llama/collect.h"

#include <math.h>

#include "base/checked.h"
#include "base/clock.h"
#include "run/llama/accumulator.h"
#include "run/llama/own_text.h"

/* A chunk's rows as they arrive and once more by expert, and the borrowing at the end of a pass. */
static uint64_t working_bytes(const tp_survey *survey, uint32_t chunk_length)
{
    uint64_t most = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const tp_statistics_input *input = &survey->inputs[i];
        uint64_t rows = (uint64_t)ceil(survey->uses[i].per_token) * chunk_length;
        most = tp_max(most, 2 * rows * input->length * sizeof(float) + tp_accumulator_bytes_to_write(input));
    }
    return most;
}

uint64_t tp_collection_least_bytes(const tp_survey *survey, uint32_t chunk_length)
{
    uint64_t most = 0;
    for (size_t i = 0; i < survey->count; i++)
        most = tp_max(most, tp_accumulator_bytes(&survey->inputs[i]));
    return most + working_bytes(survey, chunk_length);
}

/* A pass runs the model only as far as its last input. So they are filled from the end, and the one that is
 * left short is the cheapest. */
int tp_collection_plan(tp_collection *collection, tp_arena *arena, uint64_t limit, tp_error *err)
{
    const tp_survey *survey = collection->survey;
    uint64_t working = working_bytes(survey, collection->chunks->length), used = 0;
    for (size_t end = survey->count; end > 0; end--) {
        uint64_t bytes = tp_accumulator_bytes(&survey->inputs[end - 1]);
        if (end == survey->count || used + bytes > limit) {
            TP_TRY(TP_PUSH(arena, &collection->pass_ends, err, end));
            used = working;
        }
        used += bytes;
        collection->bytes = tp_max(collection->bytes, used);
    }
    return 0;
}

typedef struct pass {
    tp_llama *llama;
    size_t count;
    tp_accumulator *accumulators;
    tp_llama_slot *slots;
    tp_llama_batch batch;
    uint32_t first_output;
    double adding_seconds;
} pass;

static int on_input(void *user, const tp_llama_input *input, tp_error *err)
{
    pass *current = user;
    double start = tp_now();
    int status = tp_accumulator_add(&current->accumulators[input->event.tap], current->llama, input, err);
    current->adding_seconds += tp_now() - start;
    return status;
}

static int begin_pass(tp_arena *arena, const tp_collection *collection, size_t first, size_t end, pass *made,
                      tp_error *err)
{
    const tp_survey *survey = collection->survey;
    uint32_t length = collection->chunks->length, events = 0;
    tp_llama_tap *taps = TP_NEW_ARRAY(arena, tp_llama_tap, end - first);
    *made = (pass){.llama = collection->llama,
                   .count = end - first,
                   .accumulators = TP_NEW_ARRAY(arena, tp_accumulator, end - first),
                   .slots = TP_NEW_ARRAY(arena, tp_llama_slot, length)};
    if (!taps || !made->accumulators || !made->slots)
        return tp_fail_memory(err);
    for (size_t i = 0; i < made->count; i++) {
        taps[i] = tp_tap_of(survey->inputs[first + i].weights.items[0]);
        events += survey->uses[first + i].events;
        TP_TRY(tp_accumulator_init(arena, &survey->inputs[first + i], &made->accumulators[i], err));
    }
    made->batch =
        (tp_llama_batch){.decoding = {length, (uint32_t)made->count, TP_LLAMA_COLLECT, .last_event = events},
                         .slots = made->slots,
                         .taps = taps,
                         .on_event = on_input,
                         .user = made};
    return 0;
}

/* The last layer sees only the tokens whose outputs are asked for. */
static int read_chunk(pass *current, const int32_t *tokens, tp_error *err)
{
    tp_llama_fill_slots(current->slots, tokens, current->batch.decoding.slot_count, 0, current->first_output);
    return tp_llama_decode(current->llama, &current->batch, err);
}

/* The share of the model's work that comes before the product with input `index`. */
static double share_before(const tp_collection *collection, size_t index)
{
    const tp_survey *survey = collection->survey;
    double before = 0, all = 0;
    for (size_t i = 0; i < survey->count; i++) {
        before += i < index ? survey->uses[i].work : 0;
        all += survey->uses[i].work;
    }
    return collection->llama->facts.has_gpu || index == 0 ? 1 : before / all;
}

static double adding_work(const tp_survey *survey, size_t index)
{
    const tp_statistics_input *input = &survey->inputs[index];
    double length = (double)input->length;
    return survey->uses[index].per_token * length * (input->has_covariance ? length : 1);
}

/* Seconds for a token, in the engine up to the pass's input. */
static int time_tokens(pass *trial, const int32_t *tokens, uint32_t count, double *seconds, tp_error *err)
{
    trial->batch.decoding.slot_count = count;
    trial->first_output = trial->llama->model->embeds ? 0 : count - 1;
    trial->adding_seconds = 0;
    double start = tp_now();
    TP_TRY(read_chunk(trial, tokens, err));
    *seconds = (tp_now() - start - trial->adding_seconds) / count;
    return 0;
}

static int time_start(tp_arena *arena, const tp_collection *collection, tp_speed *speed, tp_error *err)
{
    const tp_survey *survey = collection->survey;
    uint32_t length = collection->chunks->length, few = (uint32_t)tp_min(length, TP_OWN_TEXT_LEAST_SEQUENCES);
    size_t index = tp_min(survey->count - 1, tp_max(4, survey->count / 10));
    int32_t *tokens = TP_NEW_ARRAY(arena, int32_t, length);
    pass trial;
    TP_TRY(tokens ? begin_pass(arena, collection, index, index + 1, &trial, err) : tp_fail_memory(err));
    for (uint32_t i = 0; i < length; i++)
        tokens[i] = (int32_t)(i % collection->llama->facts.vocabulary);
    /* The first run pays for starting threads and touching memory. */
    TP_TRY(time_tokens(&trial, tokens, few, &speed->writing, err));
    TP_TRY(time_tokens(&trial, tokens, few, &speed->writing, err));
    TP_TRY(time_tokens(&trial, tokens, length, &speed->reading, err));
    speed->writing /= share_before(collection, index);
    speed->reading /= share_before(collection, index);
    speed->collecting = 0;
    for (size_t i = 0; i < survey->count; i++)
        speed->collecting +=
            trial.adding_seconds / length * adding_work(survey, i) / adding_work(survey, index);
    for (size_t i = 0; i < collection->pass_ends.count; i++)
        speed->collecting += speed->reading * share_before(collection, collection->pass_ends.items[i] - 1);
    return 0;
}

int tp_collection_time(const tp_collection *collection, tp_speed *speed, tp_error *err)
{
    tp_arena arena = {0};
    int status = time_start(&arena, collection, speed, err);
    tp_arena_free(&arena);
    return status;
}

static int run_pass(tp_arena *arena, tp_collection *collection, size_t number, tp_statistics_writer *file,
                    tp_progress *progress, tp_error *err)
{
    const size_t *ends = collection->pass_ends.items;
    size_t first = number + 1 < collection->pass_ends.count ? ends[number + 1] : 0;
    pass current;
    TP_TRY(begin_pass(arena, collection, first, ends[number], &current, err));
    for (size_t i = 0; i < tp_chunks_count(collection->chunks); i++) {
        TP_TRY(read_chunk(&current, tp_chunk_at(collection->chunks, i), err));
        TP_TRY(tp_progress_advance(progress, collection->chunks->length, err));
    }
    for (size_t i = 0; i < current.count; i++) {
        TP_TRY(tp_check_cancelled(collection->llama->context, err));
        TP_TRY(tp_accumulator_write(&current.accumulators[i], file, &collection->borrowed_experts, err));
    }
    return 0;
}

int tp_collection_run(tp_collection *collection, tp_statistics_writer *file, tp_error *err)
{
    size_t passes = collection->pass_ends.count;
    tp_progress progress = {collection->llama->context, "calibrating",
                            passes * collection->chunks->tokens.count, 0};
    for (size_t number = passes; number-- > 0;) {
        tp_arena arena = {0};
        int status = run_pass(&arena, collection, number, file, &progress, err);
        tp_arena_free(&arena);
        TP_TRY(status);
    }
    return 0;
}
