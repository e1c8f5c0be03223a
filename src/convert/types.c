#include "convert/types.h"

#include <inttypes.h>

#include "format/gguf/gguf.h"
#include "model/to_gguf.h"
#include "tensor/cast.h"

enum {
    TENSORS_NAMED = 20
};

static tp_type wanted_type(const tp_retyping *retyping, const tp_tensor *tensor)
{
    bool keeps_blocks = retyping->format == &tp_format_gguf || retyping->format == retyping->source->format;
    if (retyping->for_llama_cpp && !tp_llm_is_matrix(tensor))
        return tensor->type;
    if (tp_type_is_quantized(tensor->type) && retyping->type == TP_TYPE_NONE)
        return keeps_blocks ? tensor->type : TP_TYPE_F32;
    /* E8M0 holds the exponents that scale other tensors, and no weights. */
    bool is_weight = tp_type_is_quantized(tensor->type) ||
                     (tp_type_is_float(tensor->type) && tensor->type != TP_TYPE_F8_E8M0);
    return is_weight && retyping->type != TP_TYPE_NONE ? retyping->type : tensor->type;
}

/* Its own, where the output is sure to store that. */
static tp_type wide_type(const tp_retyping *retyping, const tp_tensor *tensor)
{
    bool is_storable = retyping->format == retyping->source->format && tp_type_is_float(tensor->type);
    return is_storable || tensor->type == TP_TYPE_F64 ? tensor->type : TP_TYPE_F32;
}

static int read_or_refuse(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err)
{
    TP_TRY(tp_tensor_read(tensor->input, first, count, dst, worker, err));
    if (*(const _Atomic uint64_t *)tensor->state == 0)
        return 0;
    return tp_fail_input(err,
                         "has values too large for %s, and --part and --resume fix every type in advance; "
                         "convert without them, which keeps this tensor wide",
                         tp_type_name(tensor->type));
}

/* A job in parts publishes shard after shard, and so cannot start again. */
static int refuse_overflows(tp_arena *arena, const _Atomic uint64_t *overflows, const tp_tensor **tensor,
                            tp_error *err)
{
    tp_producer producer = {read_or_refuse, .state = (const void *)overflows};
    return tp_tensor_elementwise(arena, *tensor, (*tensor)->type, producer, tensor, err);
}

static int add_tensor(tp_retyping *retyping, size_t index, tp_model *model, tp_error *err)
{
    const tp_tensor *source = retyping->source->tensors.items[index], *tensor;
    tp_type type = retyping->stays_wide[index] ? wide_type(retyping, source) : wanted_type(retyping, source);
    tp_cast_options options = {.overflows = &retyping->overflows[index]};
    *options.overflows = 0;
    TP_TRY(tp_tensor_cast(model->arena, source, type, &options, &tensor, err));
    if (tensor != source && tp_context_works_by_shard(retyping->context) &&
        !retyping->context->allow_mismatch)
        TP_TRY(refuse_overflows(model->arena, options.overflows, &tensor, err));
    return tp_model_add(model, tensor, err);
}

int tp_retype(tp_retyping *retyping, tp_arena *arena, tp_model **model, tp_error *err)
{
    tp_model *source = *model = retyping->source;
    size_t count = source->tensors.count;
    bool changes = false;
    for (size_t i = 0; i < count; i++)
        changes |= wanted_type(retyping, source->tensors.items[i]) != source->tensors.items[i]->type;
    if (!changes)
        return 0; /* a graph's writer gets the very model that its reader made */
    if (!retyping->overflows) {
        retyping->overflows = tp_arena_alloc(source->arena, count, sizeof *retyping->overflows);
        retyping->stays_wide = TP_NEW_ARRAY(source->arena, bool, count);
    }
    if (!retyping->overflows || !retyping->stays_wide)
        return tp_fail_memory(err);
    TP_TRY(tp_model_derive(arena, source, model, err));
    TP_TRY(tp_metadata_merge(&(*model)->metadata, &source->metadata, err));
    for (size_t i = 0; i < count; i++)
        TP_TRY(add_tensor(retyping, i, *model, err));
    return retyping->for_llama_cpp ? tp_llm_set_file_type(*model, err) : 0;
}

bool tp_retype_again(tp_retyping *retyping)
{
    size_t before = retyping->wide_count;
    if (!retyping->overflows || retyping->context->allow_mismatch)
        return false;
    for (size_t i = 0; i < retyping->source->tensors.count; i++) {
        const tp_tensor *tensor = retyping->source->tensors.items[i];
        if (retyping->overflows[i] == 0 || retyping->stays_wide[i])
            continue;
        retyping->stays_wide[i] = true;
        if (++retyping->wide_count <= TENSORS_NAMED)
            tp_info(retyping->context,
                    "tensor '%s' is kept as %s: %" PRIu64 " of its values are too large for %s", tensor->name,
                    tp_type_name(wide_type(retyping, tensor)), (uint64_t)retyping->overflows[i],
                    tp_type_name(retyping->type));
    }
    if (retyping->wide_count > before && retyping->wide_count > TENSORS_NAMED)
        tp_info(retyping->context, "%zu more tensors are kept wide", retyping->wide_count - TENSORS_NAMED);
    return retyping->wide_count > before;
}

uint64_t tp_retype_report(const tp_retyping *retyping)
{
    uint64_t total = 0;
    size_t tensors = 0;
    for (size_t i = 0; retyping->overflows && i < retyping->source->tensors.count; i++) {
        const tp_tensor *tensor = retyping->source->tensors.items[i];
        uint64_t count = retyping->overflows[i];
        total += count;
        if (count && ++tensors <= TENSORS_NAMED)
            tp_warn(retyping->context,
                    "tensor '%s': %" PRIu64 " of %" PRIu64 " values overflowed the range of %s", tensor->name,
                    count, tensor->count, tp_type_name(retyping->type));
    }
    if (tensors > TENSORS_NAMED)
        tp_warn(retyping->context, "values overflowed in %zu more tensors", tensors - TENSORS_NAMED);
    return total;
}
