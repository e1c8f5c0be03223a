#include "tensor/cast.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

/* A chunk's floats stay in the first-level cache through decode, encode and measuring. */
enum {
    CHUNK_VALUES = TP_ENCODE_BATCH
};

/* The state of one read. */
typedef struct cast_pass {
    const tp_tensor *tensor;
    const tp_cast_options *options;
    const tp_kernels *kernels;
    tp_worker *worker;
    float *exact;
    float *approximate;
    float *weights;
    float *group_weights; /* the importance of `group`: its row, repeated for a chunk more */
    uint64_t group;
    tp_error_sums sums;
} cast_pass;

static int load_group_weights(cast_pass *pass, uint64_t group, size_t row_length, tp_error *err)
{
    float *weights = pass->group_weights;
    TP_TRY(tp_tensor_read_floats(pass->options->importance, group * row_length, row_length, weights,
                                 pass->worker, err));
    for (size_t done = 0; done < CHUNK_VALUES; done += row_length)
        memcpy(weights + row_length + done, weights, tp_min(row_length, CHUNK_VALUES - done) * sizeof(float));
    pass->group = group;
    return 0;
}

/* Points at the importance of `count` values from `first` on, copying only where they cross a group's end. */
static int find_weights(cast_pass *pass, uint64_t first, size_t count, const float **weights, tp_error *err)
{
    const tp_tensor *importance = pass->options->importance;
    uint64_t row_length = tp_tensor_row_length(pass->tensor);
    uint64_t group_values = pass->tensor->count / (importance->count / row_length);
    *weights = pass->weights;
    for (size_t done = 0, taken; done < count; done += taken) {
        uint64_t group = (first + done) / group_values, column = (first + done) % row_length;
        if (group != pass->group)
            TP_TRY(load_group_weights(pass, group, row_length, err));
        taken = tp_min(count - done, group_values - (first + done) % group_values);
        if (taken == count)
            *weights = pass->group_weights + column;
        else
            memcpy(pass->weights + done, pass->group_weights + column, taken * sizeof(float));
    }
    return 0;
}

static int fail_not_finite(const cast_pass *pass, const float *values, uint64_t first, size_t count,
                           tp_error *err)
{
    size_t worst = 0;
    for (size_t i = 1; i < count && isfinite(values[worst]); i++)
        if (!(fabsf(values[i]) <= fabsf(values[worst])))
            worst = i;
    uint64_t row_length = tp_tensor_row_length(pass->tensor), at = first + worst;
    if (isfinite(values[worst]))
        tp_error_set(err, TP_ERR_INPUT, "the value %g is too large for %s", (double)values[worst],
                     tp_type_name(pass->tensor->type));
    else
        tp_error_set(err, TP_ERR_INPUT, "holds %s", isnan(values[worst]) ? "NaN" : "an infinite value (inf)");
    tp_error_append(err, " at row %" PRIu64 ", column %" PRIu64 "; %s", at / row_length, at % row_length,
                    isfinite(values[worst]) ? "choose a wider type" : "the weights are damaged");
    return TP_ERR_INPUT;
}

static uint64_t count_overflows(const cast_pass *pass, const char *stored, const float *values, size_t count)
{
    float threshold = tp_type_overflow_threshold(pass->tensor->type);
    if (pass->kernels->max_magnitude(values, count) < threshold)
        return 0;
    uint64_t overflows = 0;
    for (size_t i = 0; i < count; i++) {
        double original = values[i];
        if (pass->tensor->input->type == TP_TYPE_F64) /* may have overflowed on its way to float */
            memcpy(&original, stored + i * sizeof original, sizeof original);
        overflows += isfinite(original) && fabsf(values[i]) >= threshold;
    }
    return overflows;
}

/* Decodes into `room`, unless that is only scratch and the input holds floats already. */
static const float *as_floats(const cast_pass *pass, const void *src, float *room, size_t count)
{
    tp_type type = pass->tensor->input->type;
    if (type == TP_TYPE_F32 && room == pass->exact && (uintptr_t)src % sizeof(float) == 0)
        return src;
    pass->kernels->decode[type](src, room, count);
    return room;
}

/* Whether the values are finite in the new type too, as far as that shows without decoding them again. */
static bool surely_fit(const cast_pass *pass, const float *values, size_t count)
{
    tp_type type = pass->tensor->type;
    return tp_type_is_float(type) &&
           pass->kernels->max_magnitude(values, count) < tp_type_overflow_threshold(type);
}

/* One pass from the input's own type to the bytes and their error. False if there is no such kernel, or if
 * the sums are out of a float's range: cast_chunk() then finds out why. */
static bool cast_in_one_pass(cast_pass *pass, size_t count, const void *src, const float *weights, void *dst)
{
    const tp_cast_watcher *watcher = &pass->options->watcher;
    tp_type stored = pass->tensor->input->type, type = pass->tensor->type;
    if (!pass->kernels->encode_measuring[type] ||
        (stored != TP_TYPE_F32 && stored != TP_TYPE_F16 && stored != TP_TYPE_BF16))
        return false;
    tp_error_sums sums = {0, 0};
    pass->kernels->encode_measuring[type](src, stored, weights, dst, count, &sums);
    if (sums.signal < 0x1p-60 || !isfinite(sums.signal + sums.noise))
        return false;
    pass->sums.signal += sums.signal;
    pass->sums.noise += sums.noise;
    if (watcher->needs_values) {
        pass->kernels->decode[type](dst, pass->approximate, count);
        watcher->see_values(watcher->user, as_floats(pass, src, pass->exact, count), pass->approximate,
                            count);
    }
    return true;
}

static int cast_chunk(cast_pass *pass, uint64_t first, size_t count, const char *src, void *dst,
                      tp_error *err)
{
    const tp_cast_options *options = pass->options;
    const tp_kernels *kernels = pass->kernels;
    tp_type type = pass->tensor->type;
    bool encodes = type != TP_TYPE_F32, lossless = !encodes || type == TP_TYPE_F64;
    const float *weights = NULL;
    if (options->importance)
        TP_TRY(find_weights(pass, first, count, &weights, err));
    if (cast_in_one_pass(pass, count, src, weights, dst))
        return 0;
    float *room = encodes || (uintptr_t)dst % sizeof(float) ? pass->exact : dst;
    const float *values = as_floats(pass, src, room, count);
    if (values != dst)
        kernels->encode[type](values, weights, dst, count);

    if (options->watcher.user || (options->require_finite && !surely_fit(pass, values, count))) {
        const float *approximate = lossless ? values : pass->approximate;
        if (!lossless)
            kernels->decode[type](dst, pass->approximate, count);
        kernels->squared_error(values, approximate, weights, count, &pass->sums);
        /* Sums of huge but finite values can overflow too, so the values themselves decide. */
        if (options->require_finite && !isfinite(pass->sums.noise) &&
            !(isfinite(kernels->max_magnitude(values, count)) &&
              isfinite(kernels->max_magnitude(approximate, count))))
            return fail_not_finite(pass, values, first, count, err);
        /* No scale of NVFP4 is infinite, so its error would not tell. */
        if (options->require_finite && type == TP_TYPE_NVFP4 &&
            kernels->max_magnitude(values, count) >= tp_type_overflow_threshold(type))
            return fail_not_finite(pass, values, first, count, err);
        if (options->watcher.user)
            options->watcher.see_values(options->watcher.user, values, approximate, count);
    }
    bool can_overflow =
        isfinite(tp_type_overflow_threshold(type)) || pass->tensor->input->type == TP_TYPE_F64;
    uint64_t overflows = options->overflows && can_overflow ? count_overflows(pass, src, values, count) : 0;
    if (overflows)
        *options->overflows += overflows;
    return 0;
}

static int begin_pass(cast_pass *pass, const tp_tensor *tensor, tp_worker *worker, tp_error *err)
{
    const tp_cast_options *options = tensor->state;
    size_t row_length = options->importance ? tp_tensor_row_length(tensor) : 0, chunk = CHUNK_VALUES;
    float *scratch = tp_worker_scratch(worker, (4 * chunk + row_length) * sizeof(float));
    if (!scratch)
        return tp_fail_memory(err);
    *pass = (cast_pass){.tensor = tensor,
                        .options = options,
                        .kernels = tp_kernels_get(),
                        .worker = worker,
                        .exact = scratch,
                        .approximate = scratch + chunk,
                        .weights = scratch + 2 * chunk,
                        .group_weights = scratch + 3 * chunk,
                        .group = UINT64_MAX};
    return 0;
}

/* For a range that cuts blocks of the input: casts the whole blocks around it, and keeps the middle. */
static int read_widened(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    unsigned block = tp_type_block_length(tensor->input->type);
    size_t skipped = first % block;
    const void *wider;
    TP_TRY(
        tp_tensor_borrow(tensor, first - skipped, tp_round_up(skipped + count, block), &wider, worker, err));
    memcpy(dst, (const char *)wider + tp_type_bytes(tensor->type, skipped),
           tp_type_bytes(tensor->type, count));
    return 0;
}

static int read_cast(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                     tp_error *err)
{
    const tp_tensor *input = tensor->input;
    if ((first | count) % tp_type_block_length(input->type))
        return read_widened(tensor, first, count, dst, worker, err);
    const void *src;
    cast_pass pass;
    TP_TRY(tp_tensor_borrow(input, first, count, &src, worker, err));
    TP_TRY(begin_pass(&pass, tensor, worker, err));
    for (size_t done = 0; done < count; done += CHUNK_VALUES)
        TP_TRY(cast_chunk(&pass, first + done, tp_min(CHUNK_VALUES, count - done),
                          (const char *)src + tp_type_bytes(input->type, done),
                          (char *)dst + tp_type_bytes(tensor->type, done), err));
    if (pass.options->watcher.user)
        pass.options->watcher.see_sums(pass.options->watcher.user, pass.sums);
    return 0;
}

/* A copy that only looks for NaN and infinity. */
static int read_checked(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    cast_pass pass;
    TP_TRY(tp_tensor_read(tensor->input, first, count, dst, worker, err));
    TP_TRY(begin_pass(&pass, tensor, worker, err));
    for (size_t done = 0; done < count; done += CHUNK_VALUES) {
        size_t chunk = tp_min(CHUNK_VALUES, count - done);
        pass.kernels->decode[tensor->type]((char *)dst + tp_type_bytes(tensor->type, done), pass.exact,
                                           chunk);
        if (!isfinite(pass.kernels->max_magnitude(pass.exact, chunk)))
            return fail_not_finite(&pass, pass.exact, first + done, chunk, err);
    }
    return 0;
}

static int check_cast(const tp_tensor *input, tp_type type, const tp_tensor *importance, tp_error *err)
{
    uint64_t row_length = tp_tensor_row_length(input);
    TP_TRY(tp_tensor_check_decodable(input, err));
    if (!tp_kernels_get()->encode[type])
        return tp_tensor_fail(input, err, TP_ERR_UNSUPPORTED, "encoding to %s is not supported",
                              tp_type_name(type));
    if (row_length % tp_type_block_length(type))
        return tp_tensor_fail(input, err, TP_ERR_INPUT,
                              "rows of %" PRIu64 " values are not whole %s blocks of %u", row_length,
                              tp_type_name(type), tp_type_block_length(type));
    if (importance && input->count &&
        (importance->count == 0 || importance->count % row_length || input->count % importance->count))
        return tp_tensor_fail(input, err, TP_ERR_INPUT,
                              "%" PRIu64 " importance values do not fit the shape %s", importance->count,
                              tp_shape_text(&input->shape).text);
    return 0;
}

int tp_tensor_cast(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_cast_options *options,
                   const tp_tensor **tensor, tp_error *err)
{
    tp_cast_options chosen = options ? *options : (tp_cast_options){0};
    bool same_type = type == input->type;
    if (same_type && !(chosen.require_finite && tp_kernels_get()->decode[type])) {
        *tensor = input;
        return 0;
    }
    if (!same_type)
        TP_TRY(check_cast(input, type, chosen.importance, err));
    tp_read_fn read = same_type ? read_checked : read_cast;
    return tp_tensor_elementwise(arena, input, type, (tp_producer){read, &chosen, sizeof chosen}, tensor,
                                 err);
}

typedef struct affine {
    float add;
    float scale;
} affine;

static int read_affine(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const affine map = *(const affine *)tensor->state;
    float *values = dst;
    TP_TRY(tp_tensor_read_floats(tensor->input, first, count, values, worker, err));
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] + map.add) * map.scale;
    return 0;
}

int tp_tensor_affine(tp_arena *arena, const tp_tensor *input, float add, float scale,
                     const tp_tensor **tensor, tp_error *err)
{
    TP_TRY(tp_tensor_check_decodable(input, err));
    affine map = {add == 0 ? -0.0F : add, scale}; /* adding -0 leaves the sign of a zero alone */
    return tp_tensor_elementwise(arena, input, TP_TYPE_F32, (tp_producer){read_affine, &map, sizeof map},
                                 tensor, err);
}
