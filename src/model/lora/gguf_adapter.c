/* An adapter's factors must follow the recipe of their weight, which model/architecture/trace.h shows. */
#include "model/lora/gguf_adapter.h"

#include <math.h>

#include "base/checked.h"
#include "model/architecture/trace.h"
#include "model/lora/updates.h"
#include "tensor/equal.h"
#include "tensor/layout.h"

#define MERGE_INSTEAD "; merge it, with 'quantize BASE --lora ADAPTER'"

/* One matrix of the checkpoint that has an update. */
typedef struct source_matrix {
    const tp_lora_update *update;
    tp_lora_factors factors;
    uint64_t matrix; /* of a stack */
} source_matrix;

/* The rows of a GGUF matrix that come from one source have their own run of the adapter's rank. */
typedef struct piece {
    uint64_t source, first_row, first_rank, rank;
    bool is_transposed;
    float scale;
    const tp_tensor *by_row;  /* [rows of the source as the GGUF sees it, rank] */
    const tp_tensor *by_rank; /* [rank, its columns] */
} piece;

typedef TP_VECTOR(piece) piece_list;

typedef struct traced_weight {
    tp_traced traced;
    uint64_t rows, columns, rank; /* the largest rank of its matrices; the others are filled with zeros */
    piece_list *matrices;
} traced_weight;

typedef struct converter {
    tp_arena *arena;
    const tp_context *context;
    tp_lora_base base;
    tp_lora_updates updates;
    TP_VECTOR(source_matrix) sources;
    tp_traces traces;
    tp_model *gguf;
    tp_error *err;
} converter;

static int trace_all(converter *c, const tp_checkpoint *base)
{
    uint64_t *first_sources = TP_NEW_ARRAY(c->arena, uint64_t, c->base.tensors.count);
    if (!first_sources)
        return tp_fail_memory(c->err);
    for (size_t i = 0; i < c->base.tensors.count; i++)
        first_sources[i] = TP_UNTRACED;
    for (const tp_lora_update *update = c->updates.items; update != TP_END(&c->updates); update++) {
        tp_lora_factors factors;
        TP_TRY(tp_lora_update_open(c->arena, update, &factors, c->err));
        const tp_shape *shape = &factors.left->shape;
        first_sources[update->place] = c->sources.count;
        for (uint64_t matrix = 0; matrix < (shape->rank == 3 ? shape->dims[0] : 1); matrix++)
            TP_TRY(TP_PUSH(c->arena, &c->sources, c->err, (source_matrix){update, factors, matrix}));
    }
    tp_model *values;
    TP_TRY(tp_lora_base_model(c->arena, &c->base, &values, c->err));
    return tp_trace_recipe(base, values, first_sources, &c->traces, c->err);
}

static const piece *piece_of(const piece_list *pieces, uint64_t source)
{
    for (const piece *p = pieces->items; p != TP_END(pieces); p++)
        if (p->source == source)
            return p;
    return NULL;
}

/* One matrix of a factor, or its transpose. */
static int matrix_of(const converter *c, const tp_tensor *factor, uint64_t matrix, bool transposed,
                     const tp_tensor **view)
{
    uint64_t rows = factor->shape.dims[factor->shape.rank - 2], columns = tp_tensor_row_length(factor);
    TP_TRY(tp_tensor_slice(c->arena, factor, matrix * rows * columns, rows * columns, view, c->err));
    TP_TRY(tp_tensor_reshape(c->arena, *view, &(tp_shape){2, {rows, columns}}, view, c->err));
    return transposed ? tp_tensor_permute(c->arena, *view, NULL, view, c->err) : 0;
}

static int add_piece(const converter *c, traced_weight *w, uint64_t row, tp_provenance first,
                     tp_worker *worker)
{
    piece_list *pieces = &w->matrices[row / w->rows];
    tp_provenance last;
    TP_TRY(tp_traced_provenance(&w->traced, (row + 1) * w->columns - 1, &last, worker, c->err));
    if (first.source >= c->sources.count || !last.is_traced || last.source != first.source ||
        last.factor != first.factor || (last.row != first.row && last.column != first.column))
        return tp_fail(c->err, TP_ERR_UNSUPPORTED,
                       "in '%s' its update is no product of two factors" MERGE_INSTEAD,
                       w->traced.by_kind[TP_TRACE_ONE]->name);
    source_matrix source = c->sources.items[first.source];
    const piece *previous = pieces->count ? &pieces->items[pieces->count - 1] : NULL;
    piece p = {first.source,
               row,
               previous ? previous->first_rank + previous->rank : 0,
               tp_lora_update_rank(source.update),
               last.row != first.row,
               source.update->scale,
               NULL,
               NULL};
    const tp_tensor *left = source.factors.left, *right = source.factors.right;
    TP_TRY(matrix_of(c, p.is_transposed ? right : left, source.matrix, p.is_transposed, &p.by_row));
    TP_TRY(matrix_of(c, p.is_transposed ? left : right, source.matrix, p.is_transposed, &p.by_rank));
    w->rank = tp_max(w->rank, p.first_rank + p.rank);
    return TP_PUSH(c->arena, pieces, c->err, p);
}

static int find_pieces(const converter *c, traced_weight *w, tp_worker *worker)
{
    for (uint64_t row = 0; row * w->columns < w->traced.by_kind[TP_TRACE_ONE]->count; row++) {
        tp_provenance o;
        TP_TRY(tp_traced_provenance(&w->traced, row * w->columns, &o, worker, c->err));
        if (o.is_traced && !piece_of(&w->matrices[row / w->rows], o.source))
            TP_TRY(add_piece(c, w, row, o, worker));
    }
    return 0;
}

/* Row `row` of lora_b, which takes the scale, so that llama.cpp's own is 1. */
static int make_b_row(const traced_weight *w, uint64_t row, float *values, tp_worker *worker, tp_error *err)
{
    tp_provenance o;
    TP_TRY(tp_traced_provenance(&w->traced, row * w->columns, &o, worker, err));
    const piece *p = o.is_traced ? piece_of(&w->matrices[row / w->rows], o.source) : NULL;
    if (!p)
        return 0;
    values += p->first_rank;
    TP_TRY(tp_tensor_read_floats(p->by_row, (p->is_transposed ? o.column : o.row) * p->rank, p->rank, values,
                                 worker, err));
    for (size_t i = 0; i < p->rank; i++)
        values[i] *= p->scale * o.factor;
    return 0;
}

static int make_a_row(const traced_weight *w, uint64_t row, float *values, tp_worker *worker, tp_error *err)
{
    const piece_list *pieces = &w->matrices[row / w->rank];
    const piece *p = pieces->items;
    uint64_t rank = row % w->rank;
    while (p != TP_END(pieces) && rank >= p->first_rank + p->rank)
        p++;
    if (p == TP_END(pieces))
        return 0;
    uint64_t length = tp_tensor_row_length(p->by_rank), at = p->first_row * w->columns;
    float *source = tp_worker_scratch(worker, length * sizeof(float)), factor;
    if (!source)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_read_floats(p->by_rank, (rank - p->first_rank) * length, length, source, worker, err));
    TP_TRY(tp_tensor_read_floats(w->traced.by_kind[TP_TRACE_ONE], at, 1, &factor, worker, err));
    TP_TRY(tp_tensor_read_floats(w->traced.by_kind[p->is_transposed ? TP_TRACE_ROW : TP_TRACE_COLUMN], at,
                                 w->columns, values, worker, err));
    for (size_t i = 0; i < w->columns; i++)
        values[i] = source[tp_min((uint64_t)llroundf(values[i] / factor), length - 1)];
    return 0;
}

typedef struct factor_rows {
    const traced_weight *weight;
    int (*make_row)(const traced_weight *w, uint64_t row, float *values, tp_worker *worker, tp_error *err);
} factor_rows;

static int read_factor(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const factor_rows *rows = tensor->state;
    uint64_t length = tp_tensor_row_length(tensor);
    float *values = tp_worker_scratch(worker, length * sizeof(float));
    if (!values)
        return tp_fail_memory(err);
    unsigned depth = worker->depth;
    for (uint64_t at = first, size; at < first + count; at += size) {
        size = tp_min(length - at % length, first + count - at);
        memset(values, 0, length * sizeof(float));
        TP_TRY(rows->make_row(rows->weight, at / length, values, worker, err));
        memcpy((float *)dst + (at - first), values + at % length, size * sizeof(float));
        worker->depth = depth;
    }
    return 0;
}

/* llama.cpp swaps the embedding's factors: A is [vocabulary, rank], and B [width, rank]. */
static int add_factor(converter *c, const traced_weight *w, bool is_b)
{
    const tp_tensor *weight = w->traced.by_kind[TP_TRACE_ONE], *factor;
    bool is_embedding = strcmp(weight->name, "token_embd.weight") == 0;
    const char *name =
        tp_arena_printf(c->arena, "%s.lora_%c", weight->name, is_b != is_embedding ? 'b' : 'a');
    factor_rows *rows = TP_NEW(c->arena, factor_rows);
    tp_shape shape = weight->shape;
    tp_tensor *made;
    shape.dims[shape.rank - (is_b ? 1 : 2)] = w->rank;
    TP_TRY(name && rows ? tp_tensor_new(c->arena, name, TP_TYPE_F32, &shape, &made, c->err)
                        : tp_fail_memory(c->err));
    *rows = (factor_rows){w, is_b ? make_b_row : make_a_row};
    made->read = read_factor;
    made->state = rows;
    factor = made;
    if (is_embedding && !is_b)
        TP_TRY(tp_tensor_permute(c->arena, factor, NULL, &factor, c->err));
    return tp_model_add(c->gguf, factor, c->err);
}

static int add_weight(converter *c, const tp_tensor *weight, tp_worker *worker)
{
    if (weight->shape.rank < 2 || weight->count == 0 || !tp_type_is_float(weight->type))
        return 0;
    traced_weight *w = TP_NEW(c->arena, traced_weight);
    uint64_t rows = weight->shape.dims[weight->shape.rank - 2], columns = tp_tensor_row_length(weight);
    piece_list *matrices = TP_NEW_ARRAY(c->arena, piece_list, weight->count / columns / rows);
    if (!w || !matrices)
        return tp_fail_memory(c->err);
    *w = (traced_weight){.rows = rows, .columns = columns, .matrices = matrices};
    if (!tp_traces_find(&c->traces, weight->name, &w->traced))
        return 0;
    TP_TRY(find_pieces(c, w, worker));
    if (w->rank == 0)
        return 0;
    if (strcmp(weight->name, "token_embd.weight") == 0 &&
        !tp_model_find(c->traces.by_kind[TP_TRACE_ONE], "output.weight"))
        return tp_fail(
            c->err, TP_ERR_UNSUPPORTED,
            "it changes the embedding, which llama.cpp uses as the output layer too" MERGE_INSTEAD);
    TP_TRY(add_factor(c, w, false));
    return add_factor(c, w, true);
}

/* PEFT saves the unchanged embedding beside an adapter on it, so only a saved tensor that differs matters. */
static int check_saved(const converter *c, const tp_tensor *saved)
{
    size_t place;
    bool is_same = false;
    TP_TRY(tp_lora_base_find(&c->base, saved->name, "", &place, c->err));
    if (place != SIZE_MAX)
        TP_TRY(tp_tensors_equal(saved, c->base.tensors.items[place], c->context, &is_same, c->err));
    return is_same ? 0
                   : tp_fail(c->err, TP_ERR_UNSUPPORTED,
                             "it replaces '%s', which a GGUF adapter cannot" MERGE_INSTEAD, saved->name);
}

static int check_expressible(const converter *c, const tp_adapter *adapter)
{
    for (const tp_lora_module *module = adapter->modules.items; module != TP_END(&adapter->modules);
         module++) {
        if (module->magnitude || module->token_rows)
            return tp_fail(c->err, TP_ERR_UNSUPPORTED, "llama.cpp's adapters have no %s" MERGE_INSTEAD,
                           module->magnitude ? "DoRA" : "trainable tokens");
        if (strstr(module->name, "lm_head") && tp_lora_base_head(&c->base) == SIZE_MAX)
            return tp_fail(c->err, TP_ERR_UNSUPPORTED,
                           "it changes the output layer, which the base ties to its embedding" MERGE_INSTEAD);
    }
    for (size_t i = 0; i < adapter->saved.count; i++)
        TP_TRY(check_saved(c, adapter->saved.items[i]));
    return 0;
}

static int convert(converter *c, tp_checkpoint *base, const tp_adapter *adapter, tp_worker *worker)
{
    TP_TRY(tp_lora_base_open(c->arena, base->values, base->config, &c->base, c->err));
    TP_TRY(check_expressible(c, adapter));
    TP_TRY(tp_lora_find_updates(&c->base, adapter, &c->updates, c->err));
    TP_TRY(trace_all(c, base));
    const tp_model *traced = c->traces.by_kind[TP_TRACE_ONE];
    TP_TRY(tp_model_derive(c->arena, adapter->model, &c->gguf, c->err));
    for (size_t i = 0; i < traced->inputs->count; i++)
        TP_TRY(TP_PUSH(c->arena, c->gguf->inputs, c->err, traced->inputs->items[i]));
    for (size_t i = 0; i < traced->tensors.count; i++) {
        TP_TRY(tp_check_cancelled(c->context, c->err));
        TP_TRY(add_weight(c, traced->tensors.items[i], worker));
    }
    if (c->gguf->tensors.count == 0)
        return tp_fail_input(c->err, "it changes nothing of the language model");
    tp_metadata *keys = &c->gguf->metadata;
    TP_TRY(tp_metadata_set(keys, "general.architecture",
                           *tp_metadata_find(&traced->metadata, "general.architecture"), c->err));
    TP_TRY(tp_metadata_set_text(keys, "general.type", "adapter", c->err));
    return tp_metadata_set_text(keys, "adapter.type", "lora", c->err);
}

int tp_lora_to_gguf(tp_checkpoint *base, const tp_adapter *adapter, tp_model **gguf, tp_error *err)
{
    converter c = {.arena = base->arena, .context = base->context, .err = err};
    tp_worker worker = {0};
    TP_TRY(tp_checkpoint_require_values(base, err));
    int status = convert(&c, base, adapter, &worker);
    tp_worker_free(&worker);
    *gguf = c.gguf;
    return tp_error_at(err, status, "%s", adapter->model->location);
}
