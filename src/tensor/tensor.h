/* Lazy tensors. A tensor is a name, a type, a shape and a way to produce any range of its values in
 * row-major order. Making one reads nothing, and they stack: an encode of a concatenation of views of a file.
 *
 * Ranges count values and not rows, so a reshape is free and one enormous row is still cut into tiles.
 * Tensors live in an arena and borrow their inputs. A derived tensor keeps its input's name. */
#ifndef TP_TENSOR_TENSOR_H
#define TP_TENSOR_TENSOR_H

#include "base/limits.h"
#include "base/parallel.h"
#include "base/source.h"
#include "base/text.h"
#include "tensor/type.h"
#include "tensorpress/model.h"

typedef struct tp_shape {
    unsigned rank;
    uint64_t dims[TP_MAX_RANK]; /* outermost first */
} tp_shape;

/* Fails past TP_MAX_RANK. */
int tp_shape_push(tp_shape *shape, uint64_t dim, tp_error *err);
bool tp_shape_equal(const tp_shape *a, const tp_shape *b);
/* "[4096, 11008]" */
tp_label tp_shape_text(const tp_shape *shape);
/* Of dimensions [first, end). */
uint64_t tp_shape_product(const tp_shape *shape, unsigned first, unsigned end);
/* Dimension `back` from the end, which is 1 before the first. */
uint64_t tp_shape_from_end(const tp_shape *shape, unsigned back);
/* Values between two steps along an axis. */
uint64_t tp_shape_stride(const tp_shape *shape, unsigned axis);
/* The element strides of a contiguous row-major tensor. */
void tp_shape_strides(const tp_shape *shape, uint64_t strides[TP_MAX_RANK]);

/* Produces values [first, first + count): a range that is inside the tensor, not empty, and whole blocks.
 * Called from many threads at once. */
typedef int (*tp_read_fn)(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err);

struct tp_tensor {
    const char *name;
    const char *origin;   /* the file behind it, for messages; may be NULL */
    const char *old_name; /* in that file, if it was renamed since */
    tp_type type;
    tp_shape shape;
    uint64_t count;
    uint64_t bytes;
    tp_read_fn read;
    const void *state;      /* the producer's */
    const tp_tensor *input; /* set where each value follows from the same value of one other tensor */
    size_t grain;           /* reads are much cheaper in multiples of this many values; 0 if any size does */
    const char *problem;    /* why it can be listed but not read; NULL for nearly all */
};

static inline uint64_t tp_tensor_row_length(const tp_tensor *tensor)
{
    return tensor->shape.rank ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
}

/* Starts a new kind of producer: checks the sizes, and leaves `read` and `state` to the caller. Here and
 * below, `name` is borrowed. */
int tp_tensor_new(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape, tp_tensor **tensor,
                  tp_error *err);

/* The same in memory of the caller's, to check a shape and learn its size. */
int tp_tensor_describe(tp_tensor *made, const char *name, tp_type type, const tp_shape *shape, tp_error *err);

/* The same for a producer that reads `from`, and inherits its name, origin, grain and problem. */
int tp_tensor_derive(tp_arena *arena, const tp_tensor *from, tp_type type, const tp_shape *shape,
                     tp_tensor **tensor, tp_error *err);

/* How a derived tensor gets its values. The state is copied if it has a size, and else borrowed. */
typedef struct tp_producer {
    tp_read_fn read;
    const void *state;
    size_t state_size;
} tp_producer;

/* A derived tensor in one step. */
int tp_tensor_produce(tp_arena *arena, const tp_tensor *from, tp_type type, const tp_shape *shape,
                      tp_producer producer, const tp_tensor **tensor, tp_error *err);

/* The same where each value follows from the same value of `input`. */
int tp_tensor_elementwise(tp_arena *arena, const tp_tensor *input, tp_type type, tp_producer producer,
                          const tp_tensor **tensor, tp_error *err);

/* Reads the tensor that is the state, each of its elements as two of half the size: whole pairs only. */
int tp_tensor_read_halved(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err);

/* Contiguous bytes of a source. Fails if they are not all there. */
int tp_tensor_stored(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                     const tp_source *source, uint64_t offset, const tp_tensor **tensor, tp_error *err);

/* The source and the offset that tp_tensor_stored() was given. NULL for any other tensor. */
const tp_source *tp_tensor_source(const tp_tensor *tensor, uint64_t *offset);

/* Borrows `data`. */
int tp_tensor_of_memory(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                        const void *data, const tp_tensor **tensor, tp_error *err);

/* Can be listed; whatever needs its values fails with `problem`. */
int tp_tensor_unreadable(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                         const char *problem, const tp_tensor **tensor, tp_error *err);

/* Gives an unreadable tensor of text the bytes that its format stores it in, so that two can be compared. */
int tp_tensor_attach_text(tp_arena *arena, const tp_source *source, tp_extent bytes, const tp_tensor **tensor,
                          tp_error *err);
/* Those bytes as U8, or NULL. */
const tp_tensor *tp_tensor_stored_text(const tp_tensor *tensor);

int tp_tensor_rename(tp_arena *arena, const tp_tensor *input, const char *name, const tp_tensor **tensor,
                     tp_error *err);
int tp_tensor_reshape(tp_arena *arena, const tp_tensor *input, const tp_shape *shape,
                      const tp_tensor **tensor, tp_error *err);

/* Stored values. The range is whole blocks. */
int tp_tensor_read(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                   tp_error *err);

/* The same into scratch memory of the worker. */
int tp_tensor_borrow(const tp_tensor *tensor, uint64_t first, size_t count, const void **data,
                     tp_worker *worker, tp_error *err);

/* Many short reads of stored values, at less cost than one by one. Lengths and strides are whole blocks. */
int tp_tensor_read_runs(const tp_tensor *tensor, tp_runs runs, void *dst, tp_worker *worker, tp_error *err);

/* Decoded values. Any range will do. */
int tp_tensor_read_floats(const tp_tensor *tensor, uint64_t first, size_t count, float *dst,
                          tp_worker *worker, tp_error *err);

/* Fails, naming the tensor, unless tp_tensor_read_floats() can work on it. */
int tp_tensor_check_decodable(const tp_tensor *tensor, tp_error *err);

/* Puts "FILE: tensor 'NAME': " before the message if `status` is a failure. Returns `status`. */
int tp_tensor_blame(const tp_tensor *tensor, int status, tp_error *err);
#define tp_tensor_fail(tensor, err, status, ...) \
    (tp_error_set(err, status, __VA_ARGS__), tp_tensor_blame(tensor, status, err), (int)(status))

/* What tp_worker.held points to: a tile that was read once for several outputs. */
typedef struct tp_held_tile {
    const tp_tensor *tensor;
    uint64_t first;
    size_t count;
    const void *data;
} tp_held_tile;

#endif
