#include "quantize/tflite/edit.h"

int tp_edit_begin(tp_edit *edit, tp_circle *circle, size_t graph, const tp_context *context,
                  tp_edit_changes *changes, tp_error *err)
{
    circle->is_edited = true;
    *edit = (tp_edit){circle->arena, context, &circle->graphs[graph], changes,
                      .first_new = circle->graphs[graph].tensors.count};
    return tp_edit_relink(edit, err);
}

int tp_edit_relink(tp_edit *edit, tp_error *err)
{
    edit->link_count = edit->graph->tensors.count;
    edit->links = tp_circle_links(edit->arena, edit->graph);
    return edit->links ? 0 : tp_fail_memory(err);
}

int tp_edit_finish(tp_edit *edit, tp_error *err)
{
    tp_circle_tensors *tensors = &edit->graph->tensors;
    tp_map names = {0};
    size_t kept = 0;
    TP_TRY(tp_edit_relink(edit, err));
    for (size_t i = 0; i < edit->graph->inputs.count; i++)
        edit->links[edit->graph->inputs.items[i]->index].reads++; /* an input stays, even if unused */
    for (size_t i = 0; i < tensors->count; i++) {
        tp_circle_tensor *tensor = tensors->items[i];
        tensor->index = 0;
        if (!edit->links[i].reads && !edit->links[i].producer)
            continue;
        tensor->index = kept;
        tensors->items[kept++] = tensor;
        while (i >= edit->first_new && tp_map_find(&names, tp_string_of(tensor->name), NULL))
            if (!(tensor->name = tp_arena_printf(edit->arena, "%s_%zu", tensor->name, tensor->index)))
                return tp_fail_memory(err);
        TP_TRY(tp_map_put(edit->arena, &names, tp_string_of(tensor->name), 0, err));
    }
    edit->first_new = tensors->count = kept;
    return tp_edit_relink(edit, err);
}

int tp_edit_copy(tp_edit *edit, const tp_circle_tensor *model, const char *suffix, tp_circle_tensor **result,
                 tp_error *err)
{
    tp_circle_tensor *copy = *result = tp_arena_copy(edit->arena, model, sizeof *model);
    if (!copy || !(copy->name = tp_arena_printf(edit->arena, "%s%s", model->name, suffix)))
        return tp_fail_memory(err);
    copy->index = edit->graph->tensors.count;
    copy->has_new_data = true;
    return TP_PUSH(edit->arena, &edit->graph->tensors, err, copy);
}

int tp_edit_append_operator(tp_edit *edit, int code, int version, tp_circle_tensor *from,
                            tp_circle_tensor *to, tp_error *err)
{
    tp_circle_operator *op = TP_NEW(edit->arena, tp_circle_operator);
    if (!op)
        return tp_fail_memory(err);
    to->data = NULL;
    op->code = code;
    op->version = version;
    TP_TRY(TP_PUSH(edit->arena, &op->inputs, err, from));
    TP_TRY(TP_PUSH(edit->arena, &op->outputs, err, to));
    return TP_PUSH(edit->arena, &edit->graph->operators, err, op);
}

int tp_edit_append_conversion(tp_edit *edit, tp_circle_tensor *from, tp_circle_tensor *to, tp_error *err)
{
    if (to->type != TP_TYPE_F32)
        return tp_edit_append_operator(edit, TP_OP_QUANTIZE, to->type == TP_TYPE_I16 ? 2 : 1, from, to, err);
    int version = from->type == TP_TYPE_U8 ? 1 : from->type == TP_TYPE_I8 ? 2 : 3;
    return tp_edit_append_operator(edit, TP_OP_DEQUANTIZE, version, from, to, err);
}

int tp_edit_set_option(tp_edit *edit, tp_circle_operator *op, unsigned options_type, unsigned slot,
                       tp_fb_field value, tp_error *err)
{
    tp_fb_table *options =
        tp_fb_copy(edit->arena, op->options_type == options_type ? op->options : NULL, slot + 1);
    if (!options)
        return tp_fail_memory(err);
    options->fields[slot] = value;
    op->options = options;
    op->options_type = options_type;
    return 0;
}

/* Sets the scales, zero points and axis, and leaves the range. */
static int set_grids(tp_edit *edit, tp_circle_tensor *tensor, tp_affine_grids grids, tp_error *err)
{
    float *scales = TP_NEW_ARRAY(edit->arena, float, grids.count);
    int64_t *zeros = TP_NEW_ARRAY(edit->arena, int64_t, grids.count);
    if (!scales || !zeros)
        return tp_fail_memory(err);
    for (size_t i = 0; i < grids.count; i++) {
        scales[i] = grids.items[i].scale;
        zeros[i] = grids.items[i].zero;
    }
    tp_circle_quantization *q = &tensor->quantization;
    *q = (tp_circle_quantization){
        true, q->min, q->max, {scales, grids.count}, zeros, grids.count, (int32_t)grids.axis};
    return 0;
}

int tp_edit_set_grid(tp_edit *edit, tp_circle_tensor *tensor, tp_type type, tp_affine_grid grid,
                     tp_error *err)
{
    tensor->type = type;
    return set_grids(edit, tensor, (tp_affine_grids){&grid, 1, 0}, err);
}

static int set_range(tp_edit *edit, tp_circle_tensor *tensor, tp_range range, tp_error *err)
{
    const tp_range *kept = tp_arena_copy(edit->arena, &range, sizeof range);
    if (!kept)
        return tp_fail_memory(err);
    tensor->quantization =
        (tp_circle_quantization){.present = true, .min = {&kept->min, 1}, .max = {&kept->max, 1}};
    return 0;
}

int tp_edit_set_ranges(tp_edit *edit, const tp_calibration *calibration, tp_error *err)
{
    for (size_t i = 0; i < edit->graph->tensors.count; i++)
        if (tp_calibration_covers(calibration, i))
            TP_TRY(set_range(edit, edit->graph->tensors.items[i], calibration->ranges[i], err));
    return 0;
}

void tp_edit_drop_ranges(tp_edit *edit)
{
    for (size_t i = 0; i < edit->graph->tensors.count; i++) {
        tp_circle_quantization *q = &edit->graph->tensors.items[i]->quantization;
        q->min = q->max = (tp_circle_floats){0};
    }
}

tp_affine_grid tp_edit_grid_of(const tp_circle_tensor *tensor)
{
    const tp_circle_quantization *q = &tensor->quantization;
    return (tp_affine_grid){.scale = q->scale.items[0],
                            .zero = q->zero_point_count ? (int32_t)q->zero_points[0] : 0};
}

bool tp_edit_same_grid(tp_affine_grid a, tp_affine_grid b)
{
    return a.scale == b.scale && a.zero == b.zero;
}

int tp_edit_list_once(tp_edit *edit, tp_edit_change change, tp_error *err)
{
    uint64_t words[] = {(uintptr_t)change.after->identity, change.after->type, change.before->count};
    tp_string key = {tp_arena_copy(edit->arena, words, sizeof words), sizeof words};
    if (!key.data)
        return tp_fail_memory(err);
    if (tp_map_find(&edit->changes->listed, key, NULL))
        return 0;
    TP_TRY(tp_map_put(edit->arena, &edit->changes->listed, key, 0, err));
    return TP_PUSH(edit->arena, &edit->changes->list, err, change);
}

void tp_edit_note(tp_edit *edit, const tp_circle_tensor *tensor, const char *note)
{
    tp_edit_change *last = TP_END(&edit->changes->list) - 1;
    if (last->after == tensor)
        last->note = note;
}

int tp_edit_replace_input(tp_edit *edit, tp_circle_operator *op, size_t index, const tp_tensor *values,
                          tp_type type, tp_affine_grids grids, tp_error *err)
{
    tp_circle_tensor **slot = &op->inputs.items[index];
    if ((*slot)->index < edit->link_count && edit->links[(*slot)->index].reads > 1)
        TP_TRY(tp_edit_copy(edit, *slot, "", slot, err));
    tp_circle_tensor *tensor = *slot;
    tp_edit_change change = {tensor->data, tensor, NULL};
    /* Weights that an earlier stage of this job rounded are on the list already, with their exact values. */
    bool is_listed = tensor->has_new_data && tensor->quantization.scale.count;
    tp_circle_set_data(tensor, values);
    tensor->type = type;
    TP_TRY(set_grids(edit, tensor, grids, err));
    return is_listed ? 0 : tp_edit_list_once(edit, change, err);
}

/* All that the rounded values depend on. */
static tp_string rounding_key(tp_arena *arena, const tp_circle_tensor *tensor, tp_type type,
                              tp_affine_grids grids, tp_encoding encoding)
{
    uint64_t head[] = {(uintptr_t)tensor->identity, type, encoding, grids.axis, tensor->shape.rank};
    size_t dims = tensor->shape.rank * sizeof *tensor->shape.dims, items = grids.count * sizeof *grids.items;
    char *key = tp_arena_alloc(arena, sizeof head + dims + items, 1);
    if (key) {
        memcpy(key, head, sizeof head);
        memcpy(key + sizeof head, tensor->shape.dims, dims);
        memcpy(key + sizeof head + dims, grids.items, items);
    }
    return (tp_string){key, sizeof head + dims + items};
}

int tp_edit_encode_input(tp_edit *edit, tp_circle_operator *op, size_t index, tp_type type,
                         tp_affine_grids grids, tp_encoding encoding, tp_error *err)
{
    tp_edit_changes *changes = edit->changes;
    tp_circle_tensor **slot = &op->inputs.items[index];
    tp_string key = rounding_key(edit->arena, *slot, type, grids, encoding);
    size_t at = changes->roundings.count;
    if (!key.data)
        return tp_fail_memory(err);
    if (!tp_map_find(&changes->rounded, key, &at)) {
        tp_edit_rounding fresh = {0};
        TP_TRY(tp_tensor_on_grids(edit->arena, (*slot)->data, grids, type, encoding, &fresh.values, err));
        TP_TRY(TP_PUSH(edit->arena, &changes->roundings, err, fresh));
        TP_TRY(tp_map_put(edit->arena, &changes->rounded, key, at, err));
    }
    tp_edit_rounding *rounding = &changes->roundings.items[at];
    if (!changes->shares_tensors || rounding->from != *slot) {
        rounding->from = *slot;
        TP_TRY(tp_edit_replace_input(edit, op, index, rounding->values,
                                     encoding == TP_ENCODE_DECODED ? TP_TYPE_F32 : type, grids, err));
        rounding->to = *slot;
    }
    *slot = rounding->to;
    return 0;
}

int tp_edit_encode_whole(tp_edit *edit, tp_circle_operator *op, size_t index, tp_type type,
                         tp_affine_grid grid, tp_encoding encoding, tp_error *err)
{
    tp_affine_grids grids = {tp_arena_copy(edit->arena, &grid, sizeof grid), 1, 0};
    return grids.items ? tp_edit_encode_input(edit, op, index, type, grids, encoding, err)
                       : tp_fail_memory(err);
}
