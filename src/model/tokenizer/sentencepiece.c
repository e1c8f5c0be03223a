/* tokenizer.model, a protobuf message:
 *
 *   1 piece, repeated, in the order of the ids: 1 text, 2 score, 3 type
 *   2 trainer: 3 algorithm, 35 byte fallback, 40 unknown id, 41 BOS id, 42 EOS id
 *   3 normalizer: 2 charsmap, 3 whether a space is put before the text, 4 whether extra ones are removed
 */
#include "model/tokenizer/vocabulary.h"

#include <math.h>

#include "base/checked.h"
#include "codec/protobuf.h"
#include "kernel/half.h"

enum {
    ALGORITHM_UNIGRAM = 1,
    ALGORITHM_BPE = 2,
};

typedef struct specification {
    uint64_t algorithm, byte_fallback, unknown_id, bos_id, eos_id;
    bool has_trainer;
} specification;

static int read_piece(tp_vocabulary *vocabulary, tp_reader *reader, tp_pb_span message, tp_error *err)
{
    tp_string text = {"", 0};
    float score = 0;
    uint64_t type = TP_TOKEN_NORMAL, id = vocabulary->size;
    for (tp_pb_field field; tp_pb_next(reader, &message, &field);)
        if (field.number == 1 && field.wire_type == TP_WIRE_BYTES)
            text = tp_pb_string(reader, vocabulary->scratch, &field);
        else if (field.number == 2 && field.wire_type == TP_WIRE_FIXED32)
            score = tp_f32_from_bits((uint32_t)field.value);
        else if (field.number == 3 && field.wire_type == TP_WIRE_VARINT)
            type = field.value;
    TP_TRY(reader->status);
    if (text.size == 0 || type < TP_TOKEN_NORMAL || type > TP_TOKEN_BYTE || isnan(score))
        return tp_fail_input(err, "piece %zu has no valid text, type or score", (size_t)id);
    if (id < vocabulary->run->rows)
        vocabulary->scores[id] = score;
    return tp_vocabulary_put(vocabulary, id, text, (tp_token_type)type, err);
}

static void read_trainer(tp_reader *reader, tp_pb_span message, specification *spec)
{
    spec->has_trainer = true;
    for (tp_pb_field field; tp_pb_next(reader, &message, &field);)
        if (field.number == 3)
            spec->algorithm = field.value;
        else if (field.number == 35)
            spec->byte_fallback = field.value;
        else if (field.number == 40)
            spec->unknown_id = field.value;
        else if (field.number == 41)
            spec->bos_id = field.value;
        else if (field.number == 42)
            spec->eos_id = field.value;
}

static void read_normalizer(tp_vocabulary *vocabulary, tp_reader *reader, tp_pb_span message)
{
    vocabulary->merges_blanks = true;
    for (tp_pb_field field; tp_pb_next(reader, &message, &field);)
        if (field.number == 2 && field.wire_type == TP_WIRE_BYTES)
            vocabulary->charsmap = tp_pb_string(reader, vocabulary->scratch, &field);
        else if (field.number == 3)
            vocabulary->has_dummy_prefix = field.value != 0;
        else if (field.number == 4)
            vocabulary->merges_blanks = field.value != 0;
}

static int read_message(tp_vocabulary *vocabulary, const tp_source *source, specification *spec,
                        tp_error *err)
{
    tp_reader reader;
    tp_pb_span message = {0, source->size};
    tp_reader_init(&reader, source, 0, err);
    for (tp_pb_field field; tp_pb_next(&reader, &message, &field);)
        if (field.number == 1)
            TP_TRY(read_piece(vocabulary, &reader, field.payload, err));
        else if (field.number == 2)
            read_trainer(&reader, field.payload, spec);
        else if (field.number == 3)
            read_normalizer(vocabulary, &reader, field.payload);
    TP_TRY(reader.status);
    /* The trainer comes after the pieces, so this also finds a file that was cut between two of them. */
    return spec->has_trainer && vocabulary->size ? 0 : tp_fail_input(err, "it ends early, as if truncated");
}

static int read_file(tp_vocabulary *vocabulary, specification *spec, tp_error *err)
{
    const tp_source *source;
    TP_TRY(tp_source_open(vocabulary->scratch, vocabulary->path, &source, err));
    TP_TRY(tp_source_refuse_impostor(source, err));
    if (source->size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the file is over the limit of %s",
                       tp_size_text(TP_MAX_TEXT_BYTES).text);
    int status = read_message(vocabulary, source, spec, err);
    if (status == TP_ERR_INPUT)
        tp_error_append(err, "; this is not a whole SentencePiece model");
    return status;
}

static const char *text_of(const tp_vocabulary *vocabulary, uint64_t id)
{
    return id < tp_min(vocabulary->size, vocabulary->run->rows) ? vocabulary->texts[id].data : NULL;
}

/* Where there is a tokenizer.json, it says which pieces stay whole. */
static int settle_user_defined(tp_vocabulary *vocabulary, tp_error *err)
{
    for (size_t id = 0; id < tp_min(vocabulary->size, vocabulary->run->rows); id++) {
        if (vocabulary->types[id] != TP_TOKEN_USER_DEFINED)
            continue;
        vocabulary->types[id] = TP_TOKEN_NORMAL;
        if (!vocabulary->description)
            TP_TRY(tp_keep_token_whole(vocabulary, id, err));
    }
    return 0;
}

static int check_algorithm(tp_vocabulary *vocabulary, const specification *spec, tp_error *err)
{
    if (spec->algorithm == ALGORITHM_UNIGRAM) {
        vocabulary->kind = TP_VOCABULARY_UNIGRAM;
        return spec->byte_fallback ? tp_lose_byte_fallback(vocabulary, err) : 0;
    }
    vocabulary->kind = TP_VOCABULARY_SENTENCEPIECE;
    if (spec->algorithm != ALGORITHM_BPE)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: this is a model of whole words or characters; BPE and Unigram are supported",
                       vocabulary->path);
    if (spec->byte_fallback)
        return 0;
    return tp_mismatch(
        vocabulary->run->context, err,
        "%s: there is no byte fallback, so llama.cpp would fail on characters outside the vocabulary",
        vocabulary->path);
}

int tp_read_sentencepiece(tp_vocabulary *vocabulary, const char *path, tp_error *err)
{
    specification spec = {.algorithm = ALGORITHM_UNIGRAM, .bos_id = 1, .eos_id = 2};
    vocabulary->has_dummy_prefix = vocabulary->adds_bos = true;
    vocabulary->path = path;
    int status = read_file(vocabulary, &spec, err);
    TP_TRY(tp_error_at(err, status, "%s", path));
    TP_TRY(check_algorithm(vocabulary, &spec, err));
    vocabulary->trained_unknown = text_of(vocabulary, spec.unknown_id);
    vocabulary->trained_bos = text_of(vocabulary, spec.bos_id);
    vocabulary->trained_eos = text_of(vocabulary, spec.eos_id);
    return settle_user_defined(vocabulary, err);
}
