#include "run/onnx/image.h"

#include "base/checked.h"
#include "base/pages.h"
#include "format/onnx/graph.h"
#include "tensor/tiles.h"

enum {
    ALIGNMENT = 64
};

/* Lazy tensors, and where in a block of memory each belongs. */
typedef struct payloads {
    tp_arena *arena;
    TP_VECTOR(const tp_tensor *) tensors;
    tp_numbers offsets;
    char *block;
} payloads;

static int add_payload(payloads *p, const tp_tensor *tensor, uint64_t offset, tp_error *err)
{
    TP_TRY(TP_PUSH(p->arena, &p->tensors, err, tensor));
    return TP_PUSH(p->arena, &p->offsets, err, offset);
}

static int fill_tile(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const payloads *p = job;
    const tp_tensor *tensor = p->tensors.items[tile->item];
    char *dst = p->block + p->offsets.items[tile->item] + tp_type_bytes(tensor->type, tile->first);
    return tp_tensor_blame(tensor, tp_tensor_read(tensor, tile->first, tile->count, dst, worker, err), err);
}

static int fill(payloads *p, const tp_context *context, tp_error *err)
{
    return tp_tiles_run(context, "loading", p->tensors.items, p->tensors.count, fill_tile, p, err);
}

static int new_block(payloads *p, uint64_t size, tp_error *err)
{
    p->block = tp_arena_pages(p->arena, tp_max(size, 1));
    return p->block ? 0 : tp_fail_memory(err);
}

static const tp_tensor *raw_of(const tp_message *tensor)
{
    return tensor->user ? ((const tp_onnx_data *)tensor->user)->raw : NULL;
}

/* The engine takes external data from memory only for the main graph's initializers. */
static int bring_inside(tp_arena *arena, tp_message *root, tp_error *err)
{
    tp_messages tensors = {0};
    TP_TRY(tp_onnx_collect(arena, root, tp_onnx_tensor_schema, &tensors, err));
    for (size_t i = 0; i < tensors.count; i++) {
        tp_message *tensor = tensors.items[i];
        const tp_tensor *raw = raw_of(tensor);
        if (!raw || tp_message_int(tensor, ONNX_TENSOR_LOCATION) != 1)
            continue;
        tp_field field = {.number = ONNX_TENSOR_RAW, .form = TP_FORM_DEFERRED, .value = raw->bytes};
        field.producer = raw;
        tp_onnx_clear_values(tensor);
        TP_TRY(tp_message_add(arena, tensor, field, err));
    }
    return 0;
}

static int make_data(tp_arena *arena, tp_message *graph, const tp_context *context, tp_onnx_image *image,
                     tp_error *err)
{
    payloads p = {.arena = arena};
    tp_message *tensor;
    for (size_t at = 0; (tensor = tp_message_next(graph, ONNX_GRAPH_INITIALIZER, &at));) {
        const tp_tensor *raw = raw_of(tensor);
        if (!raw || raw->bytes < ONNX_SMALLEST_EXTERNAL)
            continue;
        TP_TRY(tp_onnx_point_outside(arena, tensor, TP_ONNX_IMAGE_DATA, image->data_size, raw->bytes, err));
        TP_TRY(add_payload(&p, raw, image->data_size, err));
        image->data_size += tp_round_up(raw->bytes, ALIGNMENT);
    }
    TP_TRY(new_block(&p, image->data_size, err));
    image->data = p.block;
    return fill(&p, context, err);
}

static int take_piece(void *user, const tp_piece *piece, tp_error *err)
{
    payloads *p = user;
    if (piece->producer)
        return add_payload(p, piece->producer, piece->position, err);
    if (piece->source)
        return tp_source_read(piece->source, piece->offset, p->block + piece->position, piece->size, err);
    memcpy(p->block + piece->position, piece->data, piece->size);
    return 0;
}

int tp_onnx_encode(tp_arena *arena, const tp_message *root, const tp_context *context, char **bytes,
                   tp_error *err)
{
    payloads p = {.arena = arena};
    TP_TRY(new_block(&p, tp_message_size(root), err));
    *bytes = p.block;
    TP_TRY(tp_message_encode(root, take_piece, &p, err));
    return fill(&p, context, err);
}

int tp_onnx_image_make(tp_arena *arena, tp_message *root, const tp_context *context, tp_onnx_image *image,
                       tp_error *err)
{
    *image = (tp_onnx_image){0};
    TP_TRY(bring_inside(arena, root, err));
    TP_TRY(make_data(arena, tp_message_child(root, ONNX_MODEL_GRAPH), context, image, err));
    image->model_size = tp_message_size(root);
    if (image->model_size > INT32_MAX)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "its constants and subgraphs take %s, and only 2 GiB can be run; make the weights "
                       "initializers of the main graph",
                       tp_size_text(image->model_size).text);
    return tp_onnx_encode(arena, root, context, &image->model, err);
}
