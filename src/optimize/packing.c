/* The matrix is cut into tiles of about 352 x 128, stored one after another, row of tiles by row of tiles. A
 * tile is cut into strips of 12, 4, 2 and 1 columns, each stored row by row. On the left side its rows are
 * first cut into such strips too. */
#include "optimize/packing.h"

#include "base/checked.h"

enum {
    TILE_ROWS = 352,
    TILE_COLUMNS = 128,
    STRIP = 12
};

typedef struct packed {
    const tp_tensor *matrix;
    tp_packing packing;
} packed;

typedef struct span {
    uint64_t start;
    uint64_t size;
} span;

/* The tile that holds `place`. What does not divide is shared, nearly evenly, by the last two. */
static span tile_at(uint64_t place, uint64_t length, uint64_t usual)
{
    if (length <= usual)
        return (span){0, length};
    uint64_t rest = length % usual ? usual + length % usual : 0, start = length - rest;
    if (place < start)
        return (span){place / usual * usual, usual};
    uint64_t half = rest / (2 * STRIP) * STRIP;
    half += rest > 2 * half + 1 ? STRIP : 0;
    return place < start + half ? (span){start, half} : (span){start + half, rest - half};
}

static uint64_t strip_size(uint64_t left)
{
    return left >= STRIP ? STRIP : left >= 4 ? 4 : left >= 2 ? 2 : 1;
}

static void pack_tile(const float *tile, uint64_t height, uint64_t width, tp_packing packing, float *out)
{
    for (uint64_t top = 0, rows; top < height; top += rows) {
        rows = packing == TP_PACKING_LEFT ? strip_size(height - top) : height;
        for (uint64_t left = 0, columns; left < width; left += columns) {
            columns = strip_size(width - left);
            for (uint64_t row = top; row < top + rows; row++, out += columns)
                memcpy(out, tile + row * width + left, columns * sizeof *out);
        }
    }
}

static int read_tile(const tp_tensor *matrix, span rows, span columns, float *tile, tp_worker *worker,
                     tp_error *err)
{
    for (uint64_t row = 0; row < rows.size; row++)
        TP_TRY(tp_tensor_read(matrix, (rows.start + row) * matrix->shape.dims[1] + columns.start,
                              columns.size, tile + row * columns.size, worker, err));
    return 0;
}

static int read_packed(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const packed *p = tensor->state;
    const size_t largest = (size_t)(TILE_ROWS + STRIP) * (TILE_COLUMNS + STRIP);
    uint64_t width = tensor->shape.dims[1];
    float *tile = tp_worker_scratch(worker, 2 * largest * sizeof *tile);
    if (!tile)
        return tp_fail_memory(err);
    for (uint64_t at = first, taken; at < first + count; at += taken) {
        span rows = tile_at(at / width, tensor->shape.dims[0], TILE_ROWS);
        span columns = tile_at((at - rows.start * width) / rows.size, width, TILE_COLUMNS);
        uint64_t skipped = at - rows.start * width - columns.start * rows.size;
        taken = tp_min(rows.size * columns.size - skipped, first + count - at);
        TP_TRY(read_tile(p->matrix, rows, columns, tile, worker, err));
        pack_tile(tile, rows.size, columns.size, p->packing, tile + largest);
        memcpy((float *)dst + (at - first), tile + largest + skipped, taken * sizeof *tile);
    }
    return 0;
}

int tp_tensor_pack(tp_arena *arena, const tp_tensor *matrix, tp_packing packing, const tp_tensor **tensor,
                   tp_error *err)
{
    packed state = {matrix, packing};
    return tp_tensor_produce(arena, matrix, TP_TYPE_F32, &matrix->shape,
                             (tp_producer){read_packed, &state, sizeof state}, tensor, err);
}
