/* What the interpreter's operators are made of. All checks are in `prepare`, so `run` trusts the shapes. */
#ifndef TP_RUN_INTERPRETER_KERNEL_H
#define TP_RUN_INTERPRETER_KERNEL_H

#include "base/checked.h"
#include "kernel/matrix.h"
#include "run/interpreter/net.h"

typedef struct tp_net_kernel {
    int code;
    unsigned inputs; /* the first so many must be there */
    /* Sets the outputs' shapes, and the node's state and scratch. */
    int (*prepare)(tp_arena *arena, tp_net_node *node, tp_error *err);
    void (*run)(tp_net_call *call);
    float (*unary)(float x);
    float (*binary)(float x, float y);
} tp_net_kernel;

/* Each ends with an entry whose `run` is NULL. */
extern const tp_net_kernel tp_net_elementwise_kernels[];
extern const tp_net_kernel tp_net_window_kernels[];
extern const tp_net_kernel tp_net_matrix_kernels[];
extern const tp_net_kernel tp_net_reduce_kernels[];
extern const tp_net_kernel tp_net_remap_kernels[];
extern const tp_net_kernel tp_net_resize_kernels[];
extern const tp_net_kernel tp_net_shape_kernels[];

/* Loops of this fixed length become vector instructions with any compiler. */
enum {
    TP_LANES = 8
};

/* In one tensor, and in all activations that are live at once: a gigabyte of floats. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define TP_NET_MAX_VALUES (1 << 18) /* larger models are only slower */
#else
#define TP_NET_MAX_VALUES (1 << 28)
#endif

#define TP_NET_REQUIRE(condition, ...)              \
    do {                                            \
        if (!(condition))                           \
            return tp_fail_input(err, __VA_ARGS__); \
    } while (0)

static inline int64_t tp_net_option(const tp_net_node *node, unsigned slot, int64_t fallback)
{
    return tp_fb_signed(node->op->options, slot, fallback);
}

/* Saturates at the range of an int32, and gives 0 for NaN. */
int64_t tp_net_integer(float value);

/* Fails unless input `index` is known before any sample is, and has `count` values. */
int tp_net_require_constant(const tp_net_node *node, size_t index, size_t count, tp_error *err);

static inline int64_t tp_net_argument(const tp_net_node *node, size_t index, size_t at)
{
    return tp_net_integer(node->in[index]->constant[at]);
}

/* A constant input that lists dimensions. */
int tp_net_shape_argument(const tp_net_node *node, size_t index, tp_shape *shape, tp_error *err);

/* Resolves an axis that may count from the end. */
int tp_net_axis(int64_t axis, unsigned rank, unsigned *result, tp_error *err);

/* Fails if a tensor of this shape is too large to run. */
int tp_net_count(const tp_shape *shape, size_t *count, tp_error *err);

/* Zeroed memory that becomes the node's state, or NULL. */
void *tp_net_new_state(tp_arena *arena, tp_net_node *node, size_t size);

int tp_net_prepare_like_input(tp_arena *arena, tp_net_node *node, tp_error *err);
void tp_net_run_copy(tp_net_call *call);

/* Widens `shape` by NumPy's rules. */
int tp_net_broadcast(tp_shape *shape, const tp_shape *other, tp_error *err);

/* Where index `flat` of `whole` falls in `part`, which broadcasts to it. */
size_t tp_net_broadcast_index(const tp_shape *whole, const tp_shape *part, size_t flat);

/* The longest run of `whole`'s values over which `part` moves evenly, by `step`: 0 or 1. */
size_t tp_net_broadcast_run(const tp_shape *whole, const tp_shape *part, size_t *step);

/* Repeats `row`, or zeros if that is NULL. */
void tp_net_fill_rows(float *dst, size_t rows, const float *row, size_t length);

/* A copy in which each axis has a table of offsets: value (i0, i1, ...) of the walked side is value
 * offsets[0][i0] + offsets[1][i1] + ... of the other side, or padding if one of them is TP_NET_OUTSIDE. */
typedef struct tp_net_remap {
    tp_shape walked;
    int64_t *offsets[TP_MAX_RANK];
    bool walks_input; /* else the output */
} tp_net_remap;

#define TP_NET_OUTSIDE (-((int64_t)1 << 48))

/* Makes the node's state, with tables for the caller to fill. */
int tp_net_remap_new(tp_arena *arena, tp_net_node *node, const tp_shape *walked, tp_net_remap **remap,
                     tp_error *err);
void tp_net_remap_linear(tp_net_remap *remap, unsigned axis, int64_t first, int64_t step);
void tp_net_run_remap(tp_net_call *call);

/* c[m, n] += a[m, k] * b[k, n], on the calling thread alone. */
void tp_net_gemm(size_t m, size_t n, size_t k, tp_matrix a, tp_matrix b, float *c, size_t c_stride);

#endif
