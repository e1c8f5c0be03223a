/* tensorpress-llama: llama.cpp in a process of its own, since its ABI changes often and it aborts on bad
 * input. It needs nothing but libllama, and leaves every decision to tensorpress. */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "taps.h"
#include "text.h"

typedef struct runner {
    struct llama_model *model;
    struct llama_context *context;
    int32_t threads;
    tp_llama_facts facts;
    tp_llama_room room;
    tp_llama_buffers buffers;
    tapping tapping;
} runner;

/* Only the log tells what was allocated: "llama_kv_cache: CPU KV buffer size = 11.25 MiB". */
static void note_buffer(tp_llama_buffers *buffers, const char *line)
{
    static const char label[] = "buffer size =";
    const char *size = strstr(line, label);
    if (!size || strstr(line, "Mapped") || !(strstr(line, "CPU") || strstr(line, "Host")))
        return;
    uint64_t *sum = strstr(line, "model buffer") ? &buffers->weights
                    : strstr(line, "KV buffer")  ? &buffers->cache
                    : strstr(line, "RS buffer")  ? &buffers->state
                                                 : &buffers->compute;
    *sum += (uint64_t)(strtod(size + strlen(label), NULL) * (1 << 20));
}

static void on_log(enum ggml_log_level level, const char *text, void *user)
{
    if (level == GGML_LOG_LEVEL_ERROR)
        (void)fputs(text, stderr);
    else if (level == GGML_LOG_LEVEL_INFO)
        note_buffer(user, text);
}

static void append(char *text, size_t capacity, const char *separator, const char *more)
{
    size_t used = strlen(text);
    (void)snprintf(text + used, capacity - used, "%s%s", used ? separator : "", more);
}

static void describe_backend(tp_llama_facts *facts, bool offloads)
{
    (void)snprintf(facts->build, sizeof facts->build, "ggml %s, commit %s", ggml_version(), ggml_commit());
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
        bool is_gpu = type != GGML_BACKEND_DEVICE_TYPE_CPU && type != GGML_BACKEND_DEVICE_TYPE_ACCEL;
        if (type == GGML_BACKEND_DEVICE_TYPE_CPU || (is_gpu && !offloads))
            continue;
        facts->has_gpu |= is_gpu;
        facts->has_blas |= !is_gpu;
        append(facts->backend, sizeof facts->backend, " | ", ggml_backend_dev_name(device));
        append(facts->backend, sizeof facts->backend, " : ", ggml_backend_dev_description(device));
    }
    append(facts->backend, sizeof facts->backend, " | ", llama_print_system_info());
    for (size_t end = strlen(facts->backend); end > 0 && strchr(" |", facts->backend[end - 1]); end--)
        facts->backend[end - 1] = '\0';
}

static void describe_model(tp_llama_facts *facts, const struct llama_model *model)
{
    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
    if (llama_vocab_type(vocabulary) == LLAMA_VOCAB_TYPE_NONE)
        fail("the model has no tokenizer");
    if (llama_model_has_encoder(model) && llama_model_has_decoder(model))
        fail("a model with both an encoder and a decoder cannot be measured on plain text");
    facts->vocabulary = (uint32_t)llama_vocab_n_tokens(vocabulary);
    facts->embedding = (uint32_t)llama_model_n_embd_out(model);
    facts->trained_length = (uint32_t)llama_model_n_ctx_train(model);
    facts->bos = llama_vocab_bos(vocabulary);
    facts->eos = llama_vocab_eos(vocabulary);
    facts->adds_bos = llama_vocab_get_add_bos(vocabulary);
    for (llama_token token = 0; token < (llama_token)facts->vocabulary; token++)
        if (llama_vocab_is_eog(vocabulary, token) && facts->end_count < sizeof facts->ends / sizeof token)
            facts->ends[facts->end_count++] = token;
}

static void load(runner *self, const char *path, int32_t gpu_layers)
{
    llama_log_set(on_log, &self->buffers);
    llama_backend_init();
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params parameters = llama_model_default_params();
    parameters.n_gpu_layers = gpu_layers;
    parameters.devices = gpu_layers ? NULL : no_devices;
    self->model = llama_model_load_from_file(path, parameters);
    if (!self->model)
        fail("it cannot load the model");
    describe_model(&self->facts, self->model);
    describe_backend(&self->facts, gpu_layers != 0);
    send_answer(&self->facts, sizeof self->facts);
}

static void make_context(runner *self, enum llama_pooling_type pooling)
{
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_seq_max = self->room.sequences;
    parameters.n_ctx = self->room.sequences * self->room.length;
    parameters.n_batch = parameters.n_ubatch = self->room.batch;
    parameters.n_threads = parameters.n_threads_batch = self->threads;
    parameters.embeddings = self->room.embeds;
    parameters.pooling_type = pooling;
    parameters.cb_eval = on_node;
    parameters.cb_eval_user_data = &self->tapping;
    llama_free(self->context);
    self->buffers = (tp_llama_buffers){.weights = self->buffers.weights};
    self->tapping = (tapping){0};
    self->context = llama_init_from_model(self->model, parameters);
    if (!self->context)
        fail("it cannot make a context for the model");
}

static void reserve(runner *self, const char *request)
{
    memcpy(&self->room, request, sizeof self->room);
    make_context(self, LLAMA_POOLING_TYPE_UNSPECIFIED);
    enum llama_pooling_type pooling = llama_pooling_type(self->context);
    if (self->room.embeds && (pooling == LLAMA_POOLING_TYPE_NONE || pooling == LLAMA_POOLING_TYPE_RANK))
        make_context(self, LLAMA_POOLING_TYPE_MEAN);
    send_answer(&self->buffers, sizeof self->buffers);
}

static void send_logits(const runner *self, const tp_llama_slot *slots, uint32_t count)
{
    size_t rows = 0, row_bytes = self->facts.vocabulary * sizeof(float);
    for (uint32_t i = 0; i < count; i++)
        rows += slots[i].is_output;
    send_header(TP_LLAMA_ANSWER, rows * row_bytes);
    for (uint32_t i = 0; i < count; i++)
        if (slots[i].is_output)
            send_bytes(llama_get_logits_ith(self->context, (int32_t)i), row_bytes);
}

static void run_slots(const runner *self, const tp_llama_slot *slots, uint32_t count)
{
    llama_memory_t memory = llama_get_memory(self->context);
    struct llama_batch batch = llama_batch_init((int32_t)count, 0, 1);
    for (uint32_t i = 0; i < count; i++, batch.n_tokens++) {
        if (slots[i].position == 0 && memory)
            llama_memory_seq_rm(memory, slots[i].sequence, -1, -1);
        batch.token[i] = slots[i].token;
        batch.pos[i] = slots[i].position;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = slots[i].sequence;
        batch.logits[i] = (int8_t)slots[i].is_output;
    }
    int32_t status =
        (llama_model_has_encoder(self->model) ? llama_encode : llama_decode)(self->context, batch);
    if (status != 0)
        fail("running the model returned %d", status);
    llama_synchronize(self->context);
    llama_batch_free(batch);
}

static void decode(runner *self, const char *request)
{
    const tp_llama_decoding *decoding = (const tp_llama_decoding *)request;
    const tp_llama_slot *slots = (const tp_llama_slot *)(decoding + 1);
    self->tapping =
        (tapping){.decoding = *decoding, .taps = (const tp_llama_tap *)(slots + decoding->slot_count)};
    run_slots(self, slots, decoding->slot_count);
    if (!decoding->sends_outputs)
        send_answer(NULL, 0);
    else if (self->room.embeds)
        send_answer(llama_get_embeddings_seq(self->context, 0), self->facts.embedding * sizeof(float));
    else
        send_logits(self, slots, decoding->slot_count);
}

static void serve(runner *self)
{
    tp_llama_header header;
    receive_bytes(&header, sizeof header);
    char *request = resize(NULL, header.size);
    receive_bytes(request, header.size);
    switch (header.kind) {
    case TP_LLAMA_RESERVE:
        reserve(self, request);
        break;
    case TP_LLAMA_TOKENIZE:
        tokenize(self->model, request, header.size);
        break;
    case TP_LLAMA_DETOKENIZE:
        detokenize(self->model, request, header.size);
        break;
    case TP_LLAMA_CHAT:
        format_chat(self->model, request, header.size);
        break;
    case TP_LLAMA_DECODE:
        decode(self, request);
        break;
    default:
        fail("request %u is unknown", header.kind);
    }
    free(request);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], TP_LLAMA_CHECK) == 0) {
        send_answer(NULL, 0);
        return 0;
    }
    if (argc != 4)
        fail("tensorpress-llama is started by 'tensorpress calibrate' and 'tensorpress evaluate'");
    /* Otherwise a failed assertion attaches a debugger. */
    (void)setenv("GGML_NO_BACKTRACE", "1", 1);
    /* Idle threads of LLVM's OpenMP would spin for 200 ms, on the cores that tensorpress needs in between. */
    (void)setenv("KMP_BLOCKTIME", "1", 0);
    (void)setenv("MKL_NUM_THREADS", argv[2], 1);
    static runner self;
    self.threads = (int32_t)strtol(argv[2], NULL, 10);
    load(&self, argv[1], (int32_t)strtol(argv[3], NULL, 10));
    for (;;)
        serve(&self);
}
