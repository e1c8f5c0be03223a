/* From the graph back to tables. Buffers keep their numbers, as metadata refers to them; new ones go last. */
#include "format/tflite/schema.h"

enum {
    TFLITE_VERSION = 3,
    LAST_SHORT_CODE = 127,
};

typedef TP_VECTOR(const tp_fb_table *) table_list;

typedef enum buffer_use {
    BUFFER_UNCLAIMED, /* no tensor ever had it, so it is not ours to drop */
    BUFFER_ABANDONED,
    BUFFER_IN_USE,
} buffer_use;

typedef struct tree_builder {
    tp_arena *arena;
    const tp_circle *circle;
    bool to_circle;
    bool converts;
    tp_circle_tree *tree;
    table_list buffers;
    table_list codes;
    tp_map code_index;
    tp_map new_buffers; /* by a buffer_key */
    tp_error *err;
} tree_builder;

static int edit(tree_builder *b, const tp_fb_table *table, unsigned slot_count, tp_fb_table **copy)
{
    *copy = tp_fb_copy(b->arena, table, slot_count);
    return *copy ? 0 : tp_fail_memory(b->err);
}

/* A list that was absent stays so while it is empty. */
static void set_tables(tp_fb_table *table, unsigned slot, const table_list *list)
{
    if (list->count)
        table->fields[slot] = tp_fb_reference(TP_FB_TABLES, (const void *)list->items, list->count);
    else
        table->fields[slot].count = 0;
}

/* Leaves a default out. */
static void set_number(tp_fb_table *table, unsigned slot, unsigned width, int64_t value)
{
    table->fields[slot] = value ? tp_fb_scalar(width, value) : (tp_fb_field){0};
}

static int set_indexes(tree_builder *b, tp_fb_table *table, unsigned slot, const tp_circle_tensors *tensors)
{
    int32_t *indexes = TP_NEW_ARRAY(b->arena, int32_t, tensors->count);
    if (!indexes)
        return tp_fail_memory(b->err);
    for (size_t i = 0; i < tensors->count; i++)
        indexes[i] = tensors->items[i] ? (int32_t)tensors->items[i]->index : -1;
    if (tensors->count || table->fields[slot].kind)
        table->fields[slot] = tp_fb_reference(TP_FB_VECTOR32, indexes, tensors->count);
    return 0;
}

static int add_buffer(tree_builder *b, const tp_fb_table *original, const tp_tensor *bytes)
{
    tp_fb_table *table;
    TP_TRY(edit(b, original, BUFFER_SLOTS, &table));
    memset(table->fields, 0, BUFFER_SLOTS * sizeof *table->fields);
    if (bytes)
        TP_TRY(TP_PUSH(b->arena, &b->tree->payloads, b->err, (tp_circle_payload){bytes, table, true, 0}));
    return TP_PUSH(b->arena, &b->buffers, b->err, table);
}

static void mark_buffers(const tree_builder *b, const tp_circle_tensors *tensors, buffer_use use,
                         buffer_use *uses)
{
    for (size_t i = 0; i < tensors->count; i++) {
        uint64_t index = tp_fb_unsigned(tensors->items[i]->table, TENSOR_BUFFER);
        bool holds = use == BUFFER_ABANDONED || (tensors->items[i]->data && !tensors->items[i]->has_new_data);
        if (holds && index < b->circle->buffer_count)
            uses[index] = use;
    }
}

static int add_old_buffers(tree_builder *b)
{
    const tp_circle *circle = b->circle;
    buffer_use *uses = TP_NEW_ARRAY(b->arena, buffer_use, circle->buffer_count);
    if (!uses)
        return tp_fail_memory(b->err);
    for (size_t i = 0; i < circle->graph_count; i++)
        mark_buffers(b, &circle->graphs[i].tensors_as_read, BUFFER_ABANDONED, uses);
    for (size_t i = 0; i < circle->graph_count; i++)
        mark_buffers(b, &circle->graphs[i].tensors, BUFFER_IN_USE, uses);
    tp_fb_field metadata = tp_fb_get(circle->table, MODEL_METADATA, TP_FB_TABLES);
    for (size_t i = 0; i < metadata.count; i++)
        uses[tp_fb_unsigned(metadata.tables[i], ENTRY_INDEX)] = BUFFER_IN_USE;

    tp_fb_field tables = tp_fb_get(circle->table, MODEL_BUFFERS, TP_FB_TABLES);
    for (size_t i = 0; i < tables.count; i++)
        TP_TRY(add_buffer(b, tables.tables[i], uses[i] == BUFFER_ABANDONED ? NULL : circle->buffers[i]));
    return tables.count == 0 && circle->is_edited ? add_buffer(b, NULL, NULL) : 0;
}

static int set_quantization(tree_builder *b, tp_fb_table *owner, const tp_circle_quantization *q)
{
    tp_fb_table *table = NULL;
    if (q->present) {
        TP_TRY(edit(b, tp_fb_get(owner, TENSOR_QUANTIZATION, TP_FB_TABLE).table, QUANT_SLOTS, &table));
        table->fields[QUANT_MIN] = tp_fb_reference(TP_FB_VECTOR32, q->min.items, q->min.count);
        table->fields[QUANT_MAX] = tp_fb_reference(TP_FB_VECTOR32, q->max.items, q->max.count);
        table->fields[QUANT_SCALE] = tp_fb_reference(TP_FB_VECTOR32, q->scale.items, q->scale.count);
        table->fields[QUANT_ZERO_POINT] =
            tp_fb_reference(TP_FB_VECTOR64, q->zero_points, q->zero_point_count);
        set_number(table, QUANT_AXIS, 4, q->axis);
    }
    owner->fields[TENSOR_QUANTIZATION] = tp_fb_reference(TP_FB_TABLE, table, 0);
    return 0;
}

static int set_shape(tree_builder *b, tp_fb_table *table, const tp_shape *shape)
{
    int32_t *dims = TP_NEW_ARRAY(b->arena, int32_t, shape->rank);
    if (!dims)
        return tp_fail_memory(b->err);
    for (unsigned i = 0; i < shape->rank; i++)
        dims[i] = (int32_t)shape->dims[i];
    table->fields[TENSOR_SHAPE] = tp_fb_reference(TP_FB_VECTOR32, dims, shape->rank);
    return 0;
}

typedef struct buffer_key {
    const void *identity;
    uint64_t type, bytes;
} buffer_key;

static int find_new_buffer(tree_builder *b, const tp_circle_tensor *tensor, size_t *index)
{
    const tp_tensor *bytes = tensor->data;
    if (tensor->is_sparse && tensor->sparsity)
        TP_TRY(tp_sparsity_compress(b->arena, tensor->sparsity, bytes, &bytes, b->err));
    buffer_key *key = TP_NEW(b->arena, buffer_key);
    if (!key)
        return tp_fail_memory(b->err);
    *key = (buffer_key){tensor->identity, bytes->type, bytes->bytes};
    tp_string text = {(const char *)key, sizeof *key};
    if (tensor->identity && tp_map_find(&b->new_buffers, text, index))
        return 0;
    *index = b->buffers.count;
    TP_TRY(tp_map_put(b->arena, &b->new_buffers, text, *index, b->err));
    return add_buffer(b, NULL, bytes);
}

static int set_new_data(tree_builder *b, tp_fb_table *table, const tp_circle_tensor *tensor)
{
    size_t buffer = 0;
    if (tensor->data)
        TP_TRY(find_new_buffer(b, tensor, &buffer));
    set_number(table, TENSOR_BUFFER, 4, (int64_t)buffer);
    bool is_sparse = tensor->data && tensor->is_sparse && tensor->sparsity;
    table->fields[TENSOR_SPARSITY] =
        tp_fb_reference(TP_FB_TABLE, is_sparse ? tp_sparsity_table(tensor->sparsity) : NULL, 0);
    return 0;
}

static int add_tensor(tree_builder *b, const tp_circle_tensor *tensor, table_list *list)
{
    tp_fb_table *table;
    int code;
    TP_TRY(edit(b, tensor->table, TENSOR_SLOTS, &table));
    if (!tensor->table)
        TP_TRY(set_shape(b, table, &tensor->shape));
    if (tp_circle_type_code(tensor->type, b->to_circle, &code))
        set_number(table, TENSOR_TYPE, 1, code);
    if (tensor->name != table->fields[TENSOR_NAME].data && *tensor->name)
        table->fields[TENSOR_NAME] = tp_fb_reference(TP_FB_STRING, tensor->name, strlen(tensor->name));
    if (b->converts)
        table->fields[TENSOR_DIALECT] = (tp_fb_field){0};
    if (tensor->has_new_data)
        TP_TRY(set_new_data(b, table, tensor));
    TP_TRY(set_quantization(b, table, &tensor->quantization));
    return TP_PUSH(b->arena, list, b->err, table);
}

/* Edits change versions and add operators, so the list of codes is made anew. */
static int find_code(tree_builder *b, const tp_circle_operator *op, size_t *index)
{
    const char *key =
        tp_arena_printf(b->arena, "%d %d %s", op->code, op->version, op->custom_name ? op->custom_name : "");
    if (!key)
        return tp_fail_memory(b->err);
    if (tp_map_find(&b->code_index, tp_string_of(key), index))
        return 0;
    tp_fb_table *table;
    TP_TRY(edit(b, NULL, CODE_SLOTS, &table));
    set_number(table, CODE_SHORT, 1, op->code < LAST_SHORT_CODE ? op->code : LAST_SHORT_CODE);
    set_number(table, CODE_LONG, 4, op->code);
    table->fields[CODE_VERSION] = tp_fb_scalar(4, op->version);
    if (op->custom_name)
        table->fields[CODE_CUSTOM] = tp_fb_reference(TP_FB_STRING, op->custom_name, strlen(op->custom_name));
    *index = b->codes.count;
    TP_TRY(tp_map_put(b->arena, &b->code_index, tp_string_of(key), *index, b->err));
    return TP_PUSH(b->arena, &b->codes, b->err, table);
}

static int add_operator(tree_builder *b, const tp_circle_operator *op, table_list *list)
{
    tp_fb_table *table;
    TP_TRY(edit(b, op->table, OPERATOR_SLOTS, &table));
    if (b->circle->is_edited) {
        size_t code;
        TP_TRY(find_code(b, op, &code));
        set_number(table, OPERATOR_CODE, 4, (int64_t)code);
    }
    TP_TRY(set_indexes(b, table, OPERATOR_INPUTS, &op->inputs));
    TP_TRY(set_indexes(b, table, OPERATOR_OUTPUTS, &op->outputs));
    TP_TRY(set_indexes(b, table, OPERATOR_INTERMEDIATES, &op->intermediates));
    set_number(table, OPERATOR_OPTIONS_TYPE, 1, op->options_type);
    table->fields[OPERATOR_OPTIONS] = tp_fb_reference(TP_FB_TABLE, op->options, 0);

    uint64_t offset = tp_fb_unsigned(table, OPERATOR_LARGE_OFFSET);
    if (offset > 1) {
        tp_circle_payload payload = {.owner = table};
        TP_TRY(tp_circle_bytes(b->arena, b->circle->source, "custom options", offset,
                               tp_fb_unsigned(table, OPERATOR_LARGE_SIZE), &payload.bytes, b->err));
        TP_TRY(TP_PUSH(b->arena, &b->tree->payloads, b->err, payload));
    }
    return TP_PUSH(b->arena, list, b->err, table);
}

static int add_graph(tree_builder *b, const tp_circle_graph *graph, table_list *list)
{
    tp_fb_table *table;
    table_list tensors = {0}, operators = {0};
    TP_TRY(edit(b, graph->table, SUBGRAPH_SLOTS, &table));
    for (size_t i = 0; i < graph->tensors.count; i++)
        TP_TRY(add_tensor(b, graph->tensors.items[i], &tensors));
    for (size_t i = 0; i < graph->operators.count; i++)
        TP_TRY(add_operator(b, graph->operators.items[i], &operators));
    set_tables(table, SUBGRAPH_TENSORS, &tensors);
    set_tables(table, SUBGRAPH_OPERATORS, &operators);
    TP_TRY(set_indexes(b, table, SUBGRAPH_INPUTS, &graph->inputs));
    TP_TRY(set_indexes(b, table, SUBGRAPH_OUTPUTS, &graph->outputs));
    if (b->converts)
        table->fields[SUBGRAPH_DIALECT] = (tp_fb_field){0};
    return TP_PUSH(b->arena, list, b->err, table);
}

/* Points a signature's inputs or outputs at the tensors that now stand in their places. */
static int renumber_entries(tree_builder *b, tp_fb_table *signature, unsigned slot)
{
    const tp_circle_graph *graph = &b->circle->graphs[tp_fb_unsigned(signature, SIGNATURE_SUBGRAPH)];
    bool is_input = slot == SIGNATURE_INPUTS;
    const tp_circle_tensors *edges = is_input ? &graph->inputs : &graph->outputs;
    tp_fb_field old = tp_fb_get(graph->table, is_input ? SUBGRAPH_INPUTS : SUBGRAPH_OUTPUTS, TP_FB_VECTOR32);
    tp_map places = {0};
    for (size_t i = 0; i < old.count; i++)
        TP_TRY(tp_map_put(b->arena, &places, (tp_string){(const char *)old.data + 4 * i, 4}, i, b->err));

    tp_fb_field entries = tp_fb_get(signature, slot, TP_FB_TABLES);
    table_list list = {0};
    for (size_t i = 0, place; i < entries.count; i++) {
        tp_fb_table *entry;
        TP_TRY(edit(b, entries.tables[i], ENTRY_SLOTS, &entry));
        uint32_t index = (uint32_t)tp_fb_unsigned(entry, ENTRY_INDEX);
        const tp_circle_tensor *tensor = tp_map_find(&places, (tp_string){(const char *)&index, 4}, &place)
                                             ? edges->items[place]
                                             : graph->tensors_as_read.items[index];
        set_number(entry, ENTRY_INDEX, 4, (int64_t)tensor->index);
        TP_TRY(TP_PUSH(b->arena, &list, b->err, entry));
    }
    set_tables(signature, slot, &list);
    return 0;
}

static int renumber_signatures(tree_builder *b, tp_fb_table *root)
{
    tp_fb_field signatures = tp_fb_get(root, MODEL_SIGNATURES, TP_FB_TABLES);
    table_list list = {0};
    for (size_t i = 0; i < signatures.count; i++) {
        tp_fb_table *signature;
        TP_TRY(edit(b, signatures.tables[i], SIGNATURE_SLOTS, &signature));
        TP_TRY(renumber_entries(b, signature, SIGNATURE_INPUTS));
        TP_TRY(renumber_entries(b, signature, SIGNATURE_OUTPUTS));
        TP_TRY(TP_PUSH(b->arena, &list, b->err, signature));
    }
    set_tables(root, MODEL_SIGNATURES, &list);
    return 0;
}

int tp_circle_build_tree(tp_arena *arena, const tp_circle *circle, bool to_circle, tp_circle_tree *tree,
                         tp_error *err)
{
    tree_builder b = {arena, circle, to_circle, to_circle != circle->is_circle, .tree = tree, .err = err};
    tp_fb_table *root;
    table_list graphs = {0};
    TP_TRY(edit(&b, circle->table, MODEL_SLOTS, &root));
    *tree = (tp_circle_tree){.root = root};
    TP_TRY(add_old_buffers(&b));
    for (size_t i = 0; i < circle->graph_count; i++)
        TP_TRY(add_graph(&b, &circle->graphs[i], &graphs));
    set_tables(root, MODEL_SUBGRAPHS, &graphs);
    set_tables(root, MODEL_BUFFERS, &b.buffers);
    if (b.converts)
        set_number(root, MODEL_VERSION, 4, to_circle ? 0 : TFLITE_VERSION);
    if (!circle->is_edited)
        return 0;
    set_tables(root, MODEL_CODES, &b.codes);
    return renumber_signatures(&b, root);
}
