/* Packing weights for KPGEMM. Whoever else read a packed matrix would get wrong numbers and no error, so one
 * is packed only if untransposed matrix products, all on one side, are its only readers anywhere. */
#include "optimize/families.h"
#include "optimize/packing.h"

enum {
    SMALLEST_SIDE = 12
};

static const struct {
    const char *attribute;
    const char *layout;
} sides[] = {[TP_PACKING_LEFT] = {"lhs_format", "k4m4"}, [TP_PACKING_RIGHT] = {"rhs_format", "kn4"}};

typedef int (*operand_fn)(tp_pass_job *job, tp_tf_graph *graph, tp_node *product, tp_packing side,
                          tp_family *family, tp_error *err);

/* Visits each operand of a matrix product that comes from the checkpoint. */
static int visit_operands(tp_pass_job *job, const tp_families *families, operand_fn visit, tp_error *err)
{
    for (size_t g = 0; g < job->graphs.count; g++) {
        tp_tf_graph *graph = job->graphs.items[g];
        for (size_t i = 0; i < graph->graph.nodes.count; i++) {
            tp_node *node = graph->graph.nodes.items[i];
            for (unsigned side = 0; side < 2 && !node->removed && tp_is_matrix_product(node); side++) {
                tp_family *family = tp_family_of(&families->nodes[g][tp_node_input(node, side).node->id]);
                TP_TRY(family->entry ? visit(job, graph, node, (tp_packing)side, family, err) : 0);
            }
        }
    }
    return 0;
}

static int note_if_packed(tp_pass_job *job, tp_tf_graph *graph, tp_node *product, tp_packing side,
                          tp_family *family, tp_error *err)
{
    (void)job, (void)graph, (void)err;
    if (tp_tf_attr(product, sides[side].attribute))
        family->obstacle = "is packed already";
    return 0;
}

static const char *obstacle_in_entry(const tp_bundle *bundle, const tp_bundle_entry *entry)
{
    if (entry->dtype != TF_FLOAT || entry->shape.rank != 2 || bundle->big_endian)
        return "is not a float32 matrix";
    if (entry->is_partitioned)
        return "is partitioned";
    return entry->shape.dims[0] < SMALLEST_SIDE || entry->shape.dims[1] < SMALLEST_SIDE
               ? "is smaller than 12 x 12"
               : NULL;
}

static bool is_packable(const tp_family *family)
{
    return !family->obstacle && !family->stranger && family->is_operand[0] != family->is_operand[1];
}

static const char *explain(tp_arena *arena, const tp_family *family)
{
    const char *name = family->entry->name;
    if (!family->obstacle && family->stranger)
        return tp_arena_printf(arena, "'%s' is also used by the %s%s '%s'", name,
                               tp_is_matrix_product(family->stranger) ? "transposing " : "",
                               family->stranger->op, family->stranger->name);
    return tp_arena_printf(arena, "'%s' %s", name,
                           family->obstacle ? family->obstacle : "is multiplied on both sides");
}

static int mark(tp_pass_job *job, tp_tf_graph *graph, tp_node *product, tp_packing side, tp_family *family,
                tp_error *err)
{
    if (!is_packable(family))
        return tp_pass_left(job, graph, product, explain(job->arena, family), err);
    TP_TRY(tp_tf_add_string_attr(graph, product, sides[side].attribute, sides[side].layout, err));
    return tp_pass_rewrote(job, graph, product, sides[side].layout, err);
}

static int pack_entries(tp_pass_job *job, const tp_families *families, tp_error *err)
{
    tp_bundle *bundle = job->saved->bundle;
    size_t count = 0;
    for (size_t i = 0; i < bundle->entries.count; i++) {
        tp_bundle_entry *entry = &bundle->entries.items[i];
        const tp_family *family = tp_family_of(&families->keys[i]);
        const tp_tensor *matrix;
        if (!is_packable(family))
            continue;
        TP_TRY(tp_bundle_values(job->arena, bundle, entry, TP_TYPE_F32, &entry->shape, &matrix, err));
        TP_TRY(tp_tensor_pack(job->arena, matrix, family->is_operand[0] ? TP_PACKING_LEFT : TP_PACKING_RIGHT,
                              &entry->replacement, err));
        count++;
    }
    if (count)
        tp_warn(job->context,
                "layout_matmul packed %zu weight%s, which only KPGEMM reads (ANNC_FLAGS=--layout-matmul); "
                "any other TensorFlow loads the model and returns wrong numbers without an error",
                count, tp_plural(count));
    return 0;
}

static bool only_measures(const tp_node *node)
{
    return tp_node_is(node, "Shape/VariableShape");
}

int tp_pass_layout_matmul(tp_pass_job *job, tp_error *err)
{
    const tp_bundle *bundle = job->saved->bundle;
    tp_families families;
    if (!bundle)
        return 0;
    TP_TRY(tp_families_trace(job, only_measures, &families, err));
    for (size_t i = 0; i < bundle->entries.count; i++) {
        tp_family *family = tp_family_of(&families.keys[i]);
        if (!family->obstacle)
            family->obstacle = obstacle_in_entry(bundle, &bundle->entries.items[i]);
    }
    TP_TRY(visit_operands(job, &families, note_if_packed, err));
    TP_TRY(visit_operands(job, &families, mark, err));
    return pack_entries(job, &families, err);
}
