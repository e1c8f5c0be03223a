#include "model/mxfp4.h"

#include "model/packed/packed.h"

#define CODES_SUFFIX "_blocks"
#define SCALES_SUFFIX "_scales"

enum {
    BLOCK_VALUES = 32,
    CODE_BYTES = BLOCK_VALUES / 2,
    HALF = CODE_BYTES / 2
};

typedef struct halves {
    const tp_tensor *codes;
    const tp_tensor *scales;
} halves;

/* The checkpoint has the codes 2j and 2j + 1 in byte j. ggml has the scale, then j and j + 16 in byte j. */
static void repack(const uint8_t *restrict codes, uint8_t scale, uint8_t *restrict block)
{
    block[0] = scale;
    for (size_t j = 0; j < HALF; j++) {
        block[1 + 2 * j] = (uint8_t)((codes[j] & 0x0F) | codes[HALF + j] << 4);
        block[2 + 2 * j] = (uint8_t)(codes[j] >> 4 | (codes[HALF + j] & 0xF0));
    }
}

static int read_blocks(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const halves *parts = tensor->state;
    const void *codes, *scales;
    TP_TRY(tp_tensor_borrow(parts->codes, first / 2, count / 2, &codes, worker, err));
    TP_TRY(tp_tensor_borrow(parts->scales, first / BLOCK_VALUES, count / BLOCK_VALUES, &scales, worker, err));
    for (size_t i = 0; i < count / BLOCK_VALUES; i++)
        repack((const uint8_t *)codes + i * CODE_BYTES, ((const uint8_t *)scales)[i],
               (uint8_t *)dst + i * (1 + CODE_BYTES));
    return 0;
}

static int join(tp_arena *arena, halves parts, const tp_tensor **tensor, tp_error *err)
{
    tp_shape shape = parts.scales->shape, expected = shape;
    TP_TRY(tp_shape_push(&expected, CODE_BYTES, err));
    if (parts.codes->type != TP_TYPE_U8 || parts.scales->type != TP_TYPE_U8 || shape.rank == 0 ||
        !tp_shape_equal(&parts.codes->shape, &expected))
        return tp_tensor_fail(parts.codes, err, TP_ERR_INPUT,
                              "%s %s with scales of %s %s is not MXFP4, which has 16 bytes for each byte of "
                              "the scales",
                              tp_type_name(parts.codes->type), tp_shape_text(&parts.codes->shape).text,
                              tp_type_name(parts.scales->type), tp_shape_text(&shape).text);
    shape.dims[shape.rank - 1] *= BLOCK_VALUES;
    return tp_tensor_produce(arena, parts.codes, TP_TYPE_MXFP4, &shape,
                             (tp_producer){read_blocks, &parts, sizeof parts}, tensor, err);
}

/* The tensor whose name has the other suffix. */
static int find_partner(tp_arena *arena, const tp_model *source, const tp_tensor *tensor, const char *suffix,
                        const tp_tensor **partner, tp_error *err)
{
    int stem = (int)(strrchr(tensor->name, '_') - tensor->name);
    const char *name = tp_arena_printf(arena, "%.*s%s", stem, tensor->name, suffix);
    if (!name)
        return tp_fail_memory(err);
    *partner = tp_model_find(source, name);
    return *partner ? 0 : tp_tensor_fail(tensor, err, TP_ERR_INPUT, "its other half, '%s', is missing", name);
}

int tp_model_join_mxfp4(tp_arena *arena, tp_model *source, const tp_json *config, tp_model **joined,
                        tp_error *err)
{
    *joined = source;
    if (!tp_same_name(tp_packed_method(config), "mxfp4"))
        return 0;
    TP_TRY(tp_model_derive(arena, source, joined, err));
    for (size_t i = 0; i < source->tensors.count; i++) {
        const tp_tensor *tensor = source->tensors.items[i], *partner;
        if (tp_ends_with(tensor->name, SCALES_SUFFIX)) {
            TP_TRY(find_partner(arena, source, tensor, CODES_SUFFIX, &partner, err));
            continue;
        }
        if (tp_ends_with(tensor->name, CODES_SUFFIX)) {
            TP_TRY(find_partner(arena, source, tensor, SCALES_SUFFIX, &partner, err));
            TP_TRY(join(arena, (halves){tensor, partner}, &tensor, err));
        }
        TP_TRY(tp_model_add(*joined, tensor, err));
    }
    return tp_metadata_merge(&(*joined)->metadata, &source->metadata, err);
}
