#include "run/llama/footprint.h"

#include "base/checked.h"
#include "base/machine.h"
#include "model/to_gguf.h"

/* Measured with conda-forge's build, whose MKL and Vulkan libraries are the largest that we know. */
enum {
    PROGRAM_BYTES = 96 << 20,
    THREAD_BYTES = 12 << 20,
    VOCABULARY_ENTRY_BYTES = 640,
};

void tp_footprint_allow_for(tp_footprint *footprint, const tp_llama_facts *facts, const tp_model *gguf)
{
    for (size_t i = 0; i < gguf->tensors.count && facts->has_blas; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        /* Experts never go to a BLAS. */
        if (tensor->shape.rank != 2 || tensor->type == TP_TYPE_F32 || !tp_llm_is_matrix(tensor))
            continue;
        footprint->widened = tp_max(footprint->widened, tensor->count * sizeof(float));
        if (tensor->shape.dims[0] != facts->vocabulary || facts->has_gpu)
            footprint->widened_few = tp_max(footprint->widened_few, tensor->count * sizeof(float));
    }
}

int tp_footprint_measure(tp_llama *llama, uint32_t length, tp_footprint *footprint, tp_error *err)
{
    const tp_llama_facts *facts = &llama->facts;
    TP_TRY(tp_llama_reserve(llama, (tp_llama_room){.sequences = 1, .length = length, .batch = length}, err));
    *footprint = (tp_footprint){
        .buffers = llama->buffers,
        .length = length,
        .base = PROGRAM_BYTES + (uint64_t)THREAD_BYTES * tp_context_threads(llama->context) +
                (uint64_t)VOCABULARY_ENTRY_BYTES * facts->vocabulary + llama->buffers.weights,
        .output_row =
            ((uint64_t)facts->vocabulary + (llama->model->embeds ? facts->embedding : 0)) * sizeof(float)};
    tp_footprint_allow_for(footprint, facts, llama->model->gguf);
    return 0;
}

uint64_t tp_footprint_bytes(const tp_footprint *footprint, tp_llama_room room, uint64_t outputs)
{
    const tp_llama_buffers *buffers = &footprint->buffers;
    /* llama.cpp rounds each sequence's cache up to 256 tokens. */
    uint64_t cells = room.sequences * tp_round_up(room.length, 256);
    return footprint->base + footprint->widened + outputs * footprint->output_row +
           buffers->cache * cells / tp_round_up(footprint->length, 256) + buffers->state * room.sequences +
           buffers->compute * room.batch / footprint->length;
}

uint64_t tp_footprint_bytes_to_collect(const tp_footprint *footprint)
{
    tp_llama_room room = {.sequences = 1, .length = footprint->length, .batch = footprint->length};
    return tp_footprint_bytes(footprint, room, footprint->length) - footprint->widened +
           footprint->widened_few;
}

int tp_footprint_limit(const tp_llama *llama, uint64_t asked, uint64_t least, uint64_t *limit, tp_error *err)
{
    uint64_t available = tp_memory_available();
    uint64_t beside_weights = available - tp_min(available, tp_model_bytes(llama->model->gguf));
    *limit = asked ? asked : tp_max(least, beside_weights / 3 * 2);
    if (*limit >= least)
        return 0;
    return tp_fail(err, TP_ERR_MEMORY,
                   "%s: --memory %s is too little: with llama.cpp's buffers, this takes %lluMB",
                   llama->model->gguf->location, tp_size_text(asked).text,
                   (unsigned long long)tp_divide_up(least, 1000000));
}
