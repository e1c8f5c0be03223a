/* Legacy files hold each token as the text that it prints. GGUF wants SentencePiece's own pieces back. */
#include "format/ggml/vocabulary.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/checked.h"

enum {
    NORMAL = 1,
    UNKNOWN = 2,
    CONTROL = 3,
    UNUSED = 5,
    BYTE = 6,
};

#define SPACE_MARK "\xE2\x96\x81"
#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

static const char *const first_tokens[] = {"<unk>", "<s>", "</s>"};

/* The next 256 tokens are bytes. The first converter lost those that are not text by themselves. */
static bool is_byte_token(uint32_t id, tp_string text)
{
    uint32_t byte = id - (uint32_t)TP_COUNT_OF(first_tokens);
    return byte < 256 && ((text.size == 1 && (uint8_t)text.data[0] == byte) ||
                          (byte >= 128 && tp_string_is(text, REPLACEMENT_CHARACTER)));
}

/* Returns the token's type. */
static int32_t spell(tp_buffer *piece, uint32_t id, tp_string text)
{
    if (id < TP_COUNT_OF(first_tokens)) {
        tp_buffer_add_text(piece, first_tokens[id]);
        return id ? CONTROL : UNKNOWN;
    }
    if (is_byte_token(id, text)) {
        tp_buffer_printf(piece, "<0x%02zX>", id - TP_COUNT_OF(first_tokens));
        return BYTE;
    }
    for (size_t i = 0; i < text.size; i++)
        tp_buffer_add(piece, text.data[i] == ' ' ? SPACE_MARK : text.data + i, text.data[i] == ' ' ? 3 : 1);
    return NORMAL;
}

/* Earlier tokens merge first, except that LLaMA's runs of spaces merge last. */
static float likely_score(uint32_t id, tp_string text)
{
    size_t spaces = 0;
    while (spaces < text.size && text.data[spaces] == ' ')
        spaces++;
    return spaces && spaces == text.size ? -1e9F : -(float)id;
}

typedef struct vocabulary {
    tp_string *pieces;
    float *scores;
    int32_t *types;
    size_t unusable;
} vocabulary;

/* The header was checked when it was read. */
static int convert_tokens(tp_arena *arena, const tp_ggml_header *header, tp_buffer *piece, vocabulary *v,
                          tp_error *err)
{
    tp_map seen = {0};
    const char *at = header->bytes.data + header->tokens_start;
    for (uint32_t id = 0; id < header->sizes.n_vocab; id++) {
        tp_string text = {at + 4, tp_load_le(at, 4)};
        at = text.data + text.size;
        piece->size = 0;
        v->types[id] = spell(piece, id, text);
        v->scores[id] = v->types[id] == NORMAL ? likely_score(id, text) : 0;
        if (header->version) {
            memcpy(&v->scores[id], at, sizeof(float));
            at += sizeof(float);
        }
        /* llama.cpp refuses a vocabulary in which a piece occurs twice. */
        if (!piece->size || tp_map_find(&seen, (tp_string){piece->data, piece->size}, NULL)) {
            piece->size = 0;
            tp_buffer_printf(piece, "[UNUSED %" PRIu32 "]", id);
            v->types[id] = UNUSED;
            v->unusable++;
        }
        TP_TRY(tp_buffer_check(piece, err));
        v->pieces[id] = (tp_string){tp_arena_copy(arena, piece->data, piece->size), piece->size};
        TP_TRY(v->pieces[id].data ? tp_map_put(arena, &seen, v->pieces[id], 0, err) : tp_fail_memory(err));
    }
    return 0;
}

int tp_ggml_set_vocabulary(tp_metadata *metadata, const tp_ggml_header *header, const tp_context *context,
                           tp_error *err)
{
    tp_arena *arena = metadata->arena;
    size_t count = header->sizes.n_vocab;
    vocabulary v = {TP_NEW_ARRAY(arena, tp_string, count), TP_NEW_ARRAY(arena, float, count),
                    TP_NEW_ARRAY(arena, int32_t, count), 0};
    if (!v.pieces || !v.scores || !v.types)
        return tp_fail_memory(err);
    tp_buffer piece = {0};
    int status = convert_tokens(arena, header, &piece, &v, err);
    tp_buffer_free(&piece);
    TP_TRY(status);
    if (v.unusable)
        tp_warn(context, "%zu empty or repeated token%s marked as unused", v.unusable,
                v.unusable == 1 ? " is" : "s are");

    TP_TRY(tp_metadata_set_text(metadata, "tokenizer.ggml.model", "llama", err));
    TP_TRY(tp_metadata_set_text(metadata, "tokenizer.ggml.pre", "default", err));
    TP_TRY(tp_metadata_set(metadata, "tokenizer.ggml.tokens",
                           (tp_value){TP_VALUE_STRING, true, count, v.pieces}, err));
    TP_TRY(tp_metadata_set(metadata, "tokenizer.ggml.scores", (tp_value){TP_VALUE_F32, true, count, v.scores},
                           err));
    TP_TRY(tp_metadata_set(metadata, "tokenizer.ggml.token_type",
                           (tp_value){TP_VALUE_I32, true, count, v.types}, err));
    TP_TRY(tp_metadata_set_u32(metadata, "tokenizer.ggml.unknown_token_id", 0, err));
    TP_TRY(tp_metadata_set_u32(metadata, "tokenizer.ggml.bos_token_id", 1, err));
    return tp_metadata_set_u32(metadata, "tokenizer.ggml.eos_token_id", 2, err);
}
