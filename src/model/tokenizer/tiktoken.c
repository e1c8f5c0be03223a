/* Byte-level vocabularies that list ranked tokens in base64, and no merges: Kimi's tiktoken.model and
 * Mistral's tekken.json. */
#include "model/tokenizer/vocabulary.h"

#include "base/checked.h"
#include "base/text_file.h"
#include "codec/base64.h"

/* GPT-2's spelling: a printable byte is that character, and the others are numbered from U+0100. */
static uint32_t character_of(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100U + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121U + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

static int put_ranked(tp_vocabulary *vocabulary, uint64_t id, tp_string base64, tp_error *err)
{
    tp_string bytes;
    int status = tp_base64_decode(vocabulary->scratch, base64, &bytes, err);
    TP_TRY(tp_error_at(err, status, "%s: token %zu", vocabulary->path, (size_t)id));
    char *text = tp_arena_alloc(vocabulary->scratch, bytes.size + 2, 2);
    if (!text)
        return tp_fail_memory(err);
    size_t size = 0;
    for (size_t i = 0; i < bytes.size; i++)
        size += tp_utf8_encode(character_of((uint8_t)bytes.data[i]), text + size);
    return tp_vocabulary_put(vocabulary, id, (tp_string){text, size}, TP_TOKEN_NORMAL, err);
}

/* A line is "BASE64 RANK". The special tokens are in tokenizer_config.json. */
int tp_read_tiktoken(tp_vocabulary *vocabulary, const char *path, tp_error *err)
{
    char *rest, *line;
    vocabulary->path = path;
    if (strcmp(tp_vocabulary_class(vocabulary), "TikTokenTokenizer") == 0)
        vocabulary->implied_pre = "kimi-k2";
    TP_TRY(tp_text_load(vocabulary->scratch, path, &rest, err));
    for (size_t number = 1; (line = tp_text_take_line(&rest)); number++) {
        char *unread;
        const char *token = strtok_r(line, " \t", &unread),
                   *number_text = token ? strtok_r(NULL, " \t", &unread) : NULL;
        uint64_t rank;
        if (!token)
            continue;
        if (!number_text || !tp_parse_u64(tp_string_of(number_text), &rank) || rank > INT32_MAX)
            return tp_fail_input(err, "%s: line %zu is not a token and its rank", path, number);
        TP_TRY(put_ranked(vocabulary, rank, tp_string_of(token), err));
    }
    return tp_derive_merges(vocabulary, err);
}

/* The special tokens come first. The file lists more ordinary ones than the model uses. */
int tp_read_tekken(tp_vocabulary *vocabulary, const char *path, tp_error *err)
{
    const tp_json *file;
    uint64_t size, reserved;
    vocabulary->path = path;
    TP_TRY(tp_json_load(vocabulary->scratch, path, &file, err));
    const tp_json *config = tp_json_get(file, "config"), *ranked = tp_json_get(file, "vocab");
    const tp_json *special = tp_json_get(file, "special_tokens");
    if (!tp_json_u64(tp_json_get(config, "default_vocab_size"), &size) ||
        !tp_json_u64(tp_json_get(config, "default_num_special_tokens"), &reserved) || size > INT32_MAX ||
        reserved > size || tp_json_count(special) == 0 || tp_json_count(special) > reserved)
        return tp_fail_input(
            err, "%s: it does not list its special tokens and sizes; use the model's tokenizer.json", path);
    for (size_t id = 0; id < tp_json_count(special); id++) {
        tp_string text = tp_json_string(tp_json_get(tp_json_at(special, id), "token_str"));
        TP_TRY(tp_vocabulary_put(vocabulary, id, text, TP_TOKEN_CONTROL, err));
    }
    for (size_t rank = 0; rank < tp_min(tp_json_count(ranked), size - reserved); rank++)
        TP_TRY(put_ranked(vocabulary, reserved + rank,
                          tp_json_string(tp_json_get(tp_json_at(ranked, rank), "token_bytes")), err));
    vocabulary->implied_pre = "tekken";
    vocabulary->adds_bos = true;
    vocabulary->trained_unknown = "<unk>";
    vocabulary->trained_bos = "<s>";
    vocabulary->trained_eos = "</s>";
    return tp_derive_merges(vocabulary, err);
}
