#include "run/llama/engine.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/checked.h"

#define RUNNER "tensorpress-llama"

enum {
    LOG_BYTES = 2048
};

_Static_assert((int)TP_LLAMA_SOCKET == (int)TP_HELPER_SOCKET, "the runner is started as a helper");

static int find_runner(tp_arena *arena, const char **path, tp_error *err)
{
    int status = tp_helper_find(arena, RUNNER, path, err);
    if (status != TP_ERR_UNSUPPORTED)
        return status;
    return tp_fail(err, status,
                   "running a language model needs llama.cpp, through the program " RUNNER ", which is not "
                   "installed. Run 'make engine' in the source tree; docs/calibrate.md has the other ways");
}

/* llama.cpp's first error names the cause, and the later ones only what gave up. */
static void read_first_words(const tp_llama *llama, char words[LOG_BYTES])
{
    ssize_t size = read(llama->log, words, LOG_BYTES - 1);
    words[size > 0 ? size : 0] = '\0';
    size_t blank = strspn(words, "\n ");
    size_t length = strcspn(words + blank, "\n");
    memmove(words, words + blank, length);
    words[length] = '\0';
}

static int fail_lost(tp_llama *llama, tp_error *err)
{
    int status = tp_helper_stop(llama->helper);
    char words[LOG_BYTES];
    read_first_words(llama, words);
    const char *name = llama->model->gguf->location;
    if (strstr(words, "unknown model architecture") || strstr(words, "unknown pre-tokenizer"))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "%s: the installed llama.cpp cannot run this model (%s); install a newer one and build " RUNNER
            " again",
            name, strstr(words, "unknown "));
    if (!WIFSIGNALED(status))
        return tp_fail_input(err, "%s: llama.cpp stopped: %s", name, *words ? words : "it gave no reason");
    if (WTERMSIG(status) == SIGKILL)
        return tp_fail(err, TP_ERR_MEMORY,
                       "%s: llama.cpp was killed, as the system does when memory runs out; try a smaller "
                       "--memory",
                       name);
    return tp_fail_input(err, "%s: llama.cpp crashed (%s)%s%s", name, strsignal(WTERMSIG(status)),
                         *words ? ": " : "", words);
}

static int fail_other_version(tp_error *err)
{
    return tp_fail(err, TP_ERR_UNSUPPORTED, RUNNER " does not belong to this tensorpress; build it again");
}

static int send_bytes(tp_llama *llama, const void *data, size_t size, tp_error *err)
{
    return tp_helper_send(llama->helper->socket, data, size) ? 0 : fail_lost(llama, err);
}

static int receive_bytes(tp_llama *llama, void *data, size_t size, tp_error *err)
{
    return tp_helper_receive(llama->helper->socket, data, size) ? 0 : fail_lost(llama, err);
}

static int send_request(tp_llama *llama, tp_llama_kind kind, const tp_string *parts, size_t count,
                        tp_error *err)
{
    tp_llama_header header = {TP_LLAMA_PROTOCOL, kind, 0};
    for (size_t i = 0; i < count; i++)
        header.size += parts[i].size;
    TP_TRY(send_bytes(llama, &header, sizeof header, err));
    for (size_t i = 0; i < count; i++)
        TP_TRY(send_bytes(llama, parts[i].data, parts[i].size, err));
    return 0;
}

static int await_header(tp_llama *llama, tp_llama_header *header, tp_error *err)
{
    TP_TRY(tp_helper_await(llama->helper, llama->context, err));
    TP_TRY(receive_bytes(llama, header, sizeof *header, err));
    return header->protocol == TP_LLAMA_PROTOCOL ? 0 : fail_other_version(err);
}

static int receive_struct(tp_llama *llama, void *answer, size_t size, tp_error *err)
{
    tp_llama_header header;
    TP_TRY(await_header(llama, &header, err));
    return header.size == size ? receive_bytes(llama, answer, size, err) : fail_other_version(err);
}

static int receive_text(tp_llama *llama, tp_arena *arena, tp_string *text, tp_error *err)
{
    tp_llama_header header;
    TP_TRY(await_header(llama, &header, err));
    char *bytes = tp_arena_alloc(arena, header.size + 1, 1);
    *text = (tp_string){bytes, header.size};
    return bytes ? receive_bytes(llama, bytes, header.size, err) : tp_fail_memory(err);
}

static void close_log(void *llama)
{
    close(((tp_llama *)llama)->log);
}

static int start_process(tp_arena *arena, tp_llama *llama, const char *const *arguments, tp_error *err)
{
    int ends[2];
    if (pipe(ends) != 0)
        return tp_fail_errno(err, "cannot start " RUNNER);
    /* The log is read only once the runner is gone, so neither end may ever wait. */
    for (int i = 0; i < 2; i++) {
        (void)fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        (void)fcntl(ends[i], F_SETFL, O_NONBLOCK);
    }
    llama->log = ends[0];
    int status = tp_arena_defer(arena, close_log, llama, err);
    if (status == 0)
        status = tp_helper_start(arena, arguments, ends[1], &llama->helper, err);
    close(ends[1]);
    return status;
}

int tp_llama_require(tp_arena *arena, tp_error *err)
{
    const char *arguments[] = {NULL, TP_LLAMA_CHECK, NULL};
    tp_llama *llama = TP_NEW(arena, tp_llama);
    TP_TRY(llama ? find_runner(arena, &arguments[0], err) : tp_fail_memory(err));
    TP_TRY(start_process(arena, llama, arguments, err));
    tp_llama_header header;
    bool has_answered = tp_helper_receive(llama->helper->socket, &header, sizeof header);
    (void)tp_helper_stop(llama->helper);
    if (has_answered)
        return header.protocol == TP_LLAMA_PROTOCOL ? 0 : fail_other_version(err);
    char words[LOG_BYTES];
    read_first_words(llama, words);
    return tp_fail(err, TP_ERR_UNSUPPORTED, "running a language model needs llama.cpp: %s",
                   *words ? words : RUNNER " ended at once, and gave no reason");
}

int tp_llama_start(tp_arena *arena, const tp_runnable *model, unsigned gpu_layers, const tp_context *context,
                   tp_llama **llama, tp_error *err)
{
    const char *threads = tp_arena_printf(arena, "%u", tp_context_threads(context));
    const char *layers = tp_arena_printf(arena, "%u", (unsigned)tp_min(gpu_layers, INT32_MAX));
    const char *arguments[] = {NULL, model->path, threads, layers, NULL};
    tp_llama *made = *llama = TP_NEW(arena, tp_llama);
    if (!made || !threads || !layers)
        return tp_fail_memory(err);
    *made = (tp_llama){.model = model, .context = context};
    TP_TRY(find_runner(arena, &arguments[0], err));
    TP_TRY(start_process(arena, made, arguments, err));
    return receive_struct(made, &made->facts, sizeof made->facts, err);
}

int tp_llama_reserve(tp_llama *llama, tp_llama_room room, tp_error *err)
{
    room.embeds = llama->model->embeds;
    TP_TRY(send_request(llama, TP_LLAMA_RESERVE, &(tp_string){(const char *)&room, sizeof room}, 1, err));
    return receive_struct(llama, &llama->buffers, sizeof llama->buffers, err);
}

int tp_llama_tokenize(tp_llama *llama, tp_arena *arena, tp_string text, uint32_t flags, tp_tokens *tokens,
                      tp_error *err)
{
    const tp_string parts[] = {{(const char *)&flags, sizeof flags}, text};
    tp_llama_header header;
    TP_TRY(send_request(llama, TP_LLAMA_TOKENIZE, parts, TP_COUNT_OF(parts), err));
    TP_TRY(await_header(llama, &header, err));
    size_t first = tokens->count;
    for (uint64_t i = 0; i < header.size / sizeof(int32_t); i++)
        TP_TRY(TP_PUSH(arena, tokens, err, 0));
    return header.size ? receive_bytes(llama, tokens->items + first, header.size, err) : 0;
}

int tp_llama_detokenize(tp_llama *llama, tp_arena *arena, const int32_t *tokens, size_t count,
                        tp_string *text, tp_error *err)
{
    tp_string request = {(const char *)tokens, count * sizeof *tokens};
    TP_TRY(send_request(llama, TP_LLAMA_DETOKENIZE, &request, 1, err));
    return receive_text(llama, arena, text, err);
}

int tp_llama_format_chat(tp_llama *llama, tp_arena *arena, const tp_names *messages, bool begins_answer,
                         tp_string *text, tp_error *err)
{
    tp_buffer request = {0};
    tp_buffer_add_le(&request, begins_answer, sizeof(uint32_t));
    for (size_t i = 0; i < messages->count; i++)
        tp_buffer_add(&request, messages->items[i], strlen(messages->items[i]) + 1);
    int status = tp_buffer_check(&request, err);
    if (status == 0)
        status = send_request(llama, TP_LLAMA_CHAT, &(tp_string){request.data, request.size}, 1, err);
    tp_buffer_free(&request);
    return status < 0 ? status : receive_text(llama, arena, text, err);
}

static int handle_event(tp_llama *llama, const tp_llama_batch *batch, tp_worker *scratch, tp_error *err)
{
    tp_llama_input input = {0};
    const tp_llama_event *event = &input.event;
    TP_TRY(receive_bytes(llama, &input.event, sizeof input.event, err));
    if (event->tap >= batch->decoding.tap_count)
        return fail_other_version(err);
    if (batch->decoding.action == TP_LLAMA_COLLECT) {
        size_t use_bytes = event->use_count * sizeof(tp_llama_use),
               row_bytes = (size_t)event->row_count * event->length * sizeof(float);
        scratch->depth = 0;
        void *uses = tp_worker_scratch(scratch, use_bytes), *rows = tp_worker_scratch(scratch, row_bytes);
        TP_TRY(uses && rows ? receive_bytes(llama, uses, use_bytes, err) : tp_fail_memory(err));
        TP_TRY(receive_bytes(llama, rows, row_bytes, err));
        input.uses = uses;
        input.rows = rows;
    }
    TP_TRY(batch->on_event(batch->user, &input, err));
    return send_bytes(llama, "", 1, err);
}

static size_t output_bytes(const tp_llama *llama, const tp_llama_batch *batch)
{
    size_t values = llama->model->embeds ? llama->facts.embedding : 0;
    for (uint32_t i = 0; i < batch->decoding.slot_count && !llama->model->embeds; i++)
        values += batch->slots[i].is_output ? llama->facts.vocabulary : 0;
    return batch->outputs ? values * sizeof(float) : 0;
}

static int follow_decoding(tp_llama *llama, const tp_llama_batch *batch, tp_worker *scratch, tp_error *err)
{
    tp_llama_header header;
    TP_TRY(await_header(llama, &header, err));
    while (header.kind == TP_LLAMA_EVENT) {
        TP_TRY(handle_event(llama, batch, scratch, err));
        TP_TRY(await_header(llama, &header, err));
    }
    if (header.size != output_bytes(llama, batch))
        return fail_other_version(err);
    return receive_bytes(llama, batch->outputs, header.size, err);
}

int tp_llama_decode(tp_llama *llama, const tp_llama_batch *batch, tp_error *err)
{
    tp_llama_decoding decoding = batch->decoding;
    decoding.sends_outputs = batch->outputs != NULL;
    /* The scheduler reads the ids of experts to move them to a GPU, so there they must be computed. */
    decoding.last_event = llama->facts.has_gpu ? 0 : decoding.last_event;
    const tp_string parts[] = {{(const char *)&decoding, sizeof decoding},
                               {(const char *)batch->slots, decoding.slot_count * sizeof *batch->slots},
                               {(const char *)batch->taps, decoding.tap_count * sizeof *batch->taps}};
    TP_TRY(send_request(llama, TP_LLAMA_DECODE, parts, TP_COUNT_OF(parts), err));
    tp_worker scratch = {0};
    int status = follow_decoding(llama, batch, &scratch, err);
    tp_worker_free(&scratch);
    return status;
}

void tp_llama_fill_slots(tp_llama_slot *slots, const int32_t *tokens, uint32_t count, int32_t sequence,
                         uint32_t first_output)
{
    for (uint32_t i = 0; i < count; i++)
        slots[i] = (tp_llama_slot){tokens[i], (int32_t)i, sequence, i >= first_output};
}

int tp_llama_fail_not_finite(const tp_llama *llama, const char *what, tp_error *err)
{
    return tp_fail_input(err, "%s: NaN or infinity in %s; %s", llama->model->gguf->location, what,
                         llama->model->has_f16
                             ? "activations can overflow F16, so if the model was trained in BF16, use a "
                               "source that is still in BF16"
                             : "its weights may be damaged, which 'tensorpress inspect --stats' shows");
}
