/* The values of short integer tensors that depend on no input. ONNX Runtime folds such nodes before it
 * reports shapes, and torch spells the amounts of a Pad with a chain of them. */
#include "format/onnx/infer.h"

#include "base/checked.h"

static bool copy(const tp_infer_step *step, tp_inferred *y, tp_int_list *values)
{
    bool changes_type =
        tp_onnx_is_named(step->node, " Cast ") &&
        tp_onnx_attribute_int(step->node->proto, "to", 0) != tp_onnx_element_code(TP_TYPE_I64);
    return y->has_rank && !changes_type && tp_known_ints(step->x, values);
}

static bool fill(const tp_infer_step *step, tp_inferred *y, tp_int_list *values)
{
    const tp_message *given =
        tp_message_child(tp_onnx_attribute(step->node->proto, "value"), ONNX_ATTRIBUTE_TENSOR);
    tp_int_list shape, filler;
    if (!tp_known_ints(step->x, &shape) || shape.count != 1 || (uint64_t)shape.items[0] > TP_MOST_INTS ||
        !tp_known_ints(&(tp_inferred){.constant = tp_onnx_values(given)}, &filler) || filler.count != 1)
        return false;
    while (values->count < shape.items[0])
        values->items[values->count++] = filler.items[0];
    *y = (tp_inferred){.has_rank = true, .rank = 1, .dims = {shape.items[0]}};
    return true;
}

static bool join(const tp_infer_step *step, tp_inferred *y, tp_int_list *values)
{
    tp_int_list part;
    for (size_t at = 0; y->rank == 1 && at < step->node->inputs.count; at++) {
        if (!tp_known_ints(tp_operator_input(step, at), &part) || values->count + part.count > TP_MOST_INTS)
            return false;
        for (unsigned i = 0; i < part.count; i++)
            values->items[values->count++] = part.items[i];
    }
    return y->rank == 1;
}

/* False unless the first input is a known matrix that is not empty. */
static bool read_matrix(const tp_infer_step *step, tp_int_list *cells, unsigned *rows, unsigned *columns)
{
    const tp_inferred *x = step->x;
    if (x->rank != 2 || !tp_known_ints(x, cells) || x->dims[0] < 1 || x->dims[0] > cells->count)
        return false;
    *rows = (unsigned)x->dims[0];
    *columns = cells->count / *rows;
    return x->dims[1] == *columns;
}

static bool read_one(const tp_infer_step *step, size_t input, int64_t *value)
{
    tp_int_list list;
    bool is_one = tp_known_ints(tp_operator_input(step, input), &list) && list.count == 1;
    *value = is_one ? list.items[0] : 0;
    return is_one;
}

/* The one Slice that is followed: matrix[::-1]. */
static bool reverse_rows(const tp_infer_step *step, tp_inferred *y, tp_int_list *values)
{
    tp_int_list cells;
    unsigned rows, columns;
    int64_t start, end, axis, stride;
    if (!read_matrix(step, &cells, &rows, &columns) || !read_one(step, 1, &start) ||
        !read_one(step, 2, &end) || !read_one(step, 3, &axis) || !read_one(step, 4, &stride) || start != -1 ||
        end >= -(int64_t)rows || axis != 0 || stride != -1)
        return false;
    for (unsigned i = 0; i < rows * columns; i++)
        values->items[values->count++] = cells.items[(rows - 1 - i / columns) * columns + i % columns];
    *y = (tp_inferred){.has_rank = true, .rank = 2, .dims = {rows, columns}};
    return true;
}

static bool turn(const tp_infer_step *step, tp_inferred *y, tp_int_list *values)
{
    tp_int_list cells, order;
    unsigned rows, columns;
    if (!y->has_rank || !read_matrix(step, &cells, &rows, &columns) ||
        !tp_operator_ints(step, "perm", 1, &order) || (order.count && order.items[0] != 1))
        return false;
    for (unsigned i = 0; i < rows * columns; i++)
        values->items[values->count++] = cells.items[i % rows * columns + i / rows];
    return true;
}

bool tp_infer_values(const tp_infer_step *step, tp_inferred *y, tp_int_list *values)
{
    static const struct {
        const char *operators;
        bool (*fold)(const tp_infer_step *step, tp_inferred *y, tp_int_list *values);
    } folds[] = {
        {" Cast Identity Reshape Unsqueeze ", copy},
        {" ConstantOfShape ", fill},
        {" Concat ", join},
        {" Slice ", reverse_rows},
        {" Transpose ", turn},
    };
    *values = (tp_int_list){0};
    for (size_t i = 0; step->x->is_steady && !*tp_onnx_domain(step->node->proto) && i < TP_COUNT_OF(folds);
         i++)
        if (tp_onnx_is_named(step->node, folds[i].operators))
            return folds[i].fold(step, y, values);
    return false;
}
