/* Quantizing within a legacy format, for the programs that still read those. */
#include "base/buffer.h"
#include "base/checked.h"
#include "format/ggml/ggml.h"
#include "kernel/kernels.h"
#include "tensor/cast.h"

enum {
    NIBBLE_BYTES = 16 /* which end a block of 32 values */
};

/* The types that can be chosen, with their numbers for a tensor and for a whole file. */
static const struct choice {
    tp_type type;
    uint32_t number, file_type;
} choices[] = {
    {TP_TYPE_Q4_0, 2, 2}, {TP_TYPE_Q4_1, 3, 3}, {TP_TYPE_Q5_0, 6, 8},
    {TP_TYPE_Q5_1, 7, 9}, {TP_TYPE_Q8_0, 8, 7},
};

/* Version 2 only reordered the nibbles of these, so one encoder serves both. */
static tp_type encoded_as(tp_type stored)
{
    return stored == TP_TYPE_Q4_0_V2 ? TP_TYPE_Q4_0_V1 : stored == TP_TYPE_Q4_1_V2 ? TP_TYPE_Q4_1_V1 : stored;
}

static const struct choice *find_choice(const tp_ggml_header *header, tp_type type)
{
    for (size_t i = 0; i < TP_COUNT_OF(choices); i++) {
        tp_type stored = tp_ggml_type_of(header, choices[i].number);
        if (choices[i].type == type && tp_kernels_get()->encode[encoded_as(stored)])
            return &choices[i];
    }
    return NULL;
}

bool tp_ggml_can_write(const tp_ggml_header *header, tp_type type)
{
    return find_choice(header, type) != NULL;
}

/* From values 2j and 2j + 1 in byte j, to values j and j + 16. */
static int read_reordered(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err)
{
    TP_TRY(tp_tensor_read(tensor->input, first, count, dst, worker, err));
    size_t block = tp_type_block_bytes(tensor->type), size = tp_type_bytes(tensor->type, count);
    for (size_t end = block; end <= size; end += block) {
        uint8_t *nibbles = (uint8_t *)dst + end - NIBBLE_BYTES, pairs[NIBBLE_BYTES];
        memcpy(pairs, nibbles, sizeof pairs);
        for (size_t j = 0; j < NIBBLE_BYTES / 2; j++) {
            uint8_t low = pairs[j], high = pairs[j + NIBBLE_BYTES / 2];
            nibbles[2 * j] = (uint8_t)((low & 15) | high << 4);
            nibbles[2 * j + 1] = (uint8_t)(low >> 4 | (high & 0xF0));
        }
    }
    return 0;
}

static int quantize(tp_arena *arena, tp_type stored, const tp_tensor **tensor, tp_error *err)
{
    static const tp_cast_options checked = {.require_finite = true};
    TP_TRY(tp_tensor_cast(arena, *tensor, encoded_as(stored), &checked, tensor, err));
    if ((*tensor)->type == stored)
        return 0;
    return tp_tensor_elementwise(arena, *tensor, stored, (tp_producer){.read = read_reordered}, tensor, err);
}

typedef struct record {
    const tp_tensor *tensor;
    uint64_t start;
    tp_string description; /* what comes before the data, less the padding */
    uint64_t data_start;
} record;

static int describe(tp_arena *arena, const tp_ggml_header *header, record *r, tp_error *err)
{
    const tp_tensor *tensor = r->tensor;
    uint32_t number = 0;
    while (tp_ggml_type_of(header, number) != tensor->type)
        number++; /* ends: the type was read or chosen by this table */
    tp_buffer bytes = {0};
    tp_buffer_add_le(&bytes, tensor->shape.rank, 4);
    tp_buffer_add_le(&bytes, strlen(tensor->name), 4);
    tp_buffer_add_le(&bytes, number, 4);
    for (unsigned axis = tensor->shape.rank; axis-- > 0;)
        tp_buffer_add_le(&bytes, tensor->shape.dims[axis], 4);
    tp_buffer_add_text(&bytes, tensor->name);
    r->data_start = tp_round_up(r->start + bytes.size, header->alignment);
    r->description.size = bytes.size;
    r->description.data = tp_buffer_keep(&bytes, arena);
    return r->description.data ? 0 : tp_fail_memory(err);
}

static int plan_record(tp_arena *arena, const tp_ggml_header *header, tp_type stored, record *r,
                       tp_error *err)
{
    const tp_tensor *source = r->tensor;
    if (tp_type_is_quantized(source->type))
        return tp_tensor_fail(source, err, TP_ERR_INPUT,
                              "is already quantized, as %s; start from the f16 model",
                              tp_type_name(source->type));
    if (source->shape.rank == 2 && tp_ends_with(source->name, "weight"))
        TP_TRY(quantize(arena, stored, &r->tensor, err));
    else
        TP_TRY(tp_tensor_cast(arena, source, source->type, &(tp_cast_options){.require_finite = true},
                              &r->tensor, err));
    return describe(arena, header, r, err);
}

int tp_ggml_add_quantized_part(tp_writer *writer, const tp_ggml_header *header, const tp_ggml_part *part,
                               tp_type type, const char *path, tp_error *err)
{
    const struct choice *choice = find_choice(header, type);
    if (!choice)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: its format cannot hold %s", part->path,
                       tp_type_name(type));
    size_t count = part->slices->tensors.count;
    record *records = TP_NEW_ARRAY(writer->arena, record, count);
    if (!records)
        return tp_fail_memory(err);
    uint64_t size = header->bytes.size;
    for (size_t i = 0; i < count; i++) {
        records[i] = (record){.tensor = part->slices->tensors.items[i], .start = size};
        TP_TRY(plan_record(writer->arena, header, tp_ggml_type_of(header, choice->number), &records[i], err));
        size = records[i].data_start + records[i].tensor->bytes;
    }

    tp_output *output;
    TP_TRY(tp_outputs_add(writer->outputs, path, size, &output, err));
    TP_TRY(tp_output_write(output, 0, header->bytes.data, header->bytes.size, err));
    TP_TRY(tp_output_write(output, header->tokens_start - 4, &choice->file_type, 4, err));
    for (const record *r = records; r < records + count; r++) {
        TP_TRY(tp_output_write(output, r->start, r->description.data, r->description.size, err));
        TP_TRY(
            tp_stream_add(&writer->stream, (tp_stream_entry){r->tensor, output, r->data_start, NULL}, err));
    }
    return 0;
}
