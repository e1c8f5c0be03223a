/* Operators that change an image's height and width: resizes, and trades with the channels or the batch. */
#include "run/interpreter/kernel.h"

#include <math.h>

static int require_image(const tp_net_node *node, tp_error *err)
{
    TP_NET_REQUIRE(node->in[0]->shape.rank == 4 && node->in[0]->count,
                   "%s is not [batch, height, width, channels]", tp_shape_text(&node->in[0]->shape).text);
    return 0;
}

static int prepare_resize(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    tp_shape size;
    TP_TRY(require_image(node, err));
    TP_TRY(tp_net_require_constant(node, 1, 2, err));
    TP_TRY(tp_net_shape_argument(node, 1, &size, err));
    TP_TRY(tp_net_prepare_like_input(arena, node, err));
    memcpy(node->out[0]->shape.dims + 1, size.dims, 2 * sizeof *size.dims);
    return 0;
}

static float resize_scale(const tp_net_node *node, unsigned axis, bool aligns_corners)
{
    uint64_t in = node->in[0]->shape.dims[axis], out = node->out[0]->shape.dims[axis];
    return aligns_corners && out > 1 ? (float)(in - 1) / (float)(out - 1) : (float)in / (float)out;
}

static int prepare_nearest(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    bool aligns_corners = tp_net_option(node, 0, 0);
    float centre = tp_net_option(node, 1, 0) ? 0.5F : 0;
    tp_net_remap *remap;
    TP_TRY(prepare_resize(arena, node, err));
    TP_TRY(tp_net_remap_new(arena, node, out, &remap, err));
    tp_net_remap_linear(remap, 0, 0, (int64_t)tp_shape_stride(in, 0));
    tp_net_remap_linear(remap, 3, 0, 1);
    for (unsigned axis = 1; axis <= 2; axis++)
        for (size_t i = 0; i < out->dims[axis]; i++) {
            float at = ((float)i + centre) * resize_scale(node, axis, aligns_corners);
            uint64_t nearest = tp_min((uint64_t)(aligns_corners ? roundf(at) : at), in->dims[axis] - 1);
            remap->offsets[axis][i] = (int64_t)(nearest * tp_shape_stride(in, axis));
        }
    return 0;
}

typedef struct neighbours {
    size_t low, high; /* as offsets into the input */
    float weight;     /* of the higher */
} neighbours;

static neighbours neighbours_at(const tp_net_node *node, unsigned axis, size_t position)
{
    const tp_shape *in = &node->in[0]->shape;
    float centre = tp_net_option(node, 3, 0) ? 0.5F : 0;
    float at =
        fmaxf(((float)position + centre) * resize_scale(node, axis, tp_net_option(node, 2, 0)) - centre, 0);
    size_t last = in->dims[axis] - 1, low = tp_min((size_t)at, last), stride = tp_shape_stride(in, axis);
    return (neighbours){low * stride, tp_min(low + 1, last) * stride, at - (float)low};
}

static float blend(float low, float high, float weight)
{
    return low + (high - low) * weight;
}

static void run_bilinear(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    const uint64_t *dims = node->out[0]->shape.dims;
    float *out = call->out[0];
    for (size_t row = 0; row < dims[0] * dims[1]; row++) {
        const float *image = call->in[0] + row / dims[1] * tp_shape_stride(&node->in[0]->shape, 0);
        neighbours y = neighbours_at(node, 1, row % dims[1]);
        for (size_t column = 0; column < dims[2]; column++) {
            neighbours x = neighbours_at(node, 2, column);
            for (const float *at = image; at < image + dims[3]; at++)
                *out++ = blend(blend(at[y.low + x.low], at[y.low + x.high], x.weight),
                               blend(at[y.high + x.low], at[y.high + x.high], x.weight), y.weight);
        }
    }
}

/* Both directions walk the side with the larger image. */
static int prepare_depth(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    TP_TRY(require_image(node, err));
    const tp_shape *in = &node->in[0]->shape;
    const uint64_t *dims = in->dims;
    bool to_depth = node->op->code == TP_OP_SPACE_TO_DEPTH;
    uint64_t block = (uint64_t)tp_net_option(node, 0, 0);
    TP_NET_REQUIRE(
        block > 0 && block <= INT32_MAX &&
            (to_depth ? dims[1] % block == 0 && dims[2] % block == 0 : dims[3] % (block * block) == 0),
        "its block size does not divide %s", tp_shape_text(in).text);
    tp_shape *out = &node->out[0]->shape;
    *out = to_depth ? (tp_shape){4, {dims[0], dims[1] / block, dims[2] / block, dims[3] * block * block}}
                    : (tp_shape){4, {dims[0], dims[1] * block, dims[2] * block, dims[3] / block / block}};
    const tp_shape *wide = to_depth ? in : out, *deep = to_depth ? out : in;
    tp_net_remap *remap;
    TP_TRY(tp_net_remap_new(arena, node, wide, &remap, err));
    remap->walks_input = to_depth;
    tp_net_remap_linear(remap, 0, 0, (int64_t)tp_shape_stride(deep, 0));
    tp_net_remap_linear(remap, 3, 0, 1);
    for (unsigned axis = 1; axis <= 2; axis++)
        for (size_t i = 0; i < wide->dims[axis]; i++)
            remap->offsets[axis][i] = (int64_t)(i / block * tp_shape_stride(deep, axis) +
                                                i % block * wide->dims[3] * (axis == 1 ? block : 1));
    return 0;
}

static int infer_batch_shape(tp_net_node *node, const tp_shape *blocks, tp_error *err)
{
    bool to_batch = node->op->code == TP_OP_SPACE_TO_BATCH_ND;
    tp_shape *out = &node->out[0]->shape, margins;
    TP_TRY(tp_net_require_constant(node, 2, (size_t)2 * blocks->rank, err));
    TP_TRY(tp_net_shape_argument(node, 2, &margins, err));
    *out = node->in[0]->shape;
    TP_NET_REQUIRE(blocks->rank < out->rank && node->in[0]->count, "its blocks do not fit its input");
    for (size_t i = 0; i < blocks->rank; i++) {
        uint64_t block = blocks->dims[i], margin = margins.dims[2 * i] + margins.dims[2 * i + 1];
        uint64_t *size = &out->dims[1 + i];
        TP_NET_REQUIRE(block > 0 && out->dims[0] <= INT32_MAX &&
                           (to_batch ? (*size + margin) % block == 0
                                     : out->dims[0] % block == 0 && margin <= *size * block),
                       "its blocks do not fit its input");
        *size = to_batch ? (*size + margin) / block : *size * block - margin;
        out->dims[0] = to_batch ? out->dims[0] * block : out->dims[0] / block;
    }
    size_t count;
    return tp_net_count(out, &count, err);
}

/* Both directions walk the side with the smaller batch. */
static int prepare_batch(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    bool to_batch = node->op->code == TP_OP_SPACE_TO_BATCH_ND;
    tp_shape blocks;
    TP_TRY(tp_net_shape_argument(node, 1, &blocks, err));
    TP_TRY(infer_batch_shape(node, &blocks, err));
    const tp_shape *wide = &(to_batch ? node->in : node->out)[0]->shape;
    const tp_shape *many = &(to_batch ? node->out : node->in)[0]->shape;
    tp_net_remap *remap;
    TP_TRY(tp_net_remap_new(arena, node, wide, &remap, err));
    remap->walks_input = to_batch;
    uint64_t phase_stride = wide->dims[0] * tp_shape_stride(many, 0);
    for (unsigned axis = wide->rank; axis-- > 0;) {
        bool is_blocked = axis > 0 && axis <= blocks.rank;
        uint64_t block = is_blocked ? blocks.dims[axis - 1] : 1;
        uint64_t before = is_blocked ? (uint64_t)tp_net_argument(node, 2, (size_t)2 * (axis - 1)) : 0;
        for (size_t i = 0; i < wide->dims[axis]; i++)
            remap->offsets[axis][i] = (int64_t)((before + i) / block * tp_shape_stride(many, axis) +
                                                (before + i) % block * phase_stride);
        phase_stride *= block;
    }
    return 0;
}

const tp_net_kernel tp_net_resize_kernels[] = {
    {TP_OP_RESIZE_BILINEAR, 2, prepare_resize, .run = run_bilinear},
    {TP_OP_RESIZE_NEAREST_NEIGHBOR, 2, prepare_nearest, .run = tp_net_run_remap},
    {TP_OP_SPACE_TO_DEPTH, 1, prepare_depth, .run = tp_net_run_remap},
    {TP_OP_DEPTH_TO_SPACE, 1, prepare_depth, .run = tp_net_run_remap},
    {TP_OP_SPACE_TO_BATCH_ND, 3, prepare_batch, .run = tp_net_run_remap},
    {TP_OP_BATCH_TO_SPACE_ND, 3, prepare_batch, .run = tp_net_run_remap},
    {0},
};
