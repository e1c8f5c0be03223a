#include "compare/describe.h"

#include <stdarg.h>
#include <stdio.h>

#include "tensor/metadata.h"
#include "tensor/tensor.h"

enum {
    PREVIEW_BYTES = 64
};

TP_PRINTF(2) static void append(tp_label *label, const char *format, ...)
{
    size_t used = strlen(label->text);
    va_list args;
    va_start(args, format);
    (void)vsnprintf(label->text + used, sizeof label->text - used, format, args);
    va_end(args);
}

tp_label tp_describe_relation(const tp_difference *difference)
{
    static const char *const words[] = {[TP_RELATION_SAME_SHAPE] = "",
                                        [TP_RELATION_TRANSPOSED] = "transposed",
                                        [TP_RELATION_RESHAPED] = "reshaped",
                                        [TP_RELATION_OTHER_SHAPE] = "shape differs",
                                        [TP_RELATION_ENCODED] = "cannot be decoded",
                                        [TP_RELATION_NOT_NUMBERS] = "text"};
    const tp_tensor *a = difference->a, *b = difference->b;
    tp_label label = {""};
    append(&label, "%s", words[difference->relation]);
    if (!tp_shape_equal(&a->shape, &b->shape))
        append(&label, ": %s -> %s", tp_shape_text(&a->shape).text, tp_shape_text(&b->shape).text);
    if (difference->relation == TP_RELATION_ENCODED && a->type == b->type)
        append(&label, "; the bytes %s", difference->changed ? "differ" : "are the same");
    if (difference->relation == TP_RELATION_NOT_NUMBERS && !difference->equal)
        append(&label, " that %s", difference->changed ? "differs" : "cannot be compared");
    return label;
}

static void append_element(tp_label *label, const tp_value *value, size_t index)
{
    char preview[PREVIEW_BYTES];
    tp_json_writer json = {0};
    tp_json_put_metadata_element(&json, value, index);
    tp_escape_for_terminal((tp_string){json.text.data, json.text.size}, preview, sizeof preview);
    tp_buffer_free(&json.text);
    append(label, "%s", preview);
}

static void append_value(tp_label *label, const tp_value *value)
{
    if (value->is_array)
        append(label, "%zu item%s", value->count, tp_plural(value->count));
    else
        append_element(label, value, 0);
}

tp_label tp_describe_metadata(const tp_metadata_difference *difference)
{
    const tp_value *a = difference->a, *b = difference->b;
    tp_label label = {""};
    if (!a || !b) {
        append(&label, "only in %s: ", a ? "A" : "B");
        append_value(&label, a ? a : b);
    } else if (a->is_array && b->is_array && a->type == b->type && a->count == b->count) {
        size_t at = tp_value_first_difference(a, b);
        append(&label, "first at item %zu: ", at);
        append_element(&label, a, at);
        append(&label, " -> ");
        append_element(&label, b, at);
    } else {
        append_value(&label, a);
        append(&label, " -> ");
        append_value(&label, b);
        append(&label, "%s", a->type == b->type ? "" : ", of another type");
    }
    return label;
}

tp_label tp_describe_verdict(const tp_comparison *comparison)
{
    size_t count = comparison->tensor_count, differing = 0, changed = 0, unread = 0;
    for (size_t i = 0; i < count; i++) {
        differing += !comparison->tensors[i]->equal;
        changed += comparison->tensors[i]->changed > 0;
        unread += tp_difference_is_unread(comparison->tensors[i]);
    }
    tp_label label = {""};
    if (differing)
        append(&label, "%zu of %zu tensor%s differ%s", differing, count, tp_plural(count),
               differing == 1 ? "s" : "");
    else if (count)
        append(&label, "%zu tensor%s %s", count, tp_plural(count),
               changed ? "within the tolerance" : "with the same values");
    else
        append(&label, "%s", comparison->equal ? "neither has a tensor" : "no tensor name in common");
    if (comparison->only_in_a_count)
        append(&label, ", %zu only in A", comparison->only_in_a_count);
    if (comparison->only_in_b_count)
        append(&label, ", %zu only in B", comparison->only_in_b_count);
    if (comparison->renamed_count)
        append(&label, " (%zu renamed)", comparison->renamed_count);
    if (unread)
        append(&label, "; %zu could not be decoded, so there is no overall SNR", unread);
    return label;
}
