/* The oldest TensorFlow Lite that has a kernel for each operator. What the model says already covers the
 * operators that it came with, so only the versions that quantizing asks for are listed. */
#include "format/tflite/schema.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"

#define RELEASE(major, minor) (1000 * (major) + (minor))

enum {
    TEXT_BYTES = 16, /* it is padded with NULs */
    MAX_VERSION = 12,
};

/* clang-format off */
#define INT8 RELEASE(1, 14) /* most integer kernels came at once */
#define V2(minor) RELEASE(2, minor)

static const struct {
    int code;
    short releases[MAX_VERSION + 1]; /* by version */
} operators[] = {
    {TP_OP_QUANTIZE, {[1] = INT8, [2] = RELEASE(1, 15)}},
    {TP_OP_DEQUANTIZE, {[2] = INT8, [3] = RELEASE(1, 15)}},
    {TP_OP_DENSIFY, {[1] = V2(2)}},
    {TP_OP_CONV_2D, {[2] = INT8, [3] = INT8, [5] = V2(4), [8] = V2(15)}},
    {TP_OP_DEPTHWISE_CONV_2D, {[3] = INT8, [4] = V2(2), [5] = V2(3), [6] = V2(3)}},
    {TP_OP_FULLY_CONNECTED, {[4] = INT8, [5] = V2(0), [6] = V2(1), [9] = V2(3), [11] = V2(15), [12] = V2(17)}},
    {TP_OP_TRANSPOSE_CONV, {[2] = V2(2), [3] = V2(3), [5] = V2(15)}},
    {TP_OP_BATCH_MATMUL, {[2] = V2(3), [3] = V2(4), [4] = V2(5)}},
    {TP_OP_LSTM, {[4] = V2(3)}},
    {TP_OP_UNIDIRECTIONAL_SEQUENCE_LSTM, {[3] = V2(3)}},
    {TP_OP_BIDIRECTIONAL_SEQUENCE_LSTM, {[3] = INT8}},
    {TP_OP_RNN, {[3] = V2(3)}},
    {TP_OP_UNIDIRECTIONAL_SEQUENCE_RNN, {[3] = V2(3)}},
    {TP_OP_BIDIRECTIONAL_SEQUENCE_RNN, {[3] = V2(3)}},
    {TP_OP_SVDF, {[4] = V2(3)}},
    {TP_OP_EMBEDDING_LOOKUP, {[3] = INT8}},
    {TP_OP_GATHER, {[2] = INT8, [4] = V2(4)}},
    {TP_OP_ADD, {[2] = INT8, [3] = V2(4)}},
    {TP_OP_SUB, {[2] = INT8, [5] = V2(4)}},
    {TP_OP_MUL, {[2] = INT8, [3] = RELEASE(1, 15), [4] = V2(3)}},
    {TP_OP_SQUARED_DIFFERENCE, {[2] = V2(5)}},
    {TP_OP_RSQRT, {[2] = V2(5), [3] = V2(15)}},
    {TP_OP_EXP, {[2] = V2(12)}},
    {TP_OP_LOG, {[2] = V2(15)}},
    {TP_OP_ABS, {[2] = V2(4), [3] = V2(5)}},
    {TP_OP_RELU, {[2] = V2(1), [3] = V2(5)}},
    {TP_OP_RELU6, {[2] = INT8, [3] = V2(5)}},
    {TP_OP_LEAKY_RELU, {[2] = V2(3)}},
    {TP_OP_GELU, {[2] = V2(9)}},
    {TP_OP_LOGISTIC, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_TANH, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_SOFTMAX, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_LOG_SOFTMAX, {[2] = INT8}},
    {TP_OP_L2_NORMALIZATION, {[2] = INT8}},
    {TP_OP_ARG_MAX, {[2] = INT8}},
    {TP_OP_ARG_MIN, {[2] = INT8}},
    {TP_OP_MEAN, {[2] = INT8, [3] = V2(4)}},
    {TP_OP_SUM, {[2] = RELEASE(1, 15)}},
    {TP_OP_REDUCE_MAX, {[2] = INT8, [3] = V2(5)}},
    {TP_OP_REDUCE_MIN, {[2] = INT8, [3] = V2(5)}},
    {TP_OP_AVERAGE_POOL_2D, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_MAX_POOL_2D, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_MAXIMUM, {[2] = INT8, [4] = V2(3)}},
    {TP_OP_MINIMUM, {[2] = INT8, [4] = V2(3)}},
    {TP_OP_SELECT, {[2] = INT8}},
    {TP_OP_TRANSPOSE, {[2] = INT8, [5] = V2(4)}},
    {TP_OP_SLICE, {[2] = INT8, [4] = V2(4)}},
    {TP_OP_STRIDED_SLICE, {[2] = INT8}},
    {TP_OP_SPLIT, {[2] = INT8, [4] = V2(3)}},
    {TP_OP_SPLIT_V, {[2] = V2(3)}},
    {TP_OP_CONCATENATION, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_PACK, {[2] = INT8, [3] = V2(3)}},
    {TP_OP_UNPACK, {[2] = INT8, [4] = V2(3)}},
    {TP_OP_PAD, {[2] = INT8, [3] = V2(4)}},
    {TP_OP_PADV2, {[2] = INT8, [3] = V2(4)}},
    {TP_OP_MIRROR_PAD, {[2] = V2(3), [3] = V2(12)}},
    {TP_OP_RESIZE_BILINEAR, {[2] = INT8, [4] = V2(5)}},
    {TP_OP_RESIZE_NEAREST_NEIGHBOR, {[2] = INT8, [4] = V2(4)}},
    {TP_OP_SPACE_TO_DEPTH, {[2] = INT8}},
    {TP_OP_DEPTH_TO_SPACE, {[2] = V2(5)}},
    {TP_OP_SPACE_TO_BATCH_ND, {[2] = INT8, [4] = V2(12)}},
    {TP_OP_BATCH_TO_SPACE_ND, {[2] = INT8, [4] = V2(12)}},
    {TP_OP_TILE, {[3] = V2(8)}},
    {TP_OP_BROADCAST_TO, {[3] = V2(5)}},
    {TP_OP_REVERSE_V2, {[3] = V2(5)}},
    {TP_OP_FILL, {[3] = V2(5)}},
};
/* clang-format on */

static long release_of(const tp_circle_operator *op)
{
    for (size_t i = 0; i < TP_COUNT_OF(operators); i++)
        if (operators[i].code == op->code && op->version >= 0 && op->version <= MAX_VERSION)
            return operators[i].releases[op->version];
    return 0;
}

static long latest_release(const tp_circle *circle)
{
    long latest = 0;
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count; graph++)
        for (size_t i = 0; i < graph->operators.count; i++) {
            long release = release_of(graph->operators.items[i]);
            latest = release > latest ? release : latest;
        }
    return latest;
}

static int raise_to(tp_arena *arena, const tp_tensor **buffer, long release, tp_error *err)
{
    char *text = tp_arena_alloc(arena, TEXT_BYTES + 1, 1), *dot;
    if (!text)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_get_raw(*buffer, 0, tp_min((*buffer)->bytes, TEXT_BYTES), text, err));
    long major = strtol(text, &dot, 10), minor = *dot == '.' ? strtol(dot + 1, NULL, 10) : 0;
    if (!*text || major > release / 1000 || (major == release / 1000 && minor >= release % 1000))
        return 0;
    memset(text, 0, TEXT_BYTES);
    (void)snprintf(text, TEXT_BYTES, "%d.%d.0", (short)release / 1000, (short)release % 1000);
    return tp_tensor_of_memory(arena, "buffer", TP_TYPE_U8, &(tp_shape){1, {TEXT_BYTES}}, text, buffer, err);
}

int tp_circle_update_runtime_version(tp_circle *circle, tp_error *err)
{
    tp_fb_field entries = tp_fb_get(circle->table, MODEL_METADATA, TP_FB_TABLES);
    long release = latest_release(circle);
    for (size_t i = 0; i < entries.count; i++) {
        const char *key = tp_fb_get(entries.tables[i], ENTRY_NAME, TP_FB_STRING).data;
        const tp_tensor **buffer = &circle->buffers[tp_fb_unsigned(entries.tables[i], ENTRY_INDEX)];
        if (key && strcmp(key, "min_runtime_version") == 0 && *buffer)
            TP_TRY(raise_to(circle->arena, buffer, release, err));
    }
    return 0;
}
