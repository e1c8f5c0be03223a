/* A tensor with a sum is several pieces, one for each term; any other tensor is one piece. Every piece is a
 * strided box, so a target's piece is a view of the source's piece that has the same axes, and the target is
 * its pieces joined. Pieces with the same axes pair up in order. */
#include "recipe/rearrange.h"

#include "base/checked.h"
#include "tensor/cast.h"
#include "tensor/formula.h"
#include "tensor/layout.h"

typedef struct piece {
    size_t tensor; /* within its side */
    int term;
    uint8_t axes[TP_RULE_MAX_AXES + 1]; /* how often it has each axis; "..." comes last */
    size_t source;                      /* for a target's piece, the one that it comes from */
    bool used;
    bool filled; /* it has no source, and holds the rule's "fill" */
} piece;

typedef TP_VECTOR(piece) piece_list;

static bool in_piece(const tp_axis_item *item, int term)
{
    return item->term < 0 || item->term == term;
}

static bool is_unit(const tp_rule *rule, int axis)
{
    return axis >= 0 && axis < TP_RULE_MAX_AXES && rule->axes.items[axis].length == 1;
}

static int list_pieces(tp_arena *arena, const tp_rule *rule, const tp_side *side, piece_list *pieces,
                       tp_error *err)
{
    for (size_t tensor = 0; tensor < side->count; tensor++) {
        const tp_axes *axes = &side->items[tensor].axes;
        for (int term = 0; term < (int)tp_max(axes->term_count, 1); term++) {
            piece made = {.tensor = tensor, .term = term};
            for (size_t i = 0; i < axes->items.count; i++) {
                const tp_axis_item *item = &axes->items.items[i];
                if (in_piece(item, term) && !is_unit(rule, item->axis))
                    made.axes[item->axis == TP_ELLIPSIS ? TP_RULE_MAX_AXES : item->axis]++;
            }
            TP_TRY(TP_PUSH(arena, pieces, err, made));
        }
    }
    return 0;
}

static int fail_unpaired(const tp_rule *rule, const tp_side *side, const piece *lone,
                         const piece_list *others, tp_error *err)
{
    const char *text = side->items[lone->tensor].axes_text;
    for (size_t axis = 0; axis < rule->axes.count; axis++) {
        bool elsewhere = false;
        for (size_t i = 0; i < others->count; i++)
            elsewhere |= others->items[i].axes[axis] > 0;
        if (lone->axes[axis] && !elsewhere)
            return tp_fail_input(err, "the axis '%s' of '%s' is on one side only",
                                 rule->axes.items[axis].name, text);
    }
    if (strcmp(text, "...") == 0)
        return tp_fail_input(err, "axes are named on one side only; name them on both");
    return tp_fail_input(err, "nothing on the other side has the same axes as %s'%s'",
                         side->items[lone->tensor].axes.term_count ? "a term of " : "", text);
}

/* A source's piece may be used twice, which copies it, or never, which crops a sum. */
static int pair_pieces(tp_arena *arena, const tp_rule *rule, int to, piece_list *sources, piece_list *targets,
                       tp_error *err)
{
    TP_TRY(list_pieces(arena, rule, &rule->sides[!to], sources, err));
    TP_TRY(list_pieces(arena, rule, &rule->sides[to], targets, err));
    uint64_t tensors_used = 0;
    for (piece *target = targets->items; target != TP_END(targets); target++) {
        piece *found = NULL;
        for (size_t i = 0; i < sources->count && (!found || found->used); i++)
            if (memcmp(sources->items[i].axes, target->axes, sizeof target->axes) == 0)
                found = &sources->items[i];
        target->filled = !found && rule->fills &&
                         (!sources->count || rule->sides[to].items[target->tensor].axes.term_count);
        if (target->filled)
            continue;
        if (!found)
            return fail_unpaired(rule, &rule->sides[to], target, sources, err);
        found->used = true;
        target->source = (size_t)(found - sources->items);
        tensors_used |= 1ULL << found->tensor;
    }
    for (size_t i = 0; i < sources->count; i++)
        if (!(tensors_used >> sources->items[i].tensor & 1))
            return tp_fail_input(err, "tensor %zu of side %c goes nowhere; drop it with a rule of its own",
                                 sources->items[i].tensor + 1, to ? 'a' : 'b');
    return 0;
}

int tp_rule_check_direction(tp_arena *arena, const tp_rule *rule, int to, tp_error *err)
{
    const tp_side *from = &rule->sides[!to], *onto = &rule->sides[to];
    if (from->count == 0 && onto->count && strcmp(onto->items[0].axes_text, "...") == 0)
        return tp_fail_input(err, "a tensor without a source needs axes");
    if (from->count == 0 || onto->count == 0)
        return 0;
    unsigned unbound =
        onto->items[0].placeholders & ~from->items[0].placeholders & ~rule->stacked & ~rule->computed;
    if (unbound)
        return tp_fail_input(err, "the placeholder {%s} is not on side %c, so it has no value",
                             rule->placeholders.items[__builtin_ctz(unbound)], to ? 'a' : 'b');
    piece_list sources = {0}, targets = {0};
    return pair_pieces(arena, rule, to, &sources, &targets, err);
}

/* Fills the stride of each item of one piece, and returns the piece's offset. */
static uint64_t locate_piece(const tp_layout *layout, int term, const tp_lengths *lengths, uint64_t *strides)
{
    uint64_t stride = 1, offset = 0;
    for (size_t i = layout->count; i > 0;) {
        int last_term = layout->items[i - 1].term;
        if (last_term < 0) {
            strides[--i] = stride;
            stride *= lengths->of[layout->items[i].axis];
            continue;
        }
        uint64_t total = 0;
        for (int current = last_term; current >= 0; current--) {
            uint64_t size = stride;
            for (; i > 0 && layout->items[i - 1].term == current; size *= lengths->of[layout->items[i].axis])
                strides[--i] = size;
            offset += current < term ? size : 0;
            total += size;
        }
        stride = total;
    }
    return offset;
}

typedef struct builder {
    tp_arena *arena;
    const tp_rule *rule;
    const tp_side *from;
    const tp_tensor *const *sources;
    const tp_lengths *lengths;
    const tp_rule_values *values;
    piece_list source_pieces;
    piece_list target_pieces;
    tp_error *err;
} builder;

/* The piece as a matrix: a row for each index of the axes before the sum. */
static int view_piece(const builder *b, const tp_layout *layout, const piece *target, const tp_tensor **view)
{
    const piece *source = &b->source_pieces.items[target->source];
    tp_layout origin;
    uint64_t origin_strides[TP_COUNT_OF(origin.items)] = {0}, strides[TP_MAX_RANK] = {0};
    bool taken[TP_COUNT_OF(origin.items)] = {false};
    tp_layout_expand(&b->from->items[source->tensor].axes, b->lengths->ellipsis_rank, &origin);
    uint64_t offset = locate_piece(&origin, source->term, b->lengths, origin_strides);

    tp_shape shape = {0}, matrix = {2, {1, 1}};
    bool past_sum = false;
    for (const tp_axis_item *item = layout->items; item != TP_END(layout); item++) {
        uint64_t length = b->lengths->of[item->axis];
        past_sum |= item->term >= 0;
        if (!in_piece(item, target->term) || length == 1)
            continue;
        size_t at = 0;
        while (at + 1 < origin.count && (taken[at] || origin.items[at].axis != item->axis ||
                                         !in_piece(&origin.items[at], source->term)))
            at++;
        taken[at] = true;
        TP_TRY(tp_shape_push(&shape, length, b->err));
        strides[shape.rank - 1] = origin_strides[at];
        matrix.dims[past_sum] *= length;
    }
    TP_TRY(tp_tensor_view(b->arena, b->sources[source->tensor], offset, &shape, strides, view, b->err));
    return tp_tensor_reshape(b->arena, *view, &matrix, view, b->err);
}

/* The same matrix for a piece without a source. It takes the type of its neighbours. */
static int fill_piece(const builder *b, const tp_layout *layout, const piece *target, const tp_tensor **made)
{
    tp_shape matrix = {2, {1, 1}};
    bool past_sum = false;
    for (const tp_axis_item *item = layout->items; item != TP_END(layout); item++) {
        past_sum |= item->term >= 0;
        if (in_piece(item, target->term))
            matrix.dims[past_sum] *= b->lengths->of[item->axis];
    }
    const tp_tensor *neighbour = b->from->count ? b->sources[0] : NULL;
    TP_TRY(tp_tensor_constant(b->arena, neighbour ? neighbour->name : "fill", &matrix, b->values->fill, made,
                              b->err));
    if (!neighbour || !tp_type_is_float(neighbour->type))
        return 0;
    return tp_tensor_cast(b->arena, *made, neighbour->type, NULL, made, b->err);
}

static int make_piece(const builder *b, const tp_layout *layout, const piece *target, const tp_tensor **made)
{
    if (target->filled)
        return fill_piece(b, layout, target, made);
    TP_TRY(view_piece(b, layout, target, made));
    const float *scales = b->values->scales;
    if (!scales)
        return 0;
    bool forward = b->from == &b->rule->sides[0];
    float scale = forward ? scales[target - b->target_pieces.items] : 1 / scales[target->source];
    return scale == 1 ? 0 : tp_tensor_affine(b->arena, *made, 0, scale, made, b->err);
}

/* No shape settles an axis that only a filled piece has. */
static int check_lengths(const builder *b, const tp_layout *layout)
{
    for (const tp_axis_item *item = layout->items; item != TP_END(layout); item++) {
        if (b->lengths->of[item->axis] != TP_LENGTH_UNKNOWN)
            continue;
        const char *name = item->axis < TP_RULE_MAX_AXES ? b->rule->axes.items[item->axis].name : "...";
        return tp_fail_input(b->err,
                             "%s: line %u: the length of the axis '%s' is unknown; give it with --set %s=N",
                             b->rule->recipe_name, (unsigned)b->rule->json->line, name, name);
    }
    return 0;
}

static int build_target(const builder *b, const tp_axes *axes, const piece *pieces, const tp_tensor **target)
{
    const tp_tensor *views[TP_PATTERN_MAX_ITEMS];
    size_t count = tp_max(axes->term_count, 1);
    tp_layout layout;
    tp_shape shape;
    tp_layout_expand(axes, b->lengths->ellipsis_rank, &layout);
    TP_TRY(check_lengths(b, &layout));
    TP_TRY(tp_layout_shape(&layout, b->lengths, &shape, b->err));
    for (size_t i = 0; i < count; i++)
        TP_TRY(make_piece(b, &layout, &pieces[i], &views[i]));
    TP_TRY(tp_tensor_concat(b->arena, views, count, 1, target, b->err));
    return tp_tensor_reshape(b->arena, *target, &shape, target, b->err);
}

int tp_rule_rearrange(tp_arena *arena, const tp_rule *rule, int to, const tp_tensor *const *sources,
                      const tp_rule_values *values, const tp_tensor **targets, tp_error *err)
{
    const tp_side *onto = &rule->sides[to];
    if (rule->axes.count == 0 && onto->count == 1 && strcmp(onto->items[0].axes_text, "...") == 0 &&
        !values->scales) {
        targets[0] = sources[0]; /* most rules only rename */
        return 0;
    }
    builder b = {arena, rule, &rule->sides[!to], sources, &values->lengths, values, {0}, {0}, err};
    TP_TRY(pair_pieces(arena, rule, to, &b.source_pieces, &b.target_pieces, err));
    for (size_t i = 0; i < b.target_pieces.count; i++) {
        const piece *first = &b.target_pieces.items[i];
        if (first->term == 0)
            TP_TRY(build_target(&b, &onto->items[first->tensor].axes, first, &targets[first->tensor]));
    }
    return 0;
}
