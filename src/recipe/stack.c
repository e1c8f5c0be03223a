#include "recipe/stack.h"

#include "base/checked.h"
#include "tensor/layout.h"

static uint64_t number_in(const tp_member *member, unsigned placeholder)
{
    uint64_t value = 0;
    tp_parse_u64(member->bindings.values[placeholder], &value);
    return value;
}

/* The length of each stacked placeholder: its count, or else as far as the group's names go. */
static uint64_t measure_stack(const tp_group *group, unsigned mask, uint64_t *counts)
{
    uint64_t total = 1;
    for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++) {
        if (!(mask >> i & 1))
            continue;
        counts[i] = group->rule->counts[i] == TP_LENGTH_UNKNOWN ? 1 : tp_max(group->rule->counts[i], 1);
        for (size_t m = 0; m < group->members.count; m++)
            counts[i] = tp_max(counts[i], number_in(&group->members.items[m], i) + 1);
        if (!tp_multiply(total, counts[i], &total))
            total = UINT64_MAX;
    }
    return total;
}

/* Sorts the pattern's members into `slots`. With one slot more than members, a gap shows if there is one. */
static int fill_slots(const tp_group *group, size_t pattern, unsigned mask, const uint64_t *counts,
                      const tp_tensor **slots, size_t slot_count, tp_error *err)
{
    for (size_t m = 0; m < group->members.count; m++) {
        const tp_member *member = &group->members.items[m];
        uint64_t slot = 0;
        for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS && slot < slot_count; i++)
            if (mask >> i & 1)
                slot = slot * tp_min(counts[i], slot_count) + number_in(member, i);
        if (member->pattern != pattern || slot >= slot_count)
            continue;
        if (slots[slot])
            return tp_fail_input(err, "the tensors '%s' and '%s' would make the same output",
                                 slots[slot]->name, member->tensor->name);
        slots[slot] = member->tensor;
    }
    return 0;
}

static int join_slots(tp_arena *arena, const tp_tensor **slots, size_t count, tp_shape shape,
                      const tp_tensor **tensor, tp_error *err)
{
    const tp_tensor *first = slots[0];
    for (unsigned i = 0; i < first->shape.rank; i++)
        TP_TRY(tp_shape_push(&shape, first->shape.dims[i], err));
    for (size_t i = 0; i < count; i++) {
        if (!tp_shape_equal(&slots[i]->shape, &first->shape))
            return tp_fail_input(err, "tensor '%s' has the shape %s, but '%s' has %s", slots[i]->name,
                                 tp_shape_text(&slots[i]->shape).text, first->name,
                                 tp_shape_text(&first->shape).text);
        TP_TRY(tp_tensor_reshape(arena, slots[i], &(tp_shape){1, {first->count}}, &slots[i], err));
    }
    TP_TRY(tp_tensor_concat(arena, slots, count, 0, tensor, err));
    return tp_tensor_reshape(arena, *tensor, &shape, tensor, err);
}

int tp_group_stack(tp_arena *arena, const tp_group *group, size_t pattern, const tp_tensor **tensor,
                   tp_error *err)
{
    const tp_rule *rule = group->rule->rule;
    const tp_pattern *source = &group->rule->from->items[pattern];
    unsigned mask = source->placeholders & rule->stacked;
    uint64_t counts[TP_RULE_MAX_PLACEHOLDERS] = {0};
    size_t slot_count = tp_min(measure_stack(group, mask, counts), group->members.count + 1);
    const tp_tensor **slots = TP_NEW_ARRAY(arena, const tp_tensor *, slot_count);
    if (!slots)
        return tp_fail_memory(err);
    TP_TRY(fill_slots(group, pattern, mask, counts, slots, slot_count, err));
    for (size_t i = 0; i < slot_count; i++)
        if (!slots[i]) {
            tp_bindings bindings = group->bindings;
            TP_TRY(tp_bind_combination(arena, mask, counts, i, &bindings, err));
            return tp_fail_missing(arena, rule, source, &bindings, err);
        }

    *tensor = slots[0];
    tp_shape leading = {0};
    for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++)
        if (mask >> i & 1)
            leading.dims[leading.rank++] = counts[i];
    return mask && *tensor ? join_slots(arena, slots, slot_count, leading, tensor, err) : 0;
}

int tp_group_unstack(tp_arena *arena, const tp_group *group, const tp_pattern *pattern,
                     const tp_tensor *whole, tp_tensor_list *targets, tp_error *err)
{
    const tp_rule *rule = group->rule->rule;
    unsigned mask = pattern->placeholders & rule->stacked;
    uint64_t counts[TP_RULE_MAX_PLACEHOLDERS] = {0}, total = 1, strides[TP_MAX_RANK];
    for (unsigned i = 0, dim = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++)
        if (mask >> i & 1)
            total *= counts[i] = whole->shape.dims[dim++];
    if (total > TP_MAX_TENSORS)
        return tp_fail_input(err, "tensor '%s' would split into more than %d tensors", whole->name,
                             TP_MAX_TENSORS);
    tp_shape shape = {.rank = whole->shape.rank - pattern->stacked_count};
    memcpy(shape.dims, whole->shape.dims + pattern->stacked_count, shape.rank * sizeof *shape.dims);
    tp_shape_strides(&shape, strides);

    for (uint64_t i = 0; i < total; i++) {
        tp_bindings bindings = group->bindings;
        const tp_tensor *part = whole;
        TP_TRY(tp_bind_combination(arena, mask, counts, i, &bindings, err));
        if (mask)
            TP_TRY(tp_tensor_view(arena, whole, i * (whole->count / total), &shape, strides, &part, err));
        const char *name = tp_name_render(arena, rule, pattern, &bindings);
        TP_TRY(name ? tp_tensor_rename(arena, part, name, &part, err) : tp_fail_memory(err));
        TP_TRY(TP_PUSH(arena, targets, err, part));
    }
    return 0;
}
