/* From the call that would rebuild a tensor to a lazy tensor. */
#include "format/torch/torch.h"

#include <inttypes.h>

#include "base/checked.h"
#include "format/numpy_array.h"
#include "tensor/layout.h"

#define REBUILD "torch._utils._rebuild_"

enum {
    MAX_WRAPPERS = 8
};

typedef struct call {
    const char *function;
    const tp_pickle *arguments;
    const tp_pickle *state;
} call;

static bool calls(const call *c, const char *function)
{
    return strcmp(c->function, function) == 0;
}

static const tp_pickle *argument(const call *c, size_t index)
{
    return tp_pickle_at(c->arguments, index);
}

static call call_of(const tp_pickle *node)
{
    return (call){tp_pickle_callee(node), tp_pickle_arguments(node), tp_pickle_state(node)};
}

/* Parameters, subclasses and tensors of other devices wrap an ordinary tensor or an array. */
static call unwrap(const tp_pickle *node)
{
    call c = call_of(node);
    for (int i = 0; i < MAX_WRAPPERS; i++) {
        const char *inner = tp_pickle_text(argument(&c, 0));
        if (tp_starts_with(c.function, "torch._tensor._rebuild_from_type") && inner)
            c = (call){inner, argument(&c, 2), NULL};
        else if (tp_starts_with(c.function, REBUILD "parameter") ||
                 tp_starts_with(c.function, REBUILD "device_tensor") ||
                 calls(&c, "torch.nn.parameter.Parameter"))
            c = call_of(argument(&c, 0));
        else
            break;
    }
    return c;
}

/* An array is _reconstruct() with the state (1, shape, dtype, is Fortran, data), or in protocol 5
 * _frombuffer(data, dtype, shape, order). A dtype is dtype(code) with the state (3, byte order, ...). */
typedef struct pickled_array {
    tp_numpy_array layout; /* with no shape yet */
    const tp_pickle *shape;
    const tp_pickle *data;
    const tp_pickle *axis_order;
} pickled_array;

static bool find_array(const call *c, pickled_array *array)
{
    const tp_pickle *dtype;
    if (!tp_starts_with(c->function, "numpy."))
        return false;
    if (tp_ends_with(c->function, "._reconstruct")) {
        *array = (pickled_array){.shape = tp_pickle_at(c->state, 1), .data = tp_pickle_at(c->state, 4)};
        array->layout.fortran_order = tp_pickle_is_true(tp_pickle_at(c->state, 3));
        dtype = tp_pickle_at(c->state, 2);
    } else if (tp_ends_with(c->function, "._frombuffer")) {
        *array =
            (pickled_array){.shape = argument(c, 2), .data = argument(c, 0), .axis_order = argument(c, 4)};
        array->layout.fortran_order = tp_pickle_text_is(argument(c, 3), "F");
        dtype = argument(c, 1);
    } else {
        return false;
    }
    const char *code = tp_pickle_text(tp_pickle_argument(dtype, 0));
    array->layout.type = code ? tp_numpy_type(code) : TP_TYPE_NONE;
    array->layout.big_endian = tp_pickle_text_is(tp_pickle_at(tp_pickle_state(dtype), 1), ">");
    return array->layout.type != TP_TYPE_NONE;
}

bool tp_torch_is_tensor(const tp_pickle *node)
{
    call c = call_of(node);
    pickled_array array;
    return tp_starts_with(c.function, REBUILD) || tp_starts_with(c.function, "torch._tensor._rebuild_") ||
           calls(&c, "torch.nn.parameter.Parameter") || find_array(&c, &array);
}

/* A tuple, or torch.Size of one. */
static int read_sizes(const tp_pickle *node, const char *what, tp_shape *sizes, tp_error *err)
{
    *sizes = (tp_shape){0};
    if (strcmp(tp_pickle_callee(node), "torch.Size") == 0)
        node = tp_pickle_argument(node, 0);
    if (!tp_pickle_is(node, TP_PICKLE_SEQUENCE))
        return tp_fail_input(err, "damaged pickle: its %s is not a tuple", what);
    for (size_t i = 0; i < tp_pickle_count(node); i++) {
        uint64_t size;
        if (!tp_pickle_u64(tp_pickle_at(node, i), &size))
            return tp_fail_input(err, "its %s holds something other than whole numbers of 0 or more", what);
        TP_TRY(tp_shape_push(sizes, size, err));
    }
    return 0;
}

/* Since numpy 2.3, protocol 5 keeps an array's axes in memory order, and says how to put them back. */
static int restore_axes(tp_arena *arena, const tp_pickle *node, const tp_tensor **tensor, tp_error *err)
{
    tp_shape axes;
    unsigned order[TP_MAX_RANK] = {0}, seen = 0;
    TP_TRY(read_sizes(node, "order of axes", &axes, err));
    for (unsigned i = 0; i < axes.rank; i++) {
        order[i] = (unsigned)tp_min(axes.dims[i], TP_MAX_RANK);
        seen |= 1U << order[i];
    }
    if (axes.rank != (*tensor)->shape.rank || seen != (1U << axes.rank) - 1)
        return tp_fail_input(err, "its order of axes is invalid");
    return tp_tensor_permute(arena, *tensor, order, tensor, err);
}

static int make_array(tp_torch_file *file, pickled_array *array, const char *name, const tp_tensor **tensor,
                      tp_error *err)
{
    tp_arena *arena = file->request->model->arena;
    const tp_source *source;
    uint64_t offset, size;
    TP_TRY(read_sizes(array->shape, "shape", &array->layout.shape, err));
    TP_TRY(tp_pickle_open_bytes(arena, file->pickle, array->data, &source, &offset, &size, err));
    TP_TRY(tp_numpy_tensor(arena, name, &array->layout, source, offset, tensor, err));
    if ((*tensor)->bytes != size)
        return tp_fail_input(err, "its shape needs %" PRIu64 " bytes, but it has %" PRIu64, (*tensor)->bytes,
                             size);
    return tp_pickle_is(array->axis_order, TP_PICKLE_SEQUENCE)
               ? restore_axes(arena, array->axis_order, tensor, err)
               : 0;
}

/* torch counts a byte of two 4-bit floats as one element. */
static int unpack_pairs(tp_arena *arena, const tp_tensor **tensor, tp_error *err)
{
    tp_shape shape = (*tensor)->shape.rank ? (*tensor)->shape : (tp_shape){1, {1}};
    shape.dims[shape.rank - 1] *= 2;
    return tp_tensor_produce(arena, *tensor, TP_TYPE_F4, &shape,
                             (tp_producer){tp_tensor_read_halved, .state = *tensor}, tensor, err);
}

/* Whether these are exactly `count` values in order. */
static bool is_row_major(const tp_shape *shape, const tp_shape *strides, uint64_t count)
{
    uint64_t stride = 1;
    for (unsigned i = shape->rank; i-- > 0;)
        if (strides->dims[i] != stride || !tp_multiply(stride, shape->dims[i], &stride))
            return false;
    return stride == count;
}

/* The arguments are (storage, offset, size, stride), then from v2 on (requires_grad, hooks), in v3 a dtype,
 * and optional flags. */
static int make_strided(tp_torch_file *file, const call *c, const char *name, const tp_tensor **tensor,
                        tp_error *err)
{
    tp_arena *arena = file->request->model->arena;
    bool has_dtype = calls(c, REBUILD "tensor_v3");
    tp_torch_storage storage;
    tp_shape shape, strides;
    uint64_t offset;
    TP_TRY(tp_torch_find_storage(file, argument(c, 0), &storage, err));
    TP_TRY(read_sizes(argument(c, 2), "shape", &shape, err));
    TP_TRY(read_sizes(argument(c, 3), "stride", &strides, err));
    if (!tp_pickle_u64(argument(c, 1), &offset) || strides.rank != shape.rank)
        return tp_fail_input(err, "its offset is negative, or its strides do not match its shape");
    const char *dtype_name = has_dtype ? tp_pickle_text(argument(c, 6)) : storage.dtype->name;
    const tp_torch_dtype *dtype = tp_torch_dtype_named(dtype_name);
    if (!dtype || dtype->type == TP_TYPE_NONE)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the dtype '%s' is not supported",
                       dtype_name ? dtype_name : "?");

    bool paired = dtype->type == TP_TYPE_F4;
    tp_shape flat = {1, {storage.size / dtype->bytes}};
    bool whole = offset == 0 && is_row_major(&shape, &strides, flat.dims[0]);
    TP_TRY(tp_tensor_stored(arena, name, paired ? TP_TYPE_U8 : dtype->type, whole ? &shape : &flat,
                            storage.source, storage.offset, tensor, err));
    if (!whole)
        TP_TRY(tp_tensor_view(arena, *tensor, offset, &shape, strides.dims, tensor, err));
    if (file->big_endian)
        TP_TRY(tp_tensor_byteswap(arena, *tensor, tensor, err));
    if (paired)
        TP_TRY(unpack_pairs(arena, tensor, err));
    const tp_pickle *flags = argument(c, has_dtype ? 7 : 6);
    flags = tp_pickle_count(flags) <= 16 ? flags : NULL;
    return tp_torch_apply_signs(arena, tp_pickle_is_true(tp_pickle_get(flags, "neg")),
                                tp_pickle_is_true(tp_pickle_get(flags, "conj")), tensor, err);
}

/* Listed with as much of its type and shape as the call tells. */
static int make_unreadable(tp_torch_file *file, const call *c, const char *name, const tp_tensor **tensor,
                           tp_error *err)
{
    const char *problem =
        "it is not a plain strided tensor, but a subclass or a nested tensor; make it a plain one "
        "in torch and save it again";
    const tp_pickle *dtype_name = NULL, *sizes = NULL;
    if (calls(c, REBUILD "meta_tensor_no_storage")) {
        problem =
            "it has no data: it was saved from the meta device; save the model once its weights are loaded";
        dtype_name = argument(c, 0);
        sizes = argument(c, 1);
    } else if (calls(c, REBUILD "qtensor")) {
        problem = "torch's quantized tensors are not supported; call dequantize() on it and save it again";
        sizes = argument(c, 2);
    } else if (tp_starts_with(c->function, REBUILD "sparse")) {
        problem = "sparse tensors are not supported; call to_dense() on it and save it again";
        bool compressed = tp_torch_is_tensor(tp_pickle_at(argument(c, 1), 2));
        sizes = tp_pickle_at(argument(c, 1), compressed ? 3 : 2);
    } else if (calls(c, REBUILD "wrapper_subclass")) {
        dtype_name = argument(c, 1);
        sizes = argument(c, 2);
    }
    const tp_torch_dtype *dtype = tp_torch_dtype_named(tp_pickle_text(dtype_name));
    tp_shape shape = {0};
    tp_tensor *made;
    if (sizes)
        TP_TRY(read_sizes(sizes, "shape", &shape, err));
    TP_TRY(tp_tensor_new(file->request->model->arena, name,
                         dtype && dtype->type != TP_TYPE_F4 ? dtype->type : TP_TYPE_NONE, &shape, &made,
                         err));
    made->origin = file->request->source->name;
    made->problem = problem;
    *tensor = made;
    return 0;
}

int tp_torch_make_tensor(tp_torch_file *file, const tp_pickle *node, const char *name,
                         const tp_tensor **tensor, tp_error *err)
{
    call c = unwrap(node);
    pickled_array array;
    int status;
    if (find_array(&c, &array))
        status = make_array(file, &array, name, tensor, err);
    else if (calls(&c, REBUILD "tensor") || calls(&c, REBUILD "tensor_v2") || calls(&c, REBUILD "tensor_v3"))
        status = make_strided(file, &c, name, tensor, err);
    else
        status = make_unreadable(file, &c, name, tensor, err);
    return tp_tensor_blame(&(tp_tensor){.name = name, .origin = file->request->source->name}, status, err);
}
