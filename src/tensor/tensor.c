#include "tensor/tensor.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/fetcher.h"
#include "base/source_part.h"
#include "kernel/kernels.h"

int tp_tensor_blame(const tp_tensor *tensor, int status, tp_error *err)
{
    if (status >= 0)
        return status;
    /* A failed read has named the file already; the tensor belongs between that and the cause. */
    tp_error place;
    tp_error_set(&place, status, "%s%s", tensor->origin ? tensor->origin : "", tensor->origin ? ": " : "");
    size_t length = strlen(place.message);
    if (tp_starts_with(err->message, place.message))
        memmove(err->message, err->message + length, strlen(err->message + length) + 1);
    if (tensor->origin && tensor->old_name && strcmp(tensor->old_name, tensor->name) != 0)
        tp_error_prefix(err, "tensor '%s', which becomes '%s'", tensor->old_name, tensor->name);
    else
        tp_error_prefix(err, "tensor '%s'", tensor->name);
    if (tensor->origin)
        tp_error_prefix(err, "%s", tensor->origin);
    return status;
}

static bool count_values(const tp_shape *shape, uint64_t *count)
{
    /* The other dimensions of an empty tensor are bounded too, as strides are made from them. */
    uint64_t product = 1;
    bool empty = false;
    for (unsigned i = 0; i < shape->rank; i++) {
        empty |= shape->dims[i] == 0;
        if (!tp_multiply(product, tp_max(shape->dims[i], 1), &product) || product > TP_MAX_VALUES)
            return false;
    }
    *count = empty ? 0 : product;
    return true;
}

int tp_tensor_describe(tp_tensor *made, const char *name, tp_type type, const tp_shape *shape, tp_error *err)
{
    *made = (tp_tensor){.name = name, .type = type, .shape = *shape};
    if (!count_values(shape, &made->count))
        return tp_tensor_fail(made, err, TP_ERR_INPUT, "the shape %s is over the limit of 2^48 values",
                              tp_shape_text(shape).text);
    if (made->count % tp_type_block_length(type))
        return tp_tensor_fail(made, err, TP_ERR_INPUT, "the shape %s is not whole %s blocks of %u values",
                              tp_shape_text(shape).text, tp_type_name(type), tp_type_block_length(type));
    made->bytes = tp_type_bytes(type, made->count);
    return 0;
}

int tp_tensor_new(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape, tp_tensor **tensor,
                  tp_error *err)
{
    *tensor = TP_NEW(arena, tp_tensor);
    return *tensor ? tp_tensor_describe(*tensor, name, type, shape, err) : tp_fail_memory(err);
}

int tp_tensor_derive(tp_arena *arena, const tp_tensor *from, tp_type type, const tp_shape *shape,
                     tp_tensor **tensor, tp_error *err)
{
    TP_TRY(tp_tensor_new(arena, from->name, type, shape, tensor, err));
    (*tensor)->origin = from->origin;
    (*tensor)->old_name = from->old_name;
    (*tensor)->grain = from->grain;
    (*tensor)->problem = from->problem;
    return 0;
}

static int attach(tp_arena *arena, tp_tensor *made, tp_producer producer, const tp_tensor **tensor,
                  tp_error *err)
{
    made->read = producer.read;
    made->state =
        producer.state_size ? tp_arena_copy(arena, producer.state, producer.state_size) : producer.state;
    *tensor = made;
    return producer.state_size && !made->state ? tp_fail_memory(err) : 0;
}

int tp_tensor_produce(tp_arena *arena, const tp_tensor *from, tp_type type, const tp_shape *shape,
                      tp_producer producer, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, from, type, shape, &made, err));
    return attach(arena, made, producer, tensor, err);
}

int tp_tensor_elementwise(tp_arena *arena, const tp_tensor *input, tp_type type, tp_producer producer,
                          const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, input, type, &input->shape, &made, err));
    made->input = input;
    return attach(arena, made, producer, tensor, err);
}

int tp_tensor_read_halved(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err)
{
    return tp_tensor_read(tensor->state, first / 2, count / 2, dst, worker, err);
}

typedef struct stored_range {
    const tp_source *source;
    uint64_t offset;
} stored_range;

static int read_stored(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    (void)worker;
    const stored_range *range = tensor->state;
    return tp_source_read_within(range->source, (tp_extent){range->offset, tensor->bytes},
                                 range->offset + tp_type_bytes(tensor->type, first), dst,
                                 tp_type_bytes(tensor->type, count), err);
}

int tp_tensor_stored(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                     const tp_source *source, uint64_t offset, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, type, shape, &made, err));
    stored_range *range = TP_NEW(arena, stored_range);
    if (!range)
        return tp_fail_memory(err);
    *range = (stored_range){source, offset};
    made->origin = source->name;
    made->read = read_stored;
    made->state = range;
    *tensor = made;
    return tp_tensor_blame(made, tp_source_check_range(source, offset, made->bytes, err), err);
}

const tp_source *tp_tensor_source(const tp_tensor *tensor, uint64_t *offset)
{
    if (tensor->read != read_stored)
        return NULL;
    const stored_range *range = tensor->state;
    *offset = range->offset;
    return range->source;
}

static int read_memory(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    (void)worker, (void)err;
    memcpy(dst, (const char *)tensor->state + tp_type_bytes(tensor->type, first),
           tp_type_bytes(tensor->type, count));
    return 0;
}

int tp_tensor_of_memory(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                        const void *data, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, type, shape, &made, err));
    made->read = read_memory;
    made->state = data;
    *tensor = made;
    return 0;
}

int tp_tensor_unreadable(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                         const char *problem, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, type, shape, &made, err));
    made->problem = problem;
    *tensor = made;
    return 0;
}

int tp_tensor_attach_text(tp_arena *arena, const tp_source *source, tp_extent bytes, const tp_tensor **tensor,
                          tp_error *err)
{
    const tp_tensor *stored;
    tp_tensor *made = tp_arena_copy(arena, *tensor, sizeof *made);
    if (!made)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_stored(arena, made->name, TP_TYPE_U8, &(tp_shape){1, {bytes.size}}, source, bytes.offset,
                            &stored, err));
    made->state = stored;
    *tensor = made;
    return 0;
}

const tp_tensor *tp_tensor_stored_text(const tp_tensor *tensor)
{
    return tensor->type == TP_TYPE_STRING && !tensor->read ? tensor->state : NULL;
}

int tp_tensor_rename(tp_arena *arena, const tp_tensor *input, const char *name, const tp_tensor **tensor,
                     tp_error *err)
{
    tp_tensor *made = TP_NEW(arena, tp_tensor);
    if (!made)
        return tp_fail_memory(err);
    *made = *input;
    made->name = name;
    made->old_name = input->old_name ? input->old_name : input->name;
    *tensor = made;
    return 0;
}

static int read_input(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                      tp_error *err)
{
    return tp_tensor_read(tensor->input, first, count, dst, worker, err);
}

int tp_tensor_reshape(tp_arena *arena, const tp_tensor *input, const tp_shape *shape,
                      const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, input, input->type, shape, &made, err));
    if (made->count != input->count)
        return tp_tensor_fail(input, err, TP_ERR_INPUT, "the shape %s cannot become %s",
                              tp_shape_text(&input->shape).text, tp_shape_text(shape).text);
    made->read = read_input;
    made->input = input;
    *tensor = made;
    return 0;
}

static const void *find_held(const tp_tensor *tensor, uint64_t first, size_t count, const tp_worker *worker)
{
    const tp_held_tile *held = worker->held;
    return held && held->tensor == tensor && held->first == first && held->count == count ? held->data : NULL;
}

static int check_range(const tp_tensor *tensor, uint64_t first, uint64_t count, unsigned block, tp_error *err)
{
    if (tp_range_fits(first, count, tensor->count) && first % block == 0 && count % block == 0)
        return 0;
    return tp_fail(err, TP_ERR_ARGUMENT,
                   "cannot read %" PRIu64 " values at %" PRIu64 " of %" PRIu64 " of type %s", count, first,
                   tensor->count, tp_type_name(tensor->type));
}

int tp_tensor_read(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                   tp_error *err)
{
    if (tensor->problem)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s", tensor->problem);
    TP_TRY(check_range(tensor, first, count, tp_type_block_length(tensor->type), err));
    if (count == 0)
        return 0;
    const void *held = find_held(tensor, first, count, worker);
    if (held) {
        memcpy(dst, held, tp_type_bytes(tensor->type, count));
        return 0;
    }
    unsigned depth = worker->depth;
    int status = tensor->read(tensor, first, count, dst, worker, err);
    worker->depth = depth;
    return status;
}

/* The file that holds the tensor's bytes as they are, from `offset` on, or NULL. */
static const tp_source *file_behind(const tp_tensor *tensor, uint64_t *offset)
{
    while (tensor->read == read_input)
        tensor = tensor->input;
    const tp_source *source = tp_tensor_source(tensor, offset);
    source = source ? tp_source_whole(source, offset) : NULL;
    return source && tp_source_is_file(source) ? source : NULL;
}

int tp_tensor_read_runs(const tp_tensor *tensor, tp_runs runs, void *dst, tp_worker *worker, tp_error *err)
{
    tp_type type = tensor->type;
    uint64_t offset = 0;
    const tp_source *file = runs.count > 1 && !tensor->problem ? file_behind(tensor, &offset) : NULL;
    if (!file) {
        for (size_t i = 0; i < runs.count; i++)
            TP_TRY(tp_tensor_read(tensor, runs.first + i * runs.stride, runs.length,
                                  (char *)dst + tp_type_bytes(type, i * runs.dst_stride), worker, err));
        return 0;
    }
    TP_TRY(check_range(tensor, runs.first, (runs.count - 1) * runs.stride + runs.length,
                       tp_type_block_length(type), err));
    tp_runs bytes = {offset + tp_type_bytes(type, runs.first), tp_type_bytes(type, runs.stride),
                     tp_type_bytes(type, runs.length), runs.count, tp_type_bytes(type, runs.dst_stride)};
    return tp_source_read_file_runs(file, bytes, dst, err);
}

int tp_tensor_borrow(const tp_tensor *tensor, uint64_t first, size_t count, const void **data,
                     tp_worker *worker, tp_error *err)
{
    *data = find_held(tensor, first, count, worker);
    if (*data)
        return 0;
    void *scratch = tp_worker_scratch(worker, tp_type_bytes(tensor->type, count));
    *data = scratch;
    return scratch ? tp_tensor_read(tensor, first, count, scratch, worker, err) : tp_fail_memory(err);
}

int tp_tensor_check_decodable(const tp_tensor *tensor, tp_error *err)
{
    if (tensor->problem)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "%s", tensor->problem);
    if (!tp_kernels_get()->decode[tensor->type])
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "decoding the type %s is not supported",
                              tp_type_name(tensor->type));
    return 0;
}

/* Decodes every block that the range touches. */
static int decode_range(const tp_tensor *tensor, uint64_t first, size_t count, float *dst, tp_worker *worker,
                        tp_error *err)
{
    unsigned block = tp_type_block_length(tensor->type);
    size_t skipped = first % block, covered = tp_round_up(skipped + count, block);
    const void *stored;
    TP_TRY(tp_tensor_borrow(tensor, first - skipped, covered, &stored, worker, err));
    float *values = covered == count ? dst : tp_worker_scratch(worker, covered * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    tp_kernels_get()->decode[tensor->type](stored, values, covered);
    if (values != dst)
        memcpy(dst, values + skipped, count * sizeof *dst);
    return 0;
}

int tp_tensor_read_floats(const tp_tensor *tensor, uint64_t first, size_t count, float *dst,
                          tp_worker *worker, tp_error *err)
{
    if (tensor->type == TP_TYPE_F32)
        return tp_tensor_read(tensor, first, count, dst, worker, err);
    TP_TRY(tp_tensor_check_decodable(tensor, err));
    TP_TRY(check_range(tensor, first, count, 1, err));
    unsigned depth = worker->depth;
    int status = decode_range(tensor, first, count, dst, worker, err);
    worker->depth = depth;
    return status;
}

int tp_tensor_get_floats(const tp_tensor *tensor, uint64_t first, size_t count, float *values, tp_error *err)
{
    tp_worker worker = {0};
    int status = tp_tensor_read_floats(tensor, first, count, values, &worker, err);
    tp_worker_free(&worker);
    return tp_tensor_blame(tensor, status, err);
}

int tp_tensor_get_raw(const tp_tensor *tensor, uint64_t first, size_t count, void *data, tp_error *err)
{
    tp_worker worker = {0};
    int status = tp_tensor_read(tensor, first, count, data, &worker, err);
    tp_worker_free(&worker);
    return tp_tensor_blame(tensor, status, err);
}

const char *tp_tensor_name(const tp_tensor *tensor)
{
    return tensor->name;
}

tp_type tp_tensor_type(const tp_tensor *tensor)
{
    return tensor->type;
}

unsigned tp_tensor_rank(const tp_tensor *tensor)
{
    return tensor->shape.rank;
}

const uint64_t *tp_tensor_shape(const tp_tensor *tensor)
{
    return tensor->shape.dims;
}

uint64_t tp_tensor_value_count(const tp_tensor *tensor)
{
    return tensor->count;
}

uint64_t tp_tensor_bytes(const tp_tensor *tensor)
{
    return tensor->bytes;
}
