#include "model/packed/codes.h"

#include "base/checked.h"

enum {
    ORDERED_CODES = 8,
    WORD_BITS = 32
};

typedef struct unpacker {
    const tp_tensor *packed;
    tp_bit_fields fields;
    uint64_t row_bytes;
} unpacker;

static unsigned field_at(const uint8_t *bytes, uint64_t bit, unsigned bits)
{
    unsigned shift = bit % 8, pair = bytes[bit / 8];
    if (shift + bits > 8)
        pair |= (unsigned)bytes[bit / 8 + 1] << 8;
    return pair >> shift & ((1U << bits) - 1);
}

/* Writers take the ones from a whole word, so a zero point of 0 has borrowed from the next field. */
static unsigned field_plus_one(const uint8_t *bytes, uint64_t bit, unsigned bits)
{
    unsigned mask = (1U << bits) - 1;
    if (WORD_BITS % bits)
        return (field_at(bytes, bit, bits) + 1) & mask;
    uint32_t word;
    memcpy(&word, bytes + bit / WORD_BITS * sizeof word, sizeof word);
    return (word + UINT32_MAX / mask) >> bit % WORD_BITS & mask;
}

/* The first bit of a row's code, in the whole tensor. */
static uint64_t bit_of(const unpacker *u, uint64_t row, uint64_t column)
{
    return 8 * row * u->row_bytes + column * u->fields.bits;
}

static int read_fields(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const unpacker *u = tensor->state;
    uint64_t length = tp_tensor_row_length(tensor), last = first + count - 1;
    /* Codes may be reordered among eight, and whole words are needed. */
    uint64_t margin = ORDERED_CODES + sizeof(uint64_t), size = tp_type_block_bytes(u->packed->type);
    uint64_t begin = bit_of(u, first / length, first % length) / 8,
             end = bit_of(u, last / length, last % length) / 8;
    begin = (begin - tp_min(begin, margin)) / sizeof(uint64_t) * sizeof(uint64_t);
    end = tp_min(tp_round_up(end + margin, sizeof(uint64_t)), u->packed->bytes);
    const void *bytes;
    TP_TRY(tp_tensor_borrow(u->packed, begin / size, (end - begin) / size, &bytes, worker, err));

    const uint8_t *places = u->fields.places;
    uint64_t row = first / length, column = first % length;
    for (size_t i = 0; i < count; i++) {
        uint64_t place = places ? column - column % ORDERED_CODES + places[column % ORDERED_CODES] : column;
        uint64_t bit = bit_of(u, row, place) - 8 * begin;
        ((uint8_t *)dst)[i] = (uint8_t)(u->fields.adds_one ? field_plus_one(bytes, bit, u->fields.bits)
                                                           : field_at(bytes, bit, u->fields.bits));
        if (++column == length) {
            column = 0;
            row++;
        }
    }
    return 0;
}

int tp_tensor_bit_fields(tp_arena *arena, const tp_tensor *packed, tp_bit_fields fields,
                         const tp_shape *shape, const tp_tensor **codes, tp_error *err)
{
    unpacker *u = TP_NEW(arena, unpacker);
    tp_tensor *made;
    TP_TRY(u ? tp_tensor_derive(arena, packed, TP_TYPE_U8, shape, &made, err) : tp_fail_memory(err));
    uint64_t length = tp_tensor_row_length(made), rows = made->count ? made->count / length : 0;
    *u = (unpacker){packed, fields, rows ? packed->bytes / rows : 0};
    uint64_t reach = fields.places && rows > 1 ? tp_round_up(length, ORDERED_CODES)
                                               : length + (fields.places && length % 2);
    bool fits =
        rows && fields.bits >= 1 && fields.bits <= 8 && u->row_bytes * rows == packed->bytes &&
        tp_type_block_length(packed->type) == 1 && tp_type_block_bytes(packed->type) <= sizeof(uint64_t) &&
        reach <= 8 * u->row_bytes / fields.bits && 8 * u->row_bytes - length * fields.bits < WORD_BITS &&
        !(fields.adds_one && u->row_bytes % sizeof(uint32_t));
    if (!fits)
        return tp_tensor_fail(packed, err, TP_ERR_INPUT, "%s %s cannot hold codes of %u bits in the shape %s",
                              tp_type_name(packed->type), tp_shape_text(&packed->shape).text, fields.bits,
                              tp_shape_text(shape).text);
    made->read = read_fields;
    made->state = u;
    made->grain = packed->grain ? tp_divide_up(packed->grain * rows, packed->count) * length : 0;
    *codes = made;
    return 0;
}

typedef struct lookup {
    const tp_tensor *codes, *table;
} lookup;

static int read_looked_up(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err)
{
    const lookup *l = tensor->state;
    float table[UINT8_MAX + 1] = {0};
    const void *codes;
    TP_TRY(
        tp_tensor_read_floats(l->table, 0, tp_min(l->table->count, TP_COUNT_OF(table)), table, worker, err));
    TP_TRY(tp_tensor_borrow(l->codes, first, count, &codes, worker, err));
    for (size_t i = 0; i < count; i++)
        ((float *)dst)[i] = table[((const uint8_t *)codes)[i]];
    return 0;
}

int tp_tensor_look_up(tp_arena *arena, const tp_tensor *codes, const tp_tensor *table,
                      const tp_tensor **values, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, codes, TP_TYPE_F32, &codes->shape, &made, err));
    made->read = read_looked_up;
    made->state = tp_arena_copy(arena, &(lookup){codes, table}, sizeof(lookup));
    *values = made;
    return made->state ? 0 : tp_fail_memory(err);
}

static int read_same_bytes(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                           tp_worker *worker, tp_error *err)
{
    return tp_tensor_read(tensor->state, first, count, dst, worker, err);
}

int tp_tensor_reinterpret(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_tensor **tensor,
                          tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, input, type, &input->shape, &made, err));
    if (made->bytes != input->bytes)
        return tp_tensor_fail(input, err, TP_ERR_INPUT, "is %s, where bytes of %s belong",
                              tp_type_name(input->type), tp_type_name(type));
    made->read = read_same_bytes;
    made->state = input;
    *tensor = made;
    return 0;
}

typedef struct regrouping {
    tp_scaled parts;
    const tp_tensor *groups;
    uint64_t group_count;
} regrouping;

static int read_regrouped(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                          tp_error *err)
{
    const regrouping *r = tensor->state;
    uint64_t length = tp_tensor_row_length(tensor), first_row = first / length;
    size_t needed = ((first + count - 1) / length - first_row + 1) * r->group_count;
    float *values = dst, *scales = tp_worker_scratch(worker, 2 * needed * sizeof(float));
    const void *groups;
    if (!scales)
        return tp_fail_memory(err);
    float *zero_points = scales + needed;
    TP_TRY(tp_tensor_read_floats(r->parts.scales, first_row * r->group_count, needed, scales, worker, err));
    if (r->parts.zero_points)
        TP_TRY(tp_tensor_read_floats(r->parts.zero_points, first_row * r->group_count, needed, zero_points,
                                     worker, err));
    TP_TRY(tp_tensor_borrow(r->groups, 0, length, &groups, worker, err));
    TP_TRY(tp_tensor_read_floats(r->parts.codes, first, count, values, worker, err));
    for (size_t i = 0, row = 0, column = first % length; i < count; i++) {
        uint32_t group = ((const uint32_t *)groups)[column];
        if (group >= r->group_count)
            return tp_tensor_fail(r->groups, err, TP_ERR_INPUT, "names a group that the scales lack");
        size_t at = row * r->group_count + group;
        values[i] = (values[i] - (r->parts.zero_points ? zero_points[at] : r->parts.zero_point)) * scales[at];
        if (++column == length) {
            column = 0;
            row++;
        }
    }
    return 0;
}

int tp_tensor_regrouped(tp_arena *arena, const tp_scaled *scaled, const tp_tensor *groups,
                        const tp_tensor **tensor, tp_error *err)
{
    regrouping r = {*scaled, groups, tp_tensor_row_length(scaled->scales)};
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, scaled->codes, TP_TYPE_F32, &scaled->codes->shape, &made, err));
    made->read = read_regrouped;
    made->state = tp_arena_copy(arena, &r, sizeof r);
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(err);
}
