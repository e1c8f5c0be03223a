#include "run/llama/corpus.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/crc.h"
#include "base/path.h"
#include "base/text_file.h"

enum {
    MARKED_BYTES = 4096,
    FIRST_READ_BYTES = 1 << 20,
    BYTES_PER_TOKEN = 4, /* a first guess */
    SPARE_TOKENS = 64,   /* before a cut in a text, which may change the last few */
};

static int add_path(tp_arena *arena, const char *path, unsigned depth, tp_corpus *corpus, tp_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return tp_fail_errno(err, "%s: cannot read the text", path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return tp_fail_input(err, "%s: not a regular file; save the text to one first", path);
    if (S_ISREG(status.st_mode))
        return TP_PUSH(arena, &corpus->files, err,
                       (tp_corpus_file){.path = path, .size = (uint64_t)status.st_size});
    if (depth == TP_MAX_NESTING)
        return tp_fail_input(err, "%s: the folders are nested too deeply, or link to themselves", path);
    tp_names names = {0};
    TP_TRY(tp_path_list(arena, path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *inner = tp_path_join(arena, path, names.items[i]);
        TP_TRY(inner ? add_path(arena, inner, depth + 1, corpus, err) : tp_fail_memory(err));
    }
    return 0;
}

int tp_corpus_open(tp_arena *arena, const char *const *paths, tp_corpus *corpus, tp_error *err)
{
    *corpus = (tp_corpus){.paths = paths};
    for (; paths && *paths; paths++) {
        uint64_t bytes = 0;
        size_t first = corpus->files.count;
        TP_TRY(add_path(arena, *paths, 0, corpus, err));
        for (size_t i = first; i < corpus->files.count; i++)
            bytes += corpus->files.items[i].size;
        if (bytes == 0)
            return tp_fail_input(err, "%s: empty; --text needs a file of text, or a folder of them", *paths);
    }
    return 0;
}

int tp_corpus_protect(const tp_corpus *corpus, tp_outputs *outputs, tp_error *err)
{
    for (size_t i = 0; i < corpus->files.count; i++)
        TP_TRY(tp_outputs_protect(outputs, corpus->files.items[i].path, err));
    return 0;
}

typedef struct reading {
    tp_llama *llama;
    tp_arena scratch; /* for one file */
    tp_tokens tokens;
    size_t wanted;
    bool is_cut;    /* the file goes on beyond what was loaded */
    bool is_enough; /* all the same */
    uint32_t crc;
    size_t marked_bytes;
    bool is_own_text;
    bool lacks_chat_format;
} reading;

static int tokenize_start(reading *read, tp_string text, uint32_t flags, tp_error *err)
{
    size_t first = read->tokens.count, enough = read->wanted + SPARE_TOKENS;
    for (size_t size = (enough - first) * BYTES_PER_TOKEN;; size *= 2) {
        size_t end = tp_min(size, text.size);
        while (end < text.size && (text.data[end] & 0xC0) == 0x80)
            end++;
        read->tokens.count = first;
        TP_TRY(tp_llama_tokenize(read->llama, &read->scratch, (tp_string){text.data, end}, flags,
                                 &read->tokens, err));
        if (end == text.size || read->tokens.count >= enough)
            return 0;
    }
}

/* A model that starts each text with BOS needs no other separator. */
static int add_document(reading *read, tp_string text, bool has_special_tokens, tp_error *err)
{
    const tp_llama_facts *facts = &read->llama->facts;
    size_t marked = tp_min(text.size, MARKED_BYTES - read->marked_bytes);
    read->crc = tp_crc32(read->crc, text.data, marked);
    read->marked_bytes += marked;
    if (text.size == 0 || read->tokens.count >= read->wanted)
        return 0;
    int32_t separator = facts->adds_bos ? facts->bos : read->tokens.count ? facts->eos : -1;
    if (separator >= 0 && !read->llama->model->embeds)
        TP_TRY(TP_PUSH(&read->scratch, &read->tokens, err, separator));
    return tokenize_start(read, text, has_special_tokens ? TP_LLAMA_PARSE_SPECIAL : 0, err);
}

/* A string, or a list of strings and of parts, of which the texts count. NULL when memory runs out. */
static const char *content_of(tp_arena *arena, const tp_json *content)
{
    const char *text = tp_json_is(content, TP_JSON_STRING) ? tp_json_text(content) : "";
    for (size_t i = 0; text && tp_json_is(content, TP_JSON_ARRAY) && i < tp_json_count(content); i++) {
        const tp_json *item = tp_json_at(content, i);
        const char *part = tp_json_text(tp_json_is(item, TP_JSON_STRING) ? item : tp_json_get(item, "text"));
        text = part ? tp_arena_printf(arena, "%s%s", text, part) : text;
    }
    return text;
}

static int add_plain_chat(reading *read, const tp_names *messages, tp_error *err)
{
    tp_buffer text = {0};
    read->lacks_chat_format = true;
    for (size_t i = 0; i < messages->count; i += 2)
        tp_buffer_printf(&text, "%s: %s\n\n", messages->items[i], messages->items[i + 1]);
    int status = tp_buffer_check(&text, err);
    if (status == 0)
        status = add_document(read, (tp_string){text.data, text.size}, false, err);
    tp_buffer_free(&text);
    return status;
}

static int add_chat(reading *read, const tp_json *list, tp_error *err)
{
    tp_names messages = {0};
    bool has_content = false;
    for (size_t i = 0; i < tp_json_count(list); i++) {
        const tp_json *message = tp_json_at(list, i);
        const tp_json *given = tp_json_get(message, "content");
        const char *role = tp_json_text(tp_json_get(message, "role")),
                   *content = content_of(&read->scratch, given);
        /* One that only calls a tool has none. */
        has_content |= tp_json_is(given, TP_JSON_STRING) || (content && *content);
        if (!role)
            return tp_fail_input(err, "each of the \"messages\" needs a \"role\" and a \"content\"");
        TP_TRY(content ? TP_PUSH(&read->scratch, &messages, err, role) : tp_fail_memory(err));
        TP_TRY(TP_PUSH(&read->scratch, &messages, err, content));
    }
    if (messages.count == 0)
        return 0;
    if (!has_content)
        return tp_fail_input(err, "none of the \"messages\" has text in its \"content\"");
    tp_string text;
    TP_TRY(tp_llama_format_chat(read->llama, &read->scratch, &messages, false, &text, err));
    return text.size ? add_document(read, text, true, err) : add_plain_chat(read, &messages, err);
}

static int add_record(reading *read, const tp_json *record, tp_error *err)
{
    const tp_json *text = tp_json_get(record, "text"), *messages = tp_json_get(record, "messages");
    uint64_t version = 0;
    if (tp_json_u64(tp_json_get(record, TP_OWN_TEXT_KEY), &version) && version > TP_OWN_TEXT_VERSION)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "this text was saved by a newer tensorpress");
    read->is_own_text |= version != 0;
    if (tp_json_is(messages, TP_JSON_ARRAY))
        return add_chat(read, messages, err);
    if (tp_json_is(text, TP_JSON_STRING))
        return add_document(read, tp_json_string(text), version != 0, err);
    return tp_fail_input(err, "a record needs a string \"text\" or a list \"messages\"");
}

static bool has_enough(const reading *read)
{
    return read->tokens.count >= read->wanted && read->marked_bytes == MARKED_BYTES;
}

static int read_record_lines(reading *read, char *text, tp_error *err)
{
    char *line;
    for (size_t number = 1; !has_enough(read) && (line = tp_text_take_line(&text)); number++) {
        const tp_json *record;
        if (line[strspn(line, " \t")] == '\0' || (read->is_cut && !*text))
            continue;
        int status = tp_json_parse(&read->scratch, line, strlen(line), &record, err);
        if (status == 0)
            status = add_record(read, record, err);
        TP_TRY(tp_error_at(err, status, "the record on line %zu", number));
    }
    read->is_enough = has_enough(read);
    return 0;
}

static int read_record_array(reading *read, char *text, tp_error *err)
{
    const tp_json *records;
    if (read->is_cut)
        return 0;
    TP_TRY(tp_json_parse(&read->scratch, text, strlen(text), &records, err));
    for (size_t i = 0; !has_enough(read) && i < tp_json_count(records); i++) {
        int status = add_record(read, tp_json_at(records, i), err);
        TP_TRY(tp_error_at(err, status, "record %zu", i + 1));
    }
    return 0;
}

/* Lines end in LF, but for the last, as llama.cpp's programs have it. */
static int read_plain(reading *read, char *text, tp_error *err)
{
    char *rest = text, *end = text;
    for (char *line; (line = tp_text_take_line(&rest));) {
        size_t length = strlen(line);
        if (line != text)
            *end++ = '\n';
        memmove(end, line, length + 1);
        end += length;
    }
    TP_TRY(add_document(read, (tp_string){text, (size_t)(end - text)}, false, err));
    read->is_enough = read->tokens.count >= read->wanted + SPARE_TOKENS;
    return 0;
}

static int read_text(reading *read, const char *path, uint64_t size, tp_error *err)
{
    char *text;
    TP_TRY(tp_text_load_start(&read->scratch, path, size, &text, err));
    bool has_records = tp_ends_with_nocase(path, ".jsonl") || tp_ends_with_nocase(path, ".ndjson") ||
                       tp_ends_with_nocase(path, ".json");
    int status = !has_records                           ? read_plain(read, text, err)
                 : text[strspn(text, " \t\r\n")] == '[' ? read_record_array(read, text, err)
                                                        : read_record_lines(read, text, err);
    return tp_error_at(err, status, "%s", path);
}

/* A corpus may be far larger than the memory, and only its start is wanted. */
static int read_start(reading *read, const tp_corpus_file *file, tp_error *err)
{
    for (uint64_t size = FIRST_READ_BYTES;; size *= 2) {
        tp_arena_free(&read->scratch);
        *read = (reading){.llama = read->llama, .wanted = read->wanted, .is_cut = size < file->size};
        TP_TRY(read_text(read, file->path, size, err));
        if (!read->is_cut || read->is_enough)
            return 0;
    }
}

static int read_file(tp_corpus_file *file, tp_llama *llama, tp_arena *arena, size_t wanted, tp_error *err)
{
    reading read = {.llama = llama, .wanted = wanted};
    int status = read_start(&read, file, err);
    for (size_t i = 0; status == 0 && i < tp_min(wanted, read.tokens.count); i++)
        status = TP_PUSH(arena, &file->tokens, err, read.tokens.items[i]);
    tp_arena_free(&read.scratch);
    TP_TRY(status);
    if (read.lacks_chat_format)
        tp_info(llama->context,
                "%s: llama.cpp knows no chat format for this model, so each message is read "
                "as 'role: content'",
                file->path);
    file->mark = read.is_own_text ? TP_OWN_TEXT_MARK : tp_arena_printf(arena, "[%08x]", read.crc);
    return file->mark ? 0 : tp_fail_memory(err);
}

typedef struct turn {
    uint64_t rank;
    size_t file;
} turn;

static int compare_turns(const void *a, const void *b)
{
    const turn *first = a, *second = b;
    if (first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return first->file < second->file ? -1 : 1;
}

/* Small files go first, and leave what they cannot fill to the others. Where there are more files than
 * chunks, steps of the golden ratio spread the choice over all of them. */
static int read_shares(tp_corpus *corpus, tp_llama *llama, tp_arena *arena, size_t chunks, size_t room,
                       tp_error *err)
{
    size_t count = corpus->files.count, left = chunks * room;
    turn *turns = TP_NEW_ARRAY(arena, turn, count);
    if (!turns)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        turns[i] = (turn){count > chunks ? i * 0x9E3779B97F4A7C15ULL : corpus->files.items[i].size, i};
    qsort(turns, count, sizeof *turns, compare_turns);
    for (size_t i = 0; i < count && left; i++) {
        tp_corpus_file *file = &corpus->files.items[turns[i].file];
        if (file->size)
            TP_TRY(read_file(file, llama, arena, tp_min(left, tp_max(room, left / (count - i))), err));
        left -= file->tokens.count;
    }
    return 0;
}

int tp_corpus_read(tp_corpus *corpus, tp_llama *llama, tp_arena *arena, size_t count, tp_chunks *chunks,
                   tp_error *err)
{
    size_t room = tp_chunks_room(chunks);
    tp_tokens text = {0};
    TP_TRY(read_shares(corpus, llama, arena, count, room, err));
    for (const tp_corpus_file *file = corpus->files.items; file < TP_END(&corpus->files); file++)
        for (size_t i = 0; i < file->tokens.count; i++)
            TP_TRY(TP_PUSH(arena, &text, err, file->tokens.items[i]));
    if (text.count < room)
        return tp_fail_input(err, "%s%s: too short: %zu token%s, where one chunk takes %zu", corpus->paths[0],
                             corpus->paths[1] ? " and the other texts" : "", text.count,
                             tp_plural(text.count), room);
    return tp_chunks_add(llama, arena, &text, chunks, err);
}
