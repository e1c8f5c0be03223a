#include "taps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"

/* A weight has its name in the file, or "BACKEND#name#0" for a copy on another backend. */
static bool find_tap(tapping *self, const struct ggml_tensor *node)
{
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID)
        return false;
    const char *name = node->src[0]->name, *mark = strchr(name, '#');
    name = mark ? mark + 1 : name;
    size_t size = strcspn(name, "#");
    for (self->tap = 0; self->tap < self->decoding.tap_count; self->tap++) {
        const char *weight = self->taps[self->tap].weight;
        if (strncmp(weight, name, size) == 0 && weight[size] == '\0')
            return node->src[1]->type == GGML_TYPE_F32 && node->src[1]->nb[0] == sizeof(float);
    }
    return false;
}

/* The tensor's bytes, with its strides. `*copy` is to be freed. */
static char *fetch(const struct ggml_tensor *tensor, char **copy)
{
    *copy = NULL;
    if (ggml_backend_buffer_is_host(tensor->buffer))
        return tensor->data;
    *copy = resize(NULL, ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, *copy, 0, ggml_nbytes(tensor));
    return *copy;
}

static size_t row_offset(const struct ggml_tensor *tensor, int64_t row)
{
    const int64_t *ne = tensor->ne;
    return (size_t)(row % ne[1]) * tensor->nb[1] + (size_t)(row / ne[1] % ne[2]) * tensor->nb[2] +
           (size_t)(row / ne[1] / ne[2]) * tensor->nb[3];
}

static tp_llama_event describe(const tapping *self, const struct ggml_tensor *node)
{
    const struct ggml_tensor *weight = node->src[0], *input = node->src[1];
    bool has_experts = node->op == GGML_OP_MUL_MAT_ID;
    int64_t uses = has_experts ? ggml_nelements(node->src[2]) : weight->ne[2] > 1 ? ggml_nrows(input) : 0;
    /* The tensors' addresses, since different inputs take turns in the same data. */
    uint64_t identity = (uintptr_t)input ^ (has_experts ? (uint64_t)(uintptr_t)node->src[2] << 20 : 0);
    return (tp_llama_event){.tap = self->tap,
                            .length = (uint32_t)input->ne[0],
                            .row_count = (uint32_t)ggml_nrows(input),
                            .use_count = (uint32_t)uses,
                            .identity = identity};
}

/* The ids are [used, tokens], and the input is [K, 1, tokens] or [K, used, tokens]. */
static void list_expert_uses(const struct ggml_tensor *node, tp_llama_use *uses)
{
    const struct ggml_tensor *input = node->src[1], *ids = node->src[2];
    char *copy, *data = fetch(ids, &copy);
    for (int64_t token = 0; token < ids->ne[1]; token++)
        for (int64_t i = 0; i < ids->ne[0]; i++, uses++) {
            uses->row = (uint32_t)(token * input->ne[1] + i % input->ne[1]);
            memcpy(&uses->expert, data + row_offset(ids, token) + (size_t)i * ids->nb[0], sizeof(int32_t));
        }
    free(copy);
}

static void list_slice_uses(const struct ggml_tensor *node, tp_llama_use *uses)
{
    const struct ggml_tensor *weight = node->src[0], *input = node->src[1];
    for (int64_t row = 0; row < ggml_nrows(input); row++) {
        int64_t slice = row / input->ne[1] % input->ne[2] / (input->ne[2] / weight->ne[2]);
        uses[row] = (tp_llama_use){(uint32_t)row, (uint32_t)slice};
    }
}

static void send_input(const struct ggml_tensor *node, const tp_llama_event *event)
{
    tp_llama_use *uses = resize(NULL, event->use_count * sizeof *uses);
    if (event->use_count)
        (node->op == GGML_OP_MUL_MAT_ID ? list_expert_uses : list_slice_uses)(node, uses);
    send_bytes(uses, event->use_count * sizeof *uses);
    free(uses);

    const struct ggml_tensor *input = node->src[1];
    char *copy, *data = fetch(input, &copy);
    int64_t run = ggml_is_contiguous(input) ? event->row_count : 1;
    for (int64_t row = 0; row < event->row_count; row += run)
        send_bytes(data + row_offset(input, row), (size_t)run * event->length * sizeof(float));
    free(copy);
}

/* The geometric mean over the rows of their mean magnitude, which a few huge rows or columns hardly move. */
static double typical_magnitude(const float *values, int64_t rows, int64_t length)
{
    double logarithms = 0;
    for (int64_t row = 0; row < rows; row++) {
        float sum = 0;
        for (int64_t i = 0; i < length; i++)
            sum += fabsf(values[row * length + i]);
        logarithms += log(1e-20 + sum / (double)length);
    }
    return exp(logarithms / (double)rows);
}

/* Attention rests on the first token of a sequence, so noise on its keys and values reaches every other
 * token. Rounding errors mostly spare it, as its inputs have a direction of their own. */
static bool is_first_token(const tapping *self, const struct ggml_tensor *node, int64_t row)
{
    return node->ne[1] == self->decoding.slot_count && (uint64_t)row % self->decoding.sequence_length == 0;
}

/* Adds or subtracts the deviation at random, and returns the energy of that in one row. */
static double perturb(tapping *self, struct ggml_tensor *node)
{
    if (ggml_nelements(node) == 0 || node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node))
        return 0;
    char *copy;
    float *values = (float *)fetch(node, &copy);
    float deviation = self->decoding.noise * (float)typical_magnitude(values, ggml_nrows(node), node->ne[0]);
    uint64_t state = self->decoding.seed;
    for (int64_t row = 0; row < ggml_nrows(node); row++) {
        float size = is_first_token(self, node, row) ? 0 : deviation;
        for (int64_t i = row * node->ne[0]; i < (row + 1) * node->ne[0]; i++) {
            state = state * 6364136223846793005ULL + 1442695040888963407ULL;
            values[i] += size * (float)(2 * (int)(state >> 63) - 1);
        }
    }
    self->decoding.seed = state;
    if (copy)
        ggml_backend_tensor_set(node, copy, 0, ggml_nbytes(node));
    free(copy);
    return (double)deviation * deviation * (double)node->ne[0];
}

static void report(tapping *self, struct ggml_tensor *node)
{
    tp_llama_event event = describe(self, node);
    if (self->decoding.action == TP_LLAMA_PERTURB)
        event.noise_energy = perturb(self, node);
    send_header(TP_LLAMA_EVENT, sizeof event);
    send_bytes(&event, sizeof event);
    if (self->decoding.action == TP_LLAMA_COLLECT)
        send_input(node, &event);
    /* Waiting leaves all cores to tensorpress while it works on the event. */
    char go_on;
    receive_bytes(&go_on, 1);
    self->events++;
}

static bool is_finished(const tapping *self)
{
    return self->decoding.last_event && self->events >= self->decoding.last_event;
}

/* llama.cpp computes up to a node that is accepted, and then delivers it. Refusing a delivery ends only the
 * current split of the graph. So to stop, the first node of each later split is accepted and refused too, and
 * in between it is turned into one that does nothing. */
static bool accept(tapping *self, struct ggml_tensor *node)
{
    if (!is_finished(self) && !find_tap(self, node))
        return false;
    if (self->decoding.last_event && self->events + 1 >= self->decoding.last_event) {
        self->skipped_op = node->op;
        node->op = GGML_OP_NONE;
    }
    return true;
}

static bool deliver(tapping *self, struct ggml_tensor *node)
{
    if (self->skipped_op != GGML_OP_NONE)
        node->op = self->skipped_op;
    self->skipped_op = GGML_OP_NONE;
    if (!is_finished(self))
        report(self, node);
    return !is_finished(self);
}

bool on_node(struct ggml_tensor *node, bool ask, void *user)
{
    return ask ? accept(user, node) : deliver(user, node);
}
