#include "run/llama/own_text.h"

#include <math.h>

#include "base/checked.h"
#include "metric/divergence.h"
#include "run/llama/corpus.h"

enum {
    LONGEST_DOCUMENT = 256
};

/* One sequence. Its tokens up to `position` have been fed; those beyond are the rest of its opening. */
typedef struct document {
    tp_tokens tokens;
    uint32_t position;
    uint64_t random;
    int32_t sampled;
} document;

typedef struct writing {
    const tp_own_text *text;
    tp_llama *llama;
    tp_arena *arena;
    tp_llama_room room;
    document *documents;
    tp_llama_slot *slots;
    float *logits; /* [sequences, vocabulary] */
    uint64_t started;
    tp_tokens finished;
} writing;

static tp_llama_room room_for(const tp_own_text *text, uint32_t chunk_length)
{
    uint32_t length = (uint32_t)tp_min(LONGEST_DOCUMENT, chunk_length);
    return (tp_llama_room){.sequences = text->sequences, .length = length, .batch = text->sequences};
}

uint64_t tp_own_text_bytes(const tp_own_text *text, const tp_footprint *footprint)
{
    tp_llama_room room = room_for(text, footprint->length);
    return text->chunk_count ? tp_footprint_bytes(footprint, room, 2ULL * room.sequences) : 0;
}

void tp_own_text_widen(tp_own_text *text, const tp_footprint *footprint, uint64_t limit)
{
    tp_own_text wider = *text;
    wider.sequences *= 2;
    if (text->chunk_count * footprint->length >= (size_t)wider.sequences * LONGEST_DOCUMENT &&
        tp_own_text_bytes(&wider, footprint) <= limit)
        *text = wider;
}

/* SplitMix64, in [0, 1). */
static double next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static int begin_document(writing *job, document *next, tp_error *err)
{
    const tp_llama_facts *facts = &job->llama->facts;
    tp_opening opening = tp_opening_at(job->text->purpose, job->started);
    next->tokens.count = next->position = 0;
    next->random = job->started++ << 1 | job->text->purpose;
    if (facts->adds_bos && facts->bos >= 0)
        TP_TRY(TP_PUSH(job->arena, &next->tokens, err, facts->bos));

    tp_string text = {0};
    const char *turn[] = {"user", opening.text};
    if (opening.is_request)
        TP_TRY(tp_llama_format_chat(job->llama, job->arena, &(tp_names){turn, 2, 2}, true, &text, err));
    if (text.size == 0) {
        const char *plain = opening.is_request
                                ? tp_arena_printf(job->arena, "Question: %s\nAnswer:", opening.text)
                                : opening.text;
        if (!plain)
            return tp_fail_memory(err);
        text = tp_string_of(plain);
    }
    TP_TRY(tp_llama_tokenize(job->llama, job->arena, text, TP_LLAMA_PARSE_SPECIAL, &next->tokens, err));
    if (next->tokens.count == 0)
        return tp_fail_input(err, "%s: its tokenizer gives no tokens for a text",
                             job->llama->model->gguf->location);
    return 0;
}

static int save_document(writing *job, const int32_t *tokens, size_t count, tp_error *err)
{
    tp_string text;
    TP_TRY(tp_llama_detokenize(job->llama, job->arena, tokens, count, &text, err));
    tp_json_writer json = {0};
    tp_json_begin_object(&json);
    tp_json_put_string(tp_json_put_key(&json, "text"), text);
    tp_json_put_u64(tp_json_put_key(&json, TP_OWN_TEXT_KEY), TP_OWN_TEXT_VERSION);
    tp_json_end_object(&json);
    int status = tp_buffer_check(&json.text, err);
    if (status == 0)
        tp_buffer_printf(job->text->saved, "%s\n", json.text.data);
    tp_buffer_free(&json.text);
    return status < 0 ? status : tp_buffer_check(job->text->saved, err);
}

/* Documents are joined as corpus.c joins them: by their BOS, or else by EOS. */
static int finish_document(writing *job, const document *done, tp_error *err)
{
    const tp_llama_facts *facts = &job->llama->facts;
    size_t count = done->position, skipped = facts->adds_bos && facts->bos >= 0;
    if (count <= skipped)
        return 0;
    if (!facts->adds_bos && facts->eos >= 0 && job->finished.count)
        TP_TRY(TP_PUSH(job->arena, &job->finished, err, facts->eos));
    for (size_t i = 0; i < count; i++)
        TP_TRY(TP_PUSH(job->arena, &job->finished, err, done->tokens.items[i]));
    return job->text->saved ? save_document(job, done->tokens.items + skipped, count - skipped, err) : 0;
}

/* At temperature 1, so that the text is as varied as the model believes text to be. */
static int sample(void *user, uint64_t index, tp_worker *worker, tp_error *err)
{
    (void)worker;
    writing *job = user;
    document *current = &job->documents[index];
    size_t vocabulary = job->llama->facts.vocabulary, token = 0, best;
    float *row = job->logits + index * vocabulary;
    if (!tp_log_softmax(row, vocabulary, &best))
        return tp_llama_fail_not_finite(job->llama, "its logits", err);
    double rest = next_random(&current->random);
    while (token < vocabulary && (rest -= expf(row[token])) >= 0)
        token++;
    current->sampled = (int32_t)(token < vocabulary ? token : best);
    return 0;
}

static bool is_end(const tp_llama_facts *facts, int32_t token)
{
    for (uint32_t i = 0; i < facts->end_count; i++)
        if (facts->ends[i] == token)
            return true;
    return false;
}

/* A document that ends is replaced at once, which keeps the batch full. */
static int advance(writing *job, document *current, tp_error *err)
{
    bool is_writing = ++current->position == current->tokens.count;
    if (current->position == job->room.length ||
        (is_writing && is_end(&job->llama->facts, current->sampled))) {
        TP_TRY(finish_document(job, current, err));
        return begin_document(job, current, err);
    }
    return is_writing ? TP_PUSH(job->arena, &current->tokens, err, current->sampled) : 0;
}

static int step(writing *job, tp_error *err)
{
    uint32_t count = job->room.sequences;
    for (uint32_t i = 0; i < count; i++) {
        const document *current = &job->documents[i];
        job->slots[i] = (tp_llama_slot){current->tokens.items[current->position], (int32_t)current->position,
                                        (int32_t)i, true};
    }
    tp_llama_batch batch = {.decoding.slot_count = count, .slots = job->slots, .outputs = job->logits};
    TP_TRY(tp_llama_decode(job->llama, &batch, err));
    TP_TRY(tp_parallel_for(job->llama->context, count, sample, job, err));
    for (uint32_t i = 0; i < count; i++)
        TP_TRY(advance(job, &job->documents[i], err));
    return 0;
}

static int write_documents(writing *job, size_t tokens, tp_error *err)
{
    uint32_t count = job->room.sequences;
    job->documents = TP_NEW_ARRAY(job->arena, document, count);
    job->slots = TP_NEW_ARRAY(job->arena, tp_llama_slot, count);
    job->logits = TP_NEW_ARRAY(job->arena, float, (size_t)count * job->llama->facts.vocabulary);
    if (!job->documents || !job->slots || !job->logits)
        return tp_fail_memory(err);
    TP_TRY(tp_llama_reserve(job->llama, job->room, err));
    for (uint32_t i = 0; i < count; i++)
        TP_TRY(begin_document(job, &job->documents[i], err));
    /* One step more, since a last document may hold nothing but its BOS. */
    tp_progress progress = {job->llama->context, "generating", tp_round_up(tokens, count) + count, 0};
    for (uint64_t done = 0; done < progress.total; done += count) {
        TP_TRY(step(job, err));
        TP_TRY(tp_progress_advance(&progress, count, err));
    }
    for (uint32_t i = 0; i < count; i++)
        TP_TRY(finish_document(job, &job->documents[i], err));
    job->finished.count = tp_min(job->finished.count, tokens);
    return 0;
}

int tp_own_text_write(const tp_own_text *text, tp_llama *llama, tp_arena *arena, tp_chunks *chunks,
                      tp_error *err)
{
    tp_arena scratch = {0};
    writing job = {.text = text, .llama = llama, .arena = &scratch, .room = room_for(text, chunks->length)};
    int status = write_documents(&job, text->chunk_count * chunks->length, err);
    if (status == 0)
        status = tp_chunks_add(llama, arena, &job.finished, chunks, err);
    tp_arena_free(&scratch);
    return status;
}
