/* The last look at an output before its source is deleted. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/checked.h"
#include "format/ggml/ggml.h"
#include "metric/error.h"
#include "quantize/dir/dir.h"
#include "tensor/tiles.h"

enum {
    /* No type shares a scale among more values, so each such stretch is rounded on its own. */
    STRETCH_VALUES = TP_BLOCK_MULTIPLE,
    PLAIN_STRETCH_VALUES = 8 /* for a type without blocks */
};

/* Two-bit types stay under half of these shares; a hole or a wrong layout gives 1 or more. A hole can be
 * small beside a tile, so each stretch is judged too. */
static const double most_noise_in_a_tile = 0.25, most_noise_in_a_stretch = 0.5;
/* The square of a value that is too small for an F16 scale, and so may become zero. */
static const double negligible_square = 1e-12;

typedef struct pairs {
    const tp_tensor **sources, **outputs;
} pairs;

static bool is_close(const float *expected, const float *found, size_t count, double most_noise)
{
    tp_error_sums sums = tp_error_of(expected, found, count);
    return sums.noise <= most_noise * sums.signal + negligible_square * (double)count;
}

static int fail_far(const tp_tensor *output, uint64_t first, tp_error *err)
{
    return tp_tensor_fail(output, err, TP_ERR_INPUT,
                          "the values from row %" PRIu64 " on are far from the source's",
                          first / tp_tensor_row_length(output));
}

static int check_tile(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const pairs *p = job;
    const tp_tensor *output = p->outputs[tile->item];
    float *expected = tp_worker_scratch(worker, 2 * tile->count * sizeof(float));
    if (!expected)
        return tp_fail_memory(err);
    float *found = expected + tile->count;
    TP_TRY(tp_tensor_read_floats(p->sources[tile->item], tile->first, tile->count, expected, worker, err));
    TP_TRY(tp_tensor_read_floats(output, tile->first, tile->count, found, worker, err));
    size_t stretch = tp_type_is_quantized(output->type) ? STRETCH_VALUES : PLAIN_STRETCH_VALUES;
    for (size_t at = 0; at < tile->count; at += stretch)
        if (!is_close(expected + at, found + at, tp_min(stretch, tile->count - at), most_noise_in_a_stretch))
            return fail_far(output, tile->first + at, err);
    return is_close(expected, found, tile->count, most_noise_in_a_tile) ? 0
                                                                        : fail_far(output, tile->first, err);
}

/* So that what we read is what the disk holds. */
static void drop_from_page_cache(const char *path)
{
#ifdef POSIX_FADV_DONTNEED
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
        (void)posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
        close(descriptor);
    }
#endif
    (void)path;
}

int batch_read_back(tp_arena *arena, const batch_source *source, const tp_names *outputs,
                    const tp_context *context, tp_error *err)
{
    for (size_t i = 0; i < outputs->count; i++)
        drop_from_page_cache(outputs->items[i]);
    tp_model *before, *after;
    TP_TRY(tp_model_load(arena, source->path, NULL, NULL, &before, err));
    TP_TRY(tp_model_load(arena, outputs->items[0], NULL, NULL, &after, err));
    if (tp_ggml_is_legacy(before) && !tp_ggml_is_legacy(after))
        TP_TRY(tp_ggml_to_llama(arena, before, NULL, &before, err));

    size_t count = before->tensors.count;
    pairs p = {before->tensors.items, TP_NEW_ARRAY(arena, const tp_tensor *, count)};
    if (!p.outputs)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        p.outputs[i] = tp_model_find(after, p.sources[i]->name);
        if (!p.outputs[i] || p.outputs[i]->count != p.sources[i]->count)
            return tp_fail_input(err, "%s: the tensor '%s' is missing or has another size", after->path,
                                 p.sources[i]->name);
    }
    return tp_tiles_run(context, "reading back", p.outputs, count, check_tile, &p, err);
}
