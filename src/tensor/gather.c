/* The axes are sorted by their stride in the input. The fastest ones that lie close together form a run,
 * which one read fetches. Runs collect in a cache-sized stage, and go from there to their places. */
#include "tensor/gather.h"

#include "kernel/kernels.h"

enum {
    STAGE_BYTES = 256 * 1024,
    CHEAP_GAP_BYTES = 2048, /* reading over a gap this small costs less than another system call */
    DIRECT_RUN_BYTES = 16 * 1024,
    SPLIT_MULTIPLE = 32 /* keeps the transposing kernels on whole blocks */
};

typedef struct gather {
    const tp_tensor *input;
    size_t element_bytes;
    size_t element_values;
    tp_worker *worker;
    tp_error *err;
} gather;

/* Visits every index of some axes, the first one fastest. */
typedef struct odometer {
    uint64_t index[TP_MAX_RANK];
    uint64_t input;
    uint64_t output;
} odometer;

static bool advance(odometer *at, const tp_axis *axes, unsigned rank)
{
    for (unsigned i = 0; i < rank; i++) {
        at->input += axes[i].input_stride;
        at->output += axes[i].output_stride;
        if (++at->index[i] < axes[i].length)
            return true;
        at->input -= axes[i].length * axes[i].input_stride;
        at->output -= axes[i].length * axes[i].output_stride;
        at->index[i] = 0;
    }
    return false;
}

static tp_box sorted_by_input_stride(const tp_box *box)
{
    tp_box sorted = {.offset = box->offset};
    for (unsigned i = 0; i < box->rank; i++) {
        if (box->axes[i].length == 1)
            continue;
        unsigned at = sorted.rank++;
        for (; at && sorted.axes[at - 1].input_stride > box->axes[i].input_stride; at--)
            sorted.axes[at] = sorted.axes[at - 1];
        sorted.axes[at] = box->axes[i];
    }
    return sorted;
}

/* Removes and returns the axis that is contiguous on the given side, or one of length 1 if none is. */
static tp_axis take_unit_axis(tp_box *box, bool in_output)
{
    for (unsigned i = 0; i < box->rank; i++) {
        tp_axis axis = box->axes[i];
        if ((in_output ? axis.output_stride : axis.input_stride) == 1) {
            memmove(&box->axes[i], &box->axes[i + 1], (--box->rank - i) * sizeof axis);
            return axis;
        }
    }
    return (tp_axis){1, 1, 1};
}

static void copy_plane(const char *src, char *dst, tp_axis row, tp_axis column, size_t size)
{
    bool has_kernel = size <= 16 && (size & (size - 1)) == 0;
    if (row.input_stride == 1) {
        memcpy(dst, src, row.length * size);
    } else if (has_kernel) {
        tp_kernels_get()->transpose[__builtin_ctzll(size)](src, row.input_stride, dst, column.output_stride,
                                                           row.length, column.length);
    } else {
        for (size_t c = 0; c < column.length; c++)
            for (size_t r = 0; r < row.length; r++)
                memcpy(dst + (c * column.output_stride + r) * size, src + (r * row.input_stride + c) * size,
                       size);
    }
}

static void copy_box(const char *src, char *dst, tp_box box, size_t size)
{
    tp_axis row = take_unit_axis(&box, true);
    tp_axis column = row.input_stride == 1 ? (tp_axis){1, 1, 1} : take_unit_axis(&box, false);
    odometer at = {0};
    do
        copy_plane(src + at.input * size, dst + at.output * size, row, column, size);
    while (advance(&at, box.axes, box.rank));
}

/* One read of `span` elements for each index of the axes from `inner` on. */
static int read_runs(const gather *g, const tp_box *box, unsigned inner, uint64_t span, char *dst)
{
    tp_axis fastest = inner < box->rank ? box->axes[inner++] : (tp_axis){1, 0, 0};
    size_t values = g->element_values;
    odometer at = {0};
    do {
        tp_runs runs = {(box->offset + at.input) * values, fastest.input_stride * values, span * values,
                        fastest.length, fastest.output_stride * values};
        TP_TRY(tp_tensor_read_runs(g->input, runs, dst + at.output * g->element_bytes, g->worker, g->err));
    } while (advance(&at, box->axes + inner, box->rank - inner));
    return 0;
}

static int read_through_stage(const gather *g, const tp_box *box, unsigned inner, uint64_t span, char *dst)
{
    tp_box to_stage = *box, from_stage = *box;
    uint64_t size = span;
    for (unsigned i = inner; i < box->rank; i++) {
        to_stage.axes[i].output_stride = from_stage.axes[i].input_stride = size;
        size *= box->axes[i].length;
    }
    char *stage = tp_worker_scratch(g->worker, STAGE_BYTES);
    if (!stage)
        return tp_fail_memory(g->err);
    TP_TRY(read_runs(g, &to_stage, inner, span, stage));
    copy_box(stage, dst, from_stage, g->element_bytes);
    g->worker->depth--;
    return 0;
}

static int gather_box(const gather *g, const tp_box *unsorted, char *dst)
{
    tp_box box = sorted_by_input_stride(unsorted);
    tp_axis fastest = box.rank ? box.axes[0] : (tp_axis){1, 1, 1};
    if (fastest.input_stride == 1 && fastest.output_stride == 1 &&
        (box.rank <= 1 || fastest.length * g->element_bytes >= DIRECT_RUN_BYTES))
        return read_runs(g, &box, box.rank ? 1 : 0, fastest.length, dst);

    unsigned inner = 0;
    uint64_t span = 1, runs = 1;
    for (; inner < box.rank && box.axes[inner].input_stride <= span + CHEAP_GAP_BYTES / g->element_bytes;
         inner++)
        span += (box.axes[inner].length - 1) * box.axes[inner].input_stride;
    for (unsigned i = inner; i < box.rank; i++)
        runs *= box.axes[i].length;
    if (span <= STAGE_BYTES / g->element_bytes / runs)
        return read_through_stage(g, &box, inner, span, dst);

    tp_axis *slowest = &box.axes[box.rank - 1];
    uint64_t length = slowest->length, half = length / 2;
    half = half >= SPLIT_MULTIPLE ? half - half % SPLIT_MULTIPLE : half;
    slowest->length = half;
    TP_TRY(gather_box(g, &box, dst));
    slowest->length = length - half;
    box.offset += half * slowest->input_stride;
    return gather_box(g, &box, dst + half * slowest->output_stride * g->element_bytes);
}

int tp_gather(const tp_tensor *input, const tp_box *box, void *dst, tp_worker *worker, tp_error *err)
{
    gather g = {input, tp_type_block_bytes(input->type), tp_type_block_length(input->type), worker, err};
    return gather_box(&g, box, dst);
}
