/* Each dimension of a source is an equation:  size = (product of its axes) * (sum of its terms' products). */
#include "recipe/solve.h"

#include <inttypes.h>

#include "base/checked.h"

/* slope * x + constant, where x is the open length. Values saturate, and then match no size. */
typedef struct equation {
    uint64_t slope;
    uint64_t constant;
    bool linear;
    int open_axis;     /* -1 if none */
    bool several_open; /* x stands for more than one axis */
} equation;

static uint64_t times(uint64_t a, uint64_t b)
{
    uint64_t product;
    return tp_multiply(a, b, &product) ? tp_min(product, TP_MAX_VALUES + 1) : TP_MAX_VALUES + 1;
}

void tp_layout_expand(const tp_axes *axes, unsigned ellipsis_rank, tp_layout *layout)
{
    unsigned added = 0, removed = 0;
    layout->count = 0;
    for (size_t i = 0; i < axes->items.count; i++) {
        tp_axis_item item = axes->items.items[i];
        item.dim = item.dim + added - removed;
        if (item.axis != TP_ELLIPSIS) {
            layout->items[layout->count++] = item;
            continue;
        }
        for (unsigned k = 0; k < ellipsis_rank; k++)
            layout->items[layout->count++] =
                (tp_axis_item){TP_RULE_MAX_AXES + (int)k, item.dim + (item.grouped ? 0 : k), -1, false};
        added = item.grouped ? 0 : ellipsis_rank;
        removed = !item.grouped;
    }
    layout->dim_count = axes->dim_count + added - removed;
}

/* The product of the known lengths in one term of a dimension, or outside its sum for -1. */
static uint64_t known_product(const tp_layout *layout, unsigned dim, int term, const tp_lengths *lengths,
                              equation *e, unsigned *open)
{
    uint64_t product = 1;
    for (const tp_axis_item *item = layout->items; item != TP_END(layout); item++) {
        if (item->dim != dim || item->term != term)
            continue;
        if (lengths->of[item->axis] != TP_LENGTH_UNKNOWN) {
            product = times(product, lengths->of[item->axis]);
            continue;
        }
        e->several_open |= e->open_axis >= 0 && e->open_axis != item->axis;
        e->open_axis = e->open_axis < 0 ? item->axis : e->open_axis;
        ++*open;
    }
    return product;
}

static equation equation_of(const tp_layout *layout, unsigned dim, const tp_lengths *lengths)
{
    equation e = {.linear = true, .open_axis = -1};
    unsigned open_outside = 0;
    uint64_t outside = known_product(layout, dim, -1, lengths, &e, &open_outside);
    int last_term = -1;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->items[i].dim == dim && layout->items[i].term > last_term)
            last_term = layout->items[i].term;
    /* With no sum, term 0 is empty and its product is 1. */
    for (int term = 0; term == 0 || term <= last_term; term++) {
        unsigned open = open_outside;
        uint64_t product = times(outside, known_product(layout, dim, term, lengths, &e, &open));
        if (open)
            e.slope += product;
        else
            e.constant += product;
        e.linear &= open <= 1;
    }
    return e;
}

static int fail_misfit(const tp_rule *rule, const tp_pattern *pattern, const tp_tensor *tensor,
                       const tp_lengths *lengths, tp_error *err)
{
    tp_shape shape = {.rank = tensor->shape.rank - pattern->stacked_count};
    memcpy(shape.dims, tensor->shape.dims + pattern->stacked_count, shape.rank * sizeof *shape.dims);
    tp_error_set(err, TP_ERR_INPUT, "tensor '%s' has the shape %s, which does not fit '%s'", tensor->name,
                 tp_shape_text(&shape).text, pattern->axes_text);
    uint64_t shown = 0;
    for (size_t i = 0; i < pattern->axes.items.count; i++) {
        int axis = pattern->axes.items.items[i].axis;
        if (axis == TP_ELLIPSIS || rule->axes.items[axis].length || lengths->of[axis] == TP_LENGTH_UNKNOWN ||
            (shown >> axis & 1))
            continue;
        tp_error_append(err, "%s %s = %" PRIu64, shown ? "," : " with", rule->axes.items[axis].name,
                        lengths->of[axis]);
        shown |= 1ULL << axis;
    }
    return TP_ERR_INPUT;
}

typedef struct solver {
    const tp_rule *rule;
    const tp_side *side;
    const tp_tensor *const *tensors;
    tp_lengths *lengths;
    tp_error *err;
} solver;

typedef enum sweep_mode {
    EXACT,        /* solve where one axis is open */
    ASSUME_EQUAL, /* solve one sum by taking its open terms to be equal */
    LAST          /* anything still open is an error */
} sweep_mode;

/* Returns 1 if it found a length. */
static int solve_dimension(const solver *s, size_t source, const tp_layout *layout, unsigned dim,
                           sweep_mode mode)
{
    const tp_tensor *tensor = s->tensors[source];
    uint64_t size = tensor->shape.dims[dim];
    equation e = equation_of(layout, dim, s->lengths);
    if (e.open_axis >= 0 && mode == LAST) {
        const char *name = e.open_axis < TP_RULE_MAX_AXES ? s->rule->axes.items[e.open_axis].name : "...";
        return tp_fail_input(s->err,
                             "the length of the axis '%s' does not follow from the shape of '%s'; give it "
                             "with --set %s=N",
                             name, tensor->name, name);
    }
    if (e.open_axis >= 0 && (!e.linear || (e.several_open && mode == EXACT)))
        return 0;
    if (size < e.constant || (e.slope ? (size - e.constant) % e.slope : size - e.constant)) {
        fail_misfit(s->rule, &s->side->items[source], tensor, s->lengths, s->err);
        if (e.slope && !e.constant)
            tp_error_append(s->err, ": %" PRIu64 " does not divide %" PRIu64, e.slope, size);
        return TP_ERR_INPUT;
    }
    for (const tp_axis_item *item = layout->items; item != TP_END(layout); item++)
        if (item->dim == dim && s->lengths->of[item->axis] == TP_LENGTH_UNKNOWN)
            s->lengths->of[item->axis] = e.slope ? (size - e.constant) / e.slope : 0;
    s->lengths->assumed_equal |= e.several_open;
    return e.open_axis >= 0;
}

/* Stops, and returns 1, at the first length found. */
static int sweep(const solver *s, sweep_mode mode)
{
    for (size_t source = 0; source < s->side->count; source++) {
        tp_layout layout;
        tp_layout_expand(&s->side->items[source].axes, s->lengths->ellipsis_rank, &layout);
        if (layout.dim_count != s->tensors[source]->shape.rank)
            return fail_misfit(s->rule, &s->side->items[source], s->tensors[source], s->lengths, s->err);
        for (unsigned dim = 0; dim < layout.dim_count; dim++) {
            int found = solve_dimension(s, source, &layout, dim, mode);
            if (found)
                return found;
        }
    }
    return 0;
}

static int find_ellipsis_rank(const solver *s)
{
    for (size_t source = 0; source < s->side->count; source++) {
        const tp_axes *axes = &s->side->items[source].axes;
        unsigned rank = s->tensors[source]->shape.rank;
        for (size_t i = 0; i < axes->items.count; i++) {
            if (axes->items.items[i].axis != TP_ELLIPSIS)
                continue;
            if (axes->items.items[i].grouped)
                return tp_fail_input(s->err, "'...' in parentheses cannot be taken apart; name the axes");
            s->lengths->ellipsis_rank = rank + 1 > axes->dim_count ? rank + 1 - axes->dim_count : 0;
        }
    }
    return 0;
}

int tp_solve_lengths(const tp_rule *rule, const tp_side *side, const tp_tensor *const *tensors,
                     tp_lengths *lengths, tp_error *err)
{
    solver s = {rule, side, tensors, lengths, err};
    TP_TRY(find_ellipsis_rank(&s));
    for (sweep_mode mode = EXACT; mode <= LAST;) {
        int found = sweep(&s, mode);
        TP_TRY(found);
        mode = found ? EXACT : mode + 1;
    }
    return 0;
}

int tp_layout_shape(const tp_layout *layout, const tp_lengths *lengths, tp_shape *shape, tp_error *err)
{
    *shape = (tp_shape){0};
    for (unsigned dim = 0; dim < layout->dim_count; dim++)
        TP_TRY(tp_shape_push(shape, equation_of(layout, dim, lengths).constant, err));
    return 0;
}
