/* Converting a graph to float16.
 *
 * First each node is given a precision, and each value learns in which types it is read. Then a value that is
 * needed in the other type gets one Cast. Wherever a value exists in float32 it has its old name, so the
 * inputs and outputs of every graph stay as they are. The exception is a weight of a node that is float32
 * only for the range of its data: that is stored in float16 under its old name, and widened. */
#include "quantize/onnx/fp16_angles.h"
#include "quantize/onnx/fp16_constants.h"
#include "quantize/onnx/fp16_fold.h"
#include "quantize/onnx/fp16_ranges.h"
#include "quantize/onnx/job.h"

enum {
    LARGEST_KEPT = 64,       /* a constant that makes a delicate value stays exact if it is no larger */
    LARGEST_COPIED = 1 << 16 /* a larger constant that is read in both types is stored once, and cast */
};

typedef struct value_needs {
    bool is_half; /* as it is made */
    bool wants_half;
    bool wants_single;
    bool wants_widened; /* a constant that is read in float32, but may be stored in float16 */
    const char *half_name;
    const char *widened_name; /* if it is so stored */
} value_needs;

typedef struct converter {
    tp_onnx_job *job;
    tp_dataflow *flow;
    value_needs *needs;
    tp_fp16_lineage *lineages;
    float *peaks; /* NULL without samples */
    tp_fp16_range *ranges;
    bool *is_fragile_node;
    bool *is_half_node;
    tp_error *err;
} converter;

static bool is_float(const tp_onnx_value *value)
{
    return value && value->element == ONNX_ELEMENT_FLOAT;
}

static int fold_variances(const converter *c)
{
    for (size_t i = 0; i < c->flow->nodes.count; i++) {
        const tp_onnx_value *rescaled;
        TP_TRY(tp_fp16_fold_variances(c->flow, c->flow->nodes.items[i], &rescaled, c->err));
        if (rescaled && c->peaks)
            c->peaks[rescaled->index] = 0;
    }
    return 0;
}

static int trace_constants(const converter *c)
{
    for (size_t i = 0; i < c->flow->nodes.count; i++)
        TP_TRY(tp_fp16_spell_out(c->flow->arena, c->flow->nodes.items[i], c->err));
    TP_TRY(fold_variances(c));
    for (size_t i = 0; i < c->flow->values.count; i++) {
        tp_onnx_value *value = c->flow->values.items[i];
        bool is_setting = value->producer && tp_onnx_is(value->producer, " Constant ");
        if (value->tensor) {
            value->element = tp_message_int(value->tensor, ONNX_TENSOR_TYPE);
            TP_TRY(tp_fp16_is_setting(tp_onnx_values(value->tensor), &is_setting, c->err));
        }
        c->lineages[i].origin = is_setting ? TP_FP16_SETTING : TP_FP16_DATA;
        c->lineages[i].varies = value->is_input && !value->tensor;
    }
    return 0;
}

static void trace_nodes(const converter *c)
{
    for (size_t i = 0; i < c->flow->nodes.count; i++)
        tp_fp16_infer_types(c->flow->nodes.items[i]);
    for (size_t i = 0; i < c->flow->nodes.count; i++) {
        const tp_onnx_node *node = c->flow->nodes.items[i];
        tp_fp16_infer_types(node); /* again, as later nodes may have told the types of its inputs */
        c->is_fragile_node[i] = !tp_onnx_is(node, " Constant ") && tp_fp16_trace(node, c->lineages);
    }
    tp_fp16_trace_angles(c->flow, c->lineages);
}

/* Whether it is a Transpose that moves the first axis behind all others, or behind all but the last. */
static int moves_batch(const converter *c, const tp_onnx_node *node, bool *does)
{
    tp_numbers order = {0};
    if (node && tp_onnx_is(node, " Transpose ") && tp_onnx_attribute(node->proto, "perm"))
        TP_TRY(tp_message_numbers(c->flow->scratch, tp_onnx_attribute(node->proto, "perm"),
                                  ONNX_ATTRIBUTE_INTS, &order, c->err));
    *does = order.count >= 3;
    for (size_t i = 0; i + 2 < order.count; i++)
        *does &= order.items[i] == i + 1;
    return 0;
}

/* ONNX Runtime crashes on loading a model with a Cast between such a Transpose and a MatMul, and on a CPU it
 * puts one there itself unless both are float32. */
static int avoid_casts_behind_transposes(const converter *c)
{
    for (size_t i = 0; i < c->flow->nodes.count; i++)
        for (size_t k = 0; k < 2 && tp_onnx_is(c->flow->nodes.items[i], " MatMul "); k++) {
            const tp_onnx_value *operand = tp_onnx_input(c->flow->nodes.items[i], k);
            bool is_risky;
            TP_TRY(moves_batch(c, operand ? operand->producer : NULL, &is_risky));
            if (operand && is_risky)
                c->ranges[operand->index].stays_wide = true;
        }
    return 0;
}

/* Shape and Cast take a value in whichever type it is made. */
static bool takes_any_type(const tp_onnx_node *node)
{
    return tp_onnx_is(node, " Cast Shape Size ");
}

typedef enum precision {
    HALF,
    WIDENED, /* float32, but with weights that are stored in float16 */
    SINGLE,
} precision;

/* Of a node that is widened: the most values of a constant that are not worth rounding. */
static uint64_t largest_exact(const converter *c, const tp_onnx_node *node)
{
    const tp_onnx_value *output = node->outputs.count ? node->outputs.items[0] : NULL;
    return output && c->ranges[output->index].is_delicate ? LARGEST_KEPT : 1;
}

static void note_needs(const converter *c, const tp_onnx_node *node, size_t index, precision chosen)
{
    const tp_onnx_value *input = node->inputs.items[index];
    value_needs *needs = &c->needs[input->index];
    bool fits = tp_fp16_fits(&c->ranges[input->index]);
    if (chosen == HALF ? tp_fp16_takes(node, index) : needs->is_half && takes_any_type(node))
        needs->wants_half = true;
    else if (chosen == WIDENED && tp_fp16_takes(node, index) && input->tensor && fits &&
             tp_onnx_values(input->tensor)->count > largest_exact(c, node))
        needs->wants_widened = true;
    else if (!(input->tensor && tp_onnx_is(node, " Shape Size ")))
        needs->wants_single = true;
    if (chosen == WIDENED && !fits)
        c->job->reasons[input->index] = "stays float: float16 cannot hold its values";
}

static int choose_precision(const converter *c, const tp_onnx_node *node, bool is_fragile, bool *is_half)
{
    if (tp_onnx_is(node, " Constant "))
        return 0;
    const char *reason = tp_onnx_patterns_refuse(c->job, node);
    if (!reason && tp_fp16_feeds_phase(c->lineages, node))
        reason = "stays float: its error would add up in the phase of a sine";
    precision chosen = tp_fp16_is_out_of_range(c->ranges, node) ? WIDENED : HALF;
    if (reason || is_fragile || !tp_fp16_is_allowed(node) || tp_fp16_must_be_exact(c->lineages, node))
        chosen = SINGLE;
    *is_half = chosen == HALF;
    if (!*is_half && !reason && !(reason = tp_onnx_operator_reason(c->job, node)))
        return tp_fail_memory(c->err);
    if (!*is_half)
        tp_onnx_blame_node(c->job, node, reason);

    for (size_t i = 0; i < node->inputs.count; i++)
        if (node->inputs.items[i])
            note_needs(c, node, i, chosen);
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i])
            c->needs[node->outputs.items[i]->index].is_half = *is_half && is_float(node->outputs.items[i]);
    return 0;
}

static int narrow_tensor(const converter *c, tp_message *tensor, bool is_weight)
{
    const tp_tensor *values = tp_onnx_values(tensor);
    tp_weight_plan *weight_plan = NULL;
    if (is_weight && values->count > 1) {
        TP_TRY(tp_onnx_add_weight_plan(c->job, values, &weight_plan, c->err));
        weight_plan->type = TP_TYPE_F16;
        weight_plan->bytes /= 2;
    }
    TP_TRY(tp_fp16_tensor(c->flow->arena, values, weight_plan, &values, c->err));
    return tp_onnx_set_values(c->flow->arena, tensor, values, c->err);
}

/* Casting at run time would turn a mask into infinity and an epsilon into zero. */
static int copy_constant(const converter *c, const tp_onnx_value *value, const char *name)
{
    const tp_tensor *values;
    tp_message *copy;
    TP_TRY(tp_tensor_rename(c->flow->arena, tp_onnx_values(value->tensor), name, &values, c->err));
    TP_TRY(tp_onnx_new_tensor(c->flow->arena, values, &copy, c->err));
    TP_TRY(narrow_tensor(c, copy, false));
    return TP_PUSH(c->flow->arena, &value->scope->initializers, c->err, copy);
}

/* Constants and Casts can make either type, so they follow their readers. */
static int narrow_maker(const converter *c, tp_onnx_value *value, value_needs *needs)
{
    const tp_onnx_node *maker = value->producer;
    if (maker && tp_onnx_is(maker, " ConstantOfShape ")) {
        tp_message *fill = tp_message_child(tp_onnx_attribute(maker->proto, "value"), ONNX_ATTRIBUTE_TENSOR);
        needs->is_half = fill && tp_onnx_values(fill)->type == TP_TYPE_F32;
        return needs->is_half ? narrow_tensor(c, fill, false) : 0;
    }
    value->is_frozen = value->tensor != NULL;
    if (needs->wants_single)
        return 0;
    needs->is_half = value->tensor || (maker && tp_onnx_is(maker, " Cast "));
    if (value->tensor)
        return narrow_tensor(c, value->tensor, true);
    return needs->is_half
               ? tp_onnx_set_attribute_int(c->flow->arena, maker->proto, "to", ONNX_ELEMENT_FLOAT16, c->err)
               : 0;
}

static tp_builder builder_behind(const converter *c, tp_onnx_value *value)
{
    return (tp_builder){.flow = c->flow,
                        .scope = value->scope,
                        .nodes = tp_dataflow_behind(value),
                        .stem = value->name,
                        .err = c->err};
}

static int store_narrow_and_widen(const converter *c, tp_onnx_value *value, value_needs *needs)
{
    TP_TRY(narrow_maker(c, value, needs));
    tp_builder b = builder_behind(c, value);
    needs->widened_name = tp_build_cast(&b, value->name, TP_TYPE_F32);
    return b.status;
}

static int provide_types(const converter *c, tp_onnx_value *value)
{
    value_needs *needs = &c->needs[value->index];
    needs->wants_single |= value->is_output;
    needs->half_name = value->name;
    if (needs->wants_widened && !needs->wants_single)
        return store_narrow_and_widen(c, value, needs);
    if (!needs->is_half && needs->wants_half)
        TP_TRY(narrow_maker(c, value, needs));
    if (!(needs->is_half ? needs->wants_single : needs->wants_half))
        return 0;
    if (!(needs->half_name = tp_dataflow_new_name(c->flow, value->name, "_fp16")))
        return tp_fail_memory(c->err);
    if (value->tensor && tp_onnx_values(value->tensor)->count <= LARGEST_COPIED)
        return copy_constant(c, value, needs->half_name);
    tp_builder b = builder_behind(c, value);
    tp_build_cast(&b, needs->is_half ? needs->half_name : value->name,
                  needs->is_half ? TP_TYPE_F32 : TP_TYPE_F16);
    return tp_build_finish(&b, needs->is_half ? value->name : needs->half_name);
}

static void reconnect(const converter *c, tp_onnx_node *node, bool is_half)
{
    size_t input = 0, output = 0;
    for (size_t i = 0; i < node->proto->fields.count; i++) {
        tp_field *field = &node->proto->fields.items[i];
        bool is_input = field->number == ONNX_NODE_INPUT;
        if (field->form != TP_FORM_TEXT || (!is_input && field->number != ONNX_NODE_OUTPUT))
            continue;
        const tp_onnx_value *value = is_input ? node->inputs.items[input++] : node->outputs.items[output++];
        if (!is_float(value))
            continue;
        const value_needs *needs = &c->needs[value->index];
        bool follows_maker = !is_input || (takes_any_type(node) && !needs->wants_single);
        bool is_read_half = follows_maker ? needs->is_half : is_half && tp_fp16_takes(node, input - 1);
        const char *name = is_read_half ? needs->half_name : needs->widened_name;
        if (name) {
            field->text = name;
            field->value = strlen(name);
        }
    }
}

static int redeclare(const converter *c, const tp_onnx_scope *scope)
{
    tp_message *declared;
    for (size_t at = 0; (declared = tp_message_next(scope->graph, ONNX_GRAPH_VALUE_INFO, &at));) {
        const tp_onnx_value *value =
            tp_dataflow_find(c->flow, scope, tp_message_string(declared, ONNX_VALUE_NAME));
        tp_message *tensor = tp_message_child(tp_message_child(declared, ONNX_VALUE_TYPE), ONNX_TYPE_TENSOR);
        if (value && tensor && c->needs[value->index].is_half && !c->needs[value->index].wants_single)
            TP_TRY(tp_message_set_int(c->flow->arena, tensor, ONNX_TENSOR_TYPE_ELEMENT, ONNX_ELEMENT_FLOAT16,
                                      c->err));
    }
    return 0;
}

int tp_onnx_plan_fp16(tp_onnx_job *job, tp_error *err)
{
    tp_dataflow *flow = &job->flow;
    converter c = {.job = job,
                   .flow = flow,
                   .needs = TP_NEW_ARRAY(job->arena, value_needs, flow->values.count),
                   .lineages = TP_NEW_ARRAY(job->arena, tp_fp16_lineage, flow->values.count),
                   .is_fragile_node = TP_NEW_ARRAY(job->arena, bool, flow->nodes.count),
                   .is_half_node = TP_NEW_ARRAY(job->arena, bool, flow->nodes.count),
                   .err = err};
    if (job->peaks &&
        !(c.peaks = tp_arena_copy(job->arena, job->peaks, flow->values.count * sizeof *c.peaks)))
        return tp_fail_memory(err);
    TP_TRY(c.needs && c.lineages && c.is_fragile_node && c.is_half_node ? trace_constants(&c)
                                                                        : tp_fail_memory(err));
    trace_nodes(&c);
    TP_TRY(tp_fp16_ranges_find(flow, c.lineages, c.peaks, job->context, &c.ranges, err));
    TP_TRY(avoid_casts_behind_transposes(&c));
    for (size_t i = 0; i < flow->nodes.count; i++)
        TP_TRY(choose_precision(&c, flow->nodes.items[i], c.is_fragile_node[i], &c.is_half_node[i]));
    for (size_t i = 0; i < flow->values.count; i++)
        if (is_float(flow->values.items[i]))
            TP_TRY(provide_types(&c, flow->values.items[i]));
    for (size_t i = 0; i < flow->nodes.count; i++)
        reconnect(&c, flow->nodes.items[i], c.is_half_node[i]);
    for (size_t i = 0; i < flow->scopes.count; i++)
        TP_TRY(redeclare(&c, flow->scopes.items[i]));
    return 0;
}
