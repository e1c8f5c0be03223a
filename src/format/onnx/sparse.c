/* A SparseTensorProto, shown as the dense tensor that it stands for. */
#include "format/onnx/onnx.h"

#include "base/checked.h"

enum {
    BATCH = 256
};

typedef struct sparse_parts {
    const tp_tensor *values;
    const tp_tensor *indices; /* ascending: [entries] of flat positions, or [entries, rank] */
} sparse_parts;

static int read_positions(const tp_tensor *dense, uint64_t first, size_t count, uint64_t *positions,
                          tp_worker *worker, tp_error *err)
{
    const tp_tensor *indices = ((const sparse_parts *)dense->state)->indices;
    size_t width = indices->shape.rank == 2 ? dense->shape.rank : 1;
    uint64_t coordinates[BATCH * TP_MAX_RANK];
    TP_TRY(tp_tensor_read(indices, first * width, count * width, coordinates, worker, err));
    for (size_t i = 0; i < count; i++) {
        positions[i] = 0;
        for (size_t axis = 0; axis < width; axis++) {
            uint64_t length = width == 1 ? dense->count : dense->shape.dims[axis];
            if (coordinates[i * width + axis] >= length)
                return tp_fail_input(err, "a sparse index is outside the tensor");
            positions[i] = positions[i] * length + coordinates[i * width + axis];
        }
    }
    return 0;
}

static int read_dense(const tp_tensor *dense, uint64_t first, size_t count, void *dst, tp_worker *worker,
                      tp_error *err)
{
    const tp_tensor *values = ((const sparse_parts *)dense->state)->values;
    size_t size = tp_type_block_bytes(dense->type);
    uint64_t positions[BATCH], low = 0, least = first;
    for (uint64_t high = values->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        TP_TRY(read_positions(dense, middle, 1, positions, worker, err));
        if (positions[0] < first)
            low = middle + 1;
        else
            high = middle;
    }
    memset(dst, 0, count * size);
    for (char entries[BATCH * 16]; low < values->count && least <= first + count; low += BATCH) {
        size_t batch = tp_min(BATCH, values->count - low);
        TP_TRY(read_positions(dense, low, batch, positions, worker, err));
        TP_TRY(tp_tensor_read(values, low, batch, entries, worker, err));
        for (size_t i = 0; i < batch; least = positions[i++] + 1) {
            if (positions[i] < least)
                return tp_fail_input(err, "the sparse indices are not in ascending order");
            if (positions[i] < first + count)
                memcpy((char *)dst + (positions[i] - first) * size, entries + i * size, size);
        }
    }
    return 0;
}

static bool parts_fit(const sparse_parts *parts, const tp_shape *shape)
{
    if (!parts->values || !parts->indices)
        return parts->values && parts->values->count == 0;
    const tp_shape *index = &parts->indices->shape;
    return parts->indices->type == TP_TYPE_I64 && index->dims[0] == parts->values->count &&
           (index->rank == 1 || (index->rank == 2 && index->dims[1] == shape->rank));
}

static int make_data(tp_arena *arena, tp_message *sparse, const char *name, tp_error *err)
{
    sparse_parts *parts = TP_NEW(arena, sparse_parts);
    tp_onnx_data *data = TP_NEW(arena, tp_onnx_data);
    if (!parts || !data)
        return tp_fail_memory(err);
    *parts = (sparse_parts){tp_onnx_values(tp_message_child(sparse, ONNX_SPARSE_VALUES)),
                            tp_onnx_values(tp_message_child(sparse, ONNX_SPARSE_INDICES))};
    sparse->user = data;
    tp_shape shape;
    TP_TRY(tp_onnx_read_dims(sparse, ONNX_SPARSE_DIMS, &shape, err));
    if (!parts_fit(parts, &shape))
        return tp_fail_input(err, "its sparse values and indices do not fit each other");
    if (tp_type_block_length(parts->values->type) != 1)
        return tp_tensor_unreadable(arena, name, TP_TYPE_U8, &shape, "sparse 4-bit values are not supported",
                                    &data->values, err);
    return tp_tensor_produce(arena, parts->values, parts->values->type, &shape,
                             (tp_producer){read_dense, .state = parts}, &data->values, err);
}

int tp_onnx_attach_sparse(tp_arena *arena, tp_message *sparse, const char *name, tp_error *err)
{
    int status = make_data(arena, sparse, name, err);
    return tp_error_at(err, status, "tensor '%s'", name);
}
