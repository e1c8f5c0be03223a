/* The grids that values are rounded to, and lazy tensors that do the rounding. Every operation is in the
 * precision that ONE uses for it: one ulp in a scale moves an int64 bias by more than ONE's tests allow. */
#ifndef TP_QUANTIZE_TFLITE_GRID_H
#define TP_QUANTIZE_TFLITE_GRID_H

#include "metric/range.h"
#include "tensor/tensor.h"

/* value = (stored - zero) * scale */
typedef struct tp_affine_grid {
    float scale;
    int32_t zero;
    tp_range nudged; /* the first and the last value on the grid */
} tp_affine_grid;

/* The smallest scale that ONE gives a tensor of this type. */
double tp_grid_one_floor(tp_type type);

/* Far below ONE's floor, which would erase the faint signals of some networks. Its square is still a normal
 * float. */
#define TP_LITERT_SCALE_FLOOR 1e-15

/* The grid that covers `range` and 0. The asymmetric one is for U8 and I8. */
tp_affine_grid tp_grid_asymmetric(tp_range range, tp_type type, double floor);
tp_affine_grid tp_grid_symmetric(tp_range range, tp_type type, double floor);

/* Asymmetric for U8, else symmetric. */
tp_affine_grid tp_grid_covering(tp_range range, tp_type type, double floor);

/* The same with ONE's floor. */
tp_affine_grid tp_grid_of_one(tp_range range, tp_type type);

/* One grid for a tensor, or one for each index of an axis. */
typedef struct tp_affine_grids {
    tp_affine_grid *items;
    size_t count;
    unsigned axis;
} tp_affine_grids;

typedef enum tp_encoding {
    TP_ENCODE_OWN,      /* round((x - first) / scale) for U8, else round(x / scale) */
    TP_ENCODE_DECODED,  /* the same, and back to F32 */
    TP_ENCODE_BORROWED, /* round(x / scale) + zero, for a grid that is another tensor's */
} tp_encoding;

/* The range of each of `count` channels along `axis`; a count of 1 means the whole tensor. Fails for NaN
 * and infinity. */
int tp_measure_ranges(const tp_tensor *values, unsigned axis, size_t count, tp_range *ranges, tp_error *err);

/* Makes the items of `grids`, which has its count and axis. */
int tp_grids_fit(tp_arena *arena, const tp_tensor *values, tp_type type, double floor, tp_affine_grids *grids,
                 tp_error *err);

/* For symmetric int8 grids. The values of a short channel lie closer to some grids than to others, by luck;
 * this tries a few that are a little coarser, and keeps the best. */
int tp_grids_refine(const tp_tensor *values, tp_affine_grids grids, tp_error *err);

/* Borrows the grids. I4 comes as a vector of bytes, since it is packed across rows. */
int tp_tensor_on_grids(tp_arena *arena, const tp_tensor *values, tp_affine_grids grids, tp_type type,
                       tp_encoding encoding, const tp_tensor **tensor, tp_error *err);

#endif
