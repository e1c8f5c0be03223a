/* vLLM and SGLang join some layers along their outputs, and all experts of a block into one stack. The parts
 * must then have one scheme. MLX joins nothing but experts. */
#include <math.h>
#include <stdatomic.h>

#include "base/checked.h"
#include "quantize/safetensors/job.h"
#include "tensor/tiles.h"

enum {
    MOST_JOINED = 3,
    LARGEST_NVFP4 = 448 * 6 /* the largest scale times the largest code */
};

static const char *const joined[][MOST_JOINED + 1] = {
    {"q_proj", "k_proj", "v_proj"}, {"wq", "wk", "wv"}, {"query", "key", "value"},
    {"gate_proj", "up_proj"},       {"w1", "w3"},       {"q_a_proj", "kv_a_proj_with_mqa"}};

static const char *last_word(const char *module)
{
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

/* The layer's own entry in `joined`, or NULL. */
static const char *const *find_joined(const tp_layer *layer, size_t *set)
{
    for (*set = 0; *set < TP_COUNT_OF(joined); ++*set)
        for (const char *const *name = joined[*set]; *name; name++)
            if (strcmp(last_word(layer->module), *name) == 0)
                return name;
    return NULL;
}

bool tp_serving_leads_fusion(const tp_layer *layer)
{
    size_t set;
    const char *const *name = find_joined(layer, &set);
    return name && name[1];
}

const char *tp_expert_of_name(const char *module, uint64_t *expert, const char **rest)
{
    const char *found = strstr(module, ".experts.");
    if (!found)
        return NULL;
    const char *number = found + strlen(".experts."), *end = strchr(number, '.');
    if (!end || !tp_parse_u64((tp_string){number, (size_t)(end - number)}, expert))
        return NULL;
    *rest = end + 1;
    return found + 1;
}

/* A name that the layers of one fusion share, and no others. NULL without memory. */
static const char *fusion_of(tp_arena *arena, const tp_layer *layer)
{
    size_t set;
    if (!find_joined(layer, &set))
        return layer->module;
    return tp_arena_printf(arena, "%.*s%s", (int)(last_word(layer->module) - layer->module), layer->module,
                           joined[set][0]);
}

/* The same for all layers that must share a scheme. */
static const char *company_of(const tp_serving_job *job, const tp_layer *layer)
{
    uint64_t expert;
    const char *rest, *experts = tp_expert_of_name(layer->module, &expert, &rest);
    if (experts)
        return tp_arena_printf(job->arena, "%.*sexperts", (int)(experts - layer->module), layer->module);
    return job->scheme->layout == TP_LAYOUT_MLX ? layer->module : fusion_of(job->arena, layer);
}

int tp_serving_fuse_floats(tp_serving_job *job, tp_error *err)
{
    tp_map floats = {0};
    for (tp_layer_kind kind = TP_LAYER_FLOAT; kind <= TP_LAYER_QUANTIZED; kind++)
        for (tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++) {
            if (layer->kind != kind)
                continue;
            const char *company = company_of(job, layer);
            if (!company)
                return tp_fail_memory(err);
            if (kind == TP_LAYER_FLOAT) {
                TP_TRY(tp_map_put(job->arena, &floats, tp_string_of(company), 0, err));
            } else if (tp_map_find(&floats, tp_string_of(company), NULL)) {
                layer->kind = TP_LAYER_FLOAT;
                layer->note = "stays float, as it is loaded together with a layer that does";
            }
        }
    return 0;
}

typedef struct extents {
    TP_VECTOR(const tp_tensor *) tensors;
    TP_VECTOR(size_t) leaders; /* for each, the first of its fusion */
    _Atomic float *largest;    /* at the leader's place */
} extents;

static int measure_tile(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const extents *e = job;
    const tp_tensor *tensor = e->tensors.items[tile->item];
    float *values = tp_worker_scratch(worker, tile->count * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_blame(
        tensor, tp_tensor_read_floats(tensor, tile->first, tile->count, values, worker, err), err));
    _Atomic float *largest = &e->largest[e->leaders.items[tile->item]];
    float found = tp_kernels_get()->max_magnitude(values, tile->count), known = *largest;
    while (isfinite(found) && found > known && !atomic_compare_exchange_weak(largest, &known, found))
        continue;
    return 0;
}

/* The least power of two with which the largest value fits. Dividing by one is exact in every loader. */
static float unit_for(float largest)
{
    int exponent;
    (void)frexpf(fmaxf(largest / LARGEST_NVFP4, 0x1p-60F), &exponent);
    return ldexpf(1, exponent);
}

int tp_serving_fuse_units(tp_serving_job *job, tp_error *err)
{
    extents e = {.largest = TP_NEW_ARRAY(job->arena, _Atomic float, job->layers.count)};
    tp_map leaders = {0};
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++) {
        if (layer->kind != TP_LAYER_QUANTIZED)
            continue;
        const char *fusion = fusion_of(job->arena, layer);
        size_t leader = e.tensors.count;
        if (!fusion || !e.largest)
            return tp_fail_memory(err);
        if (!tp_map_find(&leaders, tp_string_of(fusion), &leader))
            TP_TRY(tp_map_put(job->arena, &leaders, tp_string_of(fusion), leader, err));
        TP_TRY(TP_PUSH(job->arena, &e.tensors, err, layer->tensor));
        TP_TRY(TP_PUSH(job->arena, &e.leaders, err, leader));
    }
    if (!job->context->dry_run)
        TP_TRY(
            tp_tiles_run(job->context, "measuring", e.tensors.items, e.tensors.count, measure_tile, &e, err));
    for (size_t i = 0, at = 0; i < job->layers.count && at < e.leaders.count; i++)
        if (job->layers.items[i].kind == TP_LAYER_QUANTIZED)
            job->layers.items[i].unit = unit_for(e.largest[e.leaders.items[at++]]);
    return 0;
}
