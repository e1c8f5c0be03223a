#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdio.h>

int tp_shape_push(tp_shape *shape, uint64_t dim, tp_error *err)
{
    if (shape->rank == TP_MAX_RANK)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the rank is over the limit of %d dimensions", TP_MAX_RANK);
    shape->dims[shape->rank++] = dim;
    return 0;
}

bool tp_shape_equal(const tp_shape *a, const tp_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

tp_label tp_shape_text(const tp_shape *shape)
{
    tp_label label = {"["};
    size_t used = 1;
    for (unsigned i = 0; i < shape->rank && used + 32 < sizeof label.text; i++)
        used += (size_t)snprintf(label.text + used, 32, "%s%" PRIu64, i ? ", " : "", shape->dims[i]);
    label.text[used] = ']';
    return label;
}

uint64_t tp_shape_product(const tp_shape *shape, unsigned first, unsigned end)
{
    uint64_t product = 1;
    for (unsigned i = first; i < end; i++)
        product *= shape->dims[i];
    return product;
}

uint64_t tp_shape_from_end(const tp_shape *shape, unsigned back)
{
    return back < shape->rank ? shape->dims[shape->rank - 1 - back] : 1;
}

uint64_t tp_shape_stride(const tp_shape *shape, unsigned axis)
{
    return tp_shape_product(shape, axis + 1, shape->rank);
}

void tp_shape_strides(const tp_shape *shape, uint64_t strides[TP_MAX_RANK])
{
    for (unsigned i = 0; i < shape->rank; i++)
        strides[i] = tp_shape_stride(shape, i);
}
