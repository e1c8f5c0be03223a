/* What config.json says of each layout. */
#include <ctype.h>

#include "base/checked.h"
#include "quantize/safetensors/job.h"

typedef struct describer {
    const tp_serving_job *job;
    tp_json_writer json;
    tp_buffer pattern;
} describer;

static void put_text(describer *d, const char *key, const char *text)
{
    tp_json_put_text(tp_json_put_key(&d->json, key), text);
}

static void put_number(describer *d, const char *key, uint64_t number)
{
    tp_json_put_u64(tp_json_put_key(&d->json, key), number);
}

static void put_bool(describer *d, const char *key, bool value)
{
    tp_json_put_bool(tp_json_put_key(&d->json, key), value);
}

static void begin_object(describer *d, const char *key)
{
    tp_json_begin_object(tp_json_put_key(&d->json, key));
}

static void put_modules(describer *d, tp_layer_kind kind)
{
    for (const tp_layer *layer = d->job->layers.items; layer != TP_END(&d->job->layers); layer++)
        if (layer->kind == kind)
            tp_json_put_text(&d->json, layer->module);
}

/* For a loader that matches from the start of a name. Valid until the next call. */
static const char *pattern_of(describer *d, const char *mark, const char *pattern)
{
    d->pattern.size = 0;
    tp_buffer_printf(&d->pattern, "%s.*%s", mark, pattern);
    return d->pattern.failed ? "" : d->pattern.data;
}

/* Loaders put the blocks of some models under another prefix. This gives what stays of such a module's name,
 * or NULL. An encoder's blocks and a decoder's are told apart by their prefix, and keep it. */
static const char *lasting_part(const tp_serving_job *job, const char *module)
{
    const char *blocks = strstr(module, ".layers."), *coder = strstr(module, "coder");
    bool may_move = job->has_towers || !tp_starts_with(module, "model.");
    return blocks && may_move && !(coder && coder < blocks) ? blocks : NULL;
}

/* The same as pattern_of(), for one layer. Of experts in one tensor, servers look up the first by name. */
static const char *pattern_of_layer(describer *d, const char *mark, const tp_layer *layer)
{
    const char *module = layer->module, *lasting = lasting_part(d->job, module);
    d->pattern.size = 0;
    tp_buffer_printf(&d->pattern, "%s%s", mark, lasting ? ".*" : "");
    for (const char *c = lasting ? lasting : module; *c; c++)
        tp_buffer_printf(&d->pattern, "%s%c", isascii(*c) && ispunct(*c) && *c != '_' ? "\\" : "", *c);
    tp_buffer_add_text(&d->pattern, layer->holds_experts ? "(\\.|$)" : "$");
    return d->pattern.failed ? "" : d->pattern.data;
}

static void put_number_format(describer *d, const char *key, const char *strategy, bool has_group)
{
    const tp_scheme *scheme = d->job->scheme;
    begin_object(d, key);
    put_number(d, "num_bits", scheme->bits);
    put_text(d, "type", scheme->kind == TP_CODE_E4M3 || scheme->kind == TP_CODE_E2M1 ? "float" : "int");
    put_bool(d, "symmetric", scheme->kind != TP_CODE_ZERO_POINT);
    put_text(d, "strategy", strategy);
    if (has_group)
        put_number(d, "group_size", d->job->group);
}

static void put_weights(describer *d)
{
    const tp_scheme *scheme = d->job->scheme;
    const tp_type scale_type = scheme->storage->parts[TP_PART_SCALES].type;
    const char *strategy = scheme->is_square               ? "block"
                           : scheme->group == TP_WHOLE_ROW ? "channel"
                           : scheme->storage->global_scale ? "tensor_group"
                                                           : "group";
    put_number_format(d, "weights", strategy, tp_ends_with(strategy, "group"));
    if (scheme->is_square)
        tp_json_put_u64_array(tp_json_put_key(&d->json, "block_structure"),
                              (const uint64_t[]){TP_SQUARE_BLOCK, TP_SQUARE_BLOCK}, 2);
    if (scale_type != TP_TYPE_NONE)
        put_text(d, "scale_dtype", scale_type == TP_TYPE_F8_E4M3 ? "torch.float8_e4m3fn" : "torch.uint8");
    put_bool(d, "dynamic", false);
    tp_json_end_object(&d->json);
}

static void put_ignored(describer *d)
{
    const tp_serving_job *job = d->job;
    tp_json_begin_array(tp_json_put_key(&d->json, "ignore"));
    put_modules(d, TP_LAYER_FLOAT);
    for (size_t i = 0; i < job->float_patterns.count; i++)
        tp_json_put_text(&d->json, pattern_of(d, "re:", job->float_patterns.items[i]));
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        if (layer->kind == TP_LAYER_FLOAT && !layer->is_in_tower &&
            (layer->holds_experts || lasting_part(job, layer->module)))
            tp_json_put_text(&d->json, pattern_of_layer(d, "re:", layer));
    tp_json_end_array(&d->json);
}

static void put_compressed_tensors(describer *d)
{
    const tp_scheme *scheme = d->job->scheme;
    put_text(d, "format", scheme->storage->format);
    put_text(d, "quantization_status", "compressed");
    begin_object(d, "config_groups");
    begin_object(d, "group_0");
    tp_json_put_texts(tp_json_put_key(&d->json, "targets"), (const char *const[]){"Linear"}, 1);
    put_text(d, "format", scheme->storage->format);
    put_weights(d);
    if (scheme->rounds_inputs) {
        put_number_format(d, "input_activations", scheme->is_square ? "group" : "token", scheme->is_square);
        put_bool(d, "dynamic", true);
        tp_json_end_object(&d->json);
    }
    tp_json_end_object(&d->json);
    tp_json_end_object(&d->json);
    put_ignored(d);
}

/* Blocks are numbered, and loaders of GPTQ and AWQ quantize nothing outside them. */
static bool is_float_in_block(const tp_layer *layer)
{
    return layer->kind == TP_LAYER_FLOAT && !layer->is_in_tower && strpbrk(layer->module, "0123456789");
}

/* GPTQModel goes by this alone, in AWQ too. */
static void put_dynamic(describer *d)
{
    const tp_serving_job *job = d->job;
    begin_object(d, "dynamic");
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        if (is_float_in_block(layer)) {
            begin_object(d, pattern_of_layer(d, "-:", layer));
            tp_json_end_object(&d->json);
        }
    if (job->has_towers) {
        begin_object(d, pattern_of(d, "-:", job->float_patterns.items[0]));
        tp_json_end_object(&d->json);
    }
    tp_json_end_object(&d->json);
}

static void put_gptq(describer *d)
{
    const tp_serving_job *job = d->job;
    put_bool(d, "sym", true);
    put_bool(d, "desc_act", false);
    put_text(d, "checkpoint_format", "gptq");
    put_bool(d, "lm_head", false);
    put_dynamic(d);
    bool has_float_linear = job->has_exclusions;
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        if (is_float_in_block(layer))
            has_float_linear |= !tp_ends_with(layer->module, ".gate"); /* which is no Linear there */
    if (!has_float_linear)
        return;
    /* transformers goes by this list alone. */
    tp_json_begin_array(tp_json_put_key(&d->json, "modules_in_block_to_quantize"));
    tp_json_begin_array(&d->json);
    put_modules(d, TP_LAYER_QUANTIZED);
    tp_json_end_array(&d->json);
    tp_json_end_array(&d->json);
}

static void put_awq(describer *d)
{
    put_bool(d, "zero_point", true);
    put_text(d, "version", "gemm");
    put_dynamic(d);
    tp_json_begin_array(tp_json_put_key(&d->json, "modules_to_not_convert"));
    put_modules(d, TP_LAYER_FLOAT);
    tp_json_end_array(&d->json);
}

static void put_mlx(describer *d)
{
    put_text(d, "mode", "affine");
}

static void put_layout(describer *d, const char *key)
{
    static void (*const put_rest[])(describer *) = {[TP_LAYOUT_COMPRESSED_TENSORS] = put_compressed_tensors,
                                                    [TP_LAYOUT_GPTQ] = put_gptq,
                                                    [TP_LAYOUT_AWQ] = put_awq,
                                                    [TP_LAYOUT_MLX] = put_mlx};
    const tp_serving_layout layout = d->job->scheme->layout;
    begin_object(d, key);
    if (layout != TP_LAYOUT_MLX)
        put_text(d, "quant_method", tp_layout_name(layout));
    if (layout != TP_LAYOUT_COMPRESSED_TENSORS) {
        put_number(d, "bits", d->job->scheme->bits);
        put_number(d, "group_size", d->job->group);
    }
    put_rest[layout](d);
    tp_json_end_object(&d->json);
}

int tp_serving_describe(const tp_serving_job *job, const tp_json **members, tp_error *err)
{
    describer d = {.job = job};
    tp_json_begin_object(&d.json);
    if (job->scheme->layout == TP_LAYOUT_MLX)
        put_layout(&d, "quantization");
    put_layout(&d, "quantization_config");
    tp_json_end_object(&d.json);
    const size_t size = d.json.text.size;
    d.json.text.failed |= d.pattern.failed;
    tp_buffer_free(&d.pattern);
    char *text = tp_buffer_keep(&d.json.text, job->arena);
    return text ? tp_json_parse(job->arena, text, size, members, err) : tp_fail_memory(err);
}
