/* The config file is {"layers": [{"name" or "names", "dtype", "granularity", "alternate"}, ...]}. */
#include "quantize/tflite/config.h"

#include "codec/json.h"

static tp_precision precision_of(tp_type type, tp_granularity granularity)
{
    return (tp_precision){type, granularity ? granularity == TP_PER_CHANNEL : type != TP_TYPE_U8};
}

/* NULL if the action can give a layer this precision. */
static const char *objection(tp_edge_action action, tp_precision p)
{
    if (action == TP_EDGE_LITERT)
        return p.type == TP_TYPE_I8 || p.type == TP_TYPE_I16 ? NULL : "LiteRT's types are int8 and int16x8";
    if (action == TP_EDGE_HALVES)
        return p.type == TP_TYPE_F16 ? NULL : "beside fp16 a layer can only stay float32";
    if (action == TP_EDGE_WEIGHTS_ONLY && p.type != TP_TYPE_I4 && p.type != TP_TYPE_I8 &&
        p.type != TP_TYPE_I16)
        return "weights alone become int4, int8 or int16";
    if (action != TP_EDGE_WEIGHTS_ONLY && p.type != TP_TYPE_U8 && p.type != TP_TYPE_I16)
        return "ONE's types are uint8 and int16";
    return p.type == TP_TYPE_U8 || p.per_channel
               ? NULL
               : "only uint8 goes with the granularity 'layer'; use 'channel'";
}

/* TP_TYPE_NONE for any other word. */
static tp_edge_scheme scheme_of(const char *word)
{
    tp_type type = tp_type_from_name(word);
    if (tp_same_name(word, "int16x8"))
        return (tp_edge_scheme){TP_EDGE_LITERT, TP_TYPE_I16};
    if (type == TP_TYPE_F16)
        return (tp_edge_scheme){TP_EDGE_HALVES, type};
    if (type == TP_TYPE_I8)
        return (tp_edge_scheme){TP_EDGE_LITERT, type};
    bool is_ones = type == TP_TYPE_U8 || type == TP_TYPE_I16 || type == TP_TYPE_I4;
    return (tp_edge_scheme){TP_EDGE_ONE, is_ones ? type : TP_TYPE_NONE};
}

bool tp_edge_knows_type(const char *word)
{
    return scheme_of(word).type != TP_TYPE_NONE;
}

const tp_range_rule *tp_edge_default_rule(const char *type)
{
    static const tp_range_rule one = TP_RANGE_RULE_ONE, litert = TP_RANGE_RULE_LITERT;
    return type && scheme_of(type).action == TP_EDGE_LITERT ? &litert : &one;
}

static int choose_action(const tp_quantize_options *options, tp_edge_scheme *scheme, tp_error *err)
{
    bool has_activations =
        tp_same_name(options->type, "int16x8") || options->input_types.count || options->output_types.count;
    bool is_half = scheme->action == TP_EDGE_HALVES && !options->stage;
    if ((options->weights_only || is_half) && has_activations)
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "%s leaves the activations float, so it does not go with %s--input_type or --output_type",
            is_half ? "fp16" : "--weights-only", is_half ? "" : "int16x8, ");
    if (options->has_min_snr && (!options->calibration.data || options->stage))
        return tp_fail(err, TP_ERR_ARGUMENT, "--min-snr is measured on samples; give them with --input_data");
    if (is_half)
        return 0;
    if (options->weights_only || options->stage == TP_STAGE_WEIGHTS_ONLY)
        scheme->action = TP_EDGE_WEIGHTS_ONLY;
    else if (options->stage)
        scheme->action =
            options->stage == TP_STAGE_ROUND_WEIGHTS ? TP_EDGE_ROUND_WEIGHTS : TP_EDGE_WITH_RANGES;
    else if (scheme->type == TP_TYPE_I4)
        return tp_fail(err, TP_ERR_ARGUMENT, "int4 goes with --weights-only");
    return 0;
}

int tp_edge_choose_scheme(const tp_quantize_options *options, tp_edge_scheme *scheme, tp_error *err)
{
    const char *word = options->type ? options->type : "";
    *scheme = scheme_of(word);
    if (!scheme->type)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "unknown type '%s' (known: int8, int16x8, fp16, uint8, int16, int4)", word);
    TP_TRY(choose_action(options, scheme, err));
    const char *problem = objection(scheme->action, precision_of(scheme->type, options->granularity));
    if (problem)
        return tp_fail(err, TP_ERR_ARGUMENT, "cannot quantize to %s: %s", tp_circle_type_name(scheme->type),
                       problem);
    return 0;
}

typedef struct loader {
    tp_arena *arena;
    tp_edge_action action;
    const tp_circle_graph *graph;
    tp_edge_config *config;
    tp_map producers; /* from the name of an output to its operator */
    tp_map listed;
    tp_error *err;
} loader;

static int read_precision(const loader *l, const tp_json *entry, tp_precision *p)
{
    const char *type = tp_json_text(tp_json_get(entry, "dtype"));
    const tp_json *given = tp_json_get(entry, "granularity");
    const char *grain = given ? tp_json_text(given) : l->config->usual.per_channel ? "channel" : "layer";
    if (!type)
        return tp_fail_input(l->err, "a layer needs a \"dtype\", such as \"int16\"");
    if (!grain || (!tp_same_name(grain, "layer") && !tp_same_name(grain, "channel")))
        return tp_fail_input(l->err, "\"granularity\" is \"layer\" or \"channel\"");
    p->type = tp_same_name(type, "int16x8") ? TP_TYPE_I16 : tp_type_from_name(type);
    p->per_channel = tp_same_name(grain, "channel") || (!given && p->type == TP_TYPE_I16);
    bool may_be_float =
        l->action == TP_EDGE_LITERT || l->action == TP_EDGE_WEIGHTS_ONLY || l->action == TP_EDGE_HALVES;
    const char *problem = may_be_float && p->type == TP_TYPE_F32 ? NULL : objection(l->action, *p);
    return problem ? tp_fail_input(l->err, "a layer cannot be '%s': %s", type, problem) : 0;
}

/* `names` is a string or an array of them. */
static size_t name_count(const tp_json *names)
{
    return tp_json_is(names, TP_JSON_ARRAY) ? tp_json_count(names) : 1;
}

static const char *name_at(const tp_json *names, size_t index)
{
    return tp_json_text(tp_json_is(names, TP_JSON_ARRAY) ? tp_json_at(names, index) : names);
}

static bool all_exist(const loader *l, const tp_json *names)
{
    for (size_t i = 0; i < name_count(names); i++)
        if (!name_at(names, i) || !tp_map_find(&l->producers, tp_string_of(name_at(names, i)), NULL))
            return false;
    return true;
}

static int fail_unknown(const loader *l, const char *name)
{
    tp_suggestion suggestion = {.word = name};
    for (size_t i = 0; i < l->graph->operators.count; i++)
        tp_suggest(&suggestion, tp_circle_layer_name(l->graph->operators.items[i]));
    return tp_fail_input(l->err, "unknown layer '%s': a layer goes by the name of its output tensor%s", name,
                         tp_suggestion_text(&suggestion).text);
}

static int assign(loader *l, const char *name, tp_precision precision)
{
    size_t at;
    if (!name)
        return tp_fail_input(l->err, "a layer needs a \"name\" or a list of \"names\", as strings");
    if (!tp_map_find(&l->producers, tp_string_of(name), &at))
        return fail_unknown(l, name);
    if (tp_map_find(&l->listed, tp_string_of(name), NULL))
        return tp_fail_input(l->err, "the layer '%s' is listed twice", name);
    tp_precision *layer = &l->config->layers[at];
    if (l->config->is_named[at] &&
        (layer->type != precision.type || layer->per_channel != precision.per_channel))
        return tp_fail_input(l->err, "'%s' disagrees with another output of the same operator", name);
    l->config->is_named[at] = true;
    *layer = precision;
    return tp_map_put(l->arena, &l->listed, tp_string_of(name), 0, l->err);
}

/* Of the main set of names and its rivals, exactly one must be in the graph. */
static int choose_names(const loader *l, const tp_json *entry, const tp_json **names)
{
    const tp_json *rivals = tp_json_get(entry, "alternate");
    *names = tp_json_get(entry, "name") ? tp_json_get(entry, "name") : tp_json_get(entry, "names");
    size_t matches = all_exist(l, *names);
    for (size_t i = 0; i < tp_json_count(rivals); i++)
        if (name_count(tp_json_at(rivals, i)) && all_exist(l, tp_json_at(rivals, i))) {
            *names = tp_json_at(rivals, i);
            matches++;
        }
    return matches > 1
               ? tp_fail_input(l->err, "more than one of a layer's alternate sets of names is in the model")
               : 0;
}

static int read_entry(loader *l, const tp_json *entry)
{
    tp_precision precision;
    const tp_json *names;
    TP_TRY(read_precision(l, entry, &precision));
    TP_TRY(choose_names(l, entry, &names));
    for (size_t i = 0; i < name_count(names); i++)
        TP_TRY(assign(l, name_at(names, i), precision));
    return 0;
}

static int read_layers(loader *l, const tp_json *root)
{
    const tp_json *layers = tp_json_get(root, "layers");
    if (!tp_json_is(root, TP_JSON_OBJECT) || (layers ? !tp_json_is(layers, TP_JSON_ARRAY)
                                                     : !tp_json_get(root, "default_quantization_dtype") &&
                                                           !tp_json_get(root, "default_granularity")))
        return tp_fail_input(l->err, "expected an object with a list of \"layers\"");
    for (size_t i = 0; i < l->graph->operators.count; i++) {
        const tp_circle_tensors *outputs = &l->graph->operators.items[i]->outputs;
        for (size_t k = 0; k < outputs->count; k++)
            if (outputs->items[k])
                TP_TRY(tp_map_put(l->arena, &l->producers, tp_string_of(outputs->items[k]->name), i, l->err));
    }
    for (size_t i = 0; i < tp_json_count(layers); i++) {
        int status = read_entry(l, tp_json_at(layers, i));
        TP_TRY(tp_error_at(l->err, status, "line %u", (unsigned)tp_json_at(layers, i)->line));
    }
    return 0;
}

/* As in ONE's wrapper, the file's default granularity counts only where all stages run in one go. */
static int choose_usual(const tp_quantize_options *options, tp_edge_scheme scheme, const tp_json *root,
                        tp_edge_config *config, tp_error *err)
{
    const char *word = tp_json_text(tp_json_get(root, "default_granularity"));
    config->usual = precision_of(scheme.type, options->granularity);
    if (scheme.action != TP_EDGE_ONE || options->granularity || !word || tp_same_name(word, "layer"))
        return 0;
    config->usual.per_channel = true;
    return tp_same_name(word, "channel")
               ? 0
               : tp_fail_input(err, "%s: \"default_granularity\" is \"layer\" or \"channel\"",
                               options->config);
}

static int read_edges(const loader *l, tp_edge_types given, const tp_circle_tensors *edges, const char *side,
                      tp_type **result)
{
    bool is_litert = l->action == TP_EDGE_LITERT;
    tp_type *types = *result = TP_NEW_ARRAY(l->arena, tp_type, edges->count);
    if (!types)
        return tp_fail_memory(l->err);
    if (given.count > 1 && given.count != edges->count)
        return tp_fail(l->err, TP_ERR_ARGUMENT, "--%s_type lists %zu types, but the model has %zu %s%s", side,
                       given.count, edges->count, side, tp_plural(edges->count));
    for (size_t i = 0; i < edges->count; i++) {
        const tp_circle_tensor *edge = edges->items[i];
        tp_type type = given.count ? given.items[i % given.count]
                       : is_litert ? TP_TYPE_F32
                                   : l->config->usual.type;
        bool fits = tp_circle_is_float(edge) ? type == TP_TYPE_F32 || type == TP_TYPE_U8 ||
                                                   type == TP_TYPE_I16 || (is_litert && type == TP_TYPE_I8)
                                             : given.count < 2 || type == edge->type;
        if (given.count && !fits)
            return tp_fail(l->err, TP_ERR_ARGUMENT, "--%s_type: '%s' is %s and cannot become %s", side,
                           edge->name, tp_circle_type_name(edge->type), tp_circle_type_name(type));
        types[i] = tp_circle_is_float(edge) ? type : edge->type;
    }
    return 0;
}

int tp_edge_config_load(tp_arena *arena, const tp_quantize_options *options, tp_edge_scheme scheme,
                        const tp_circle *circle, tp_edge_config *config, tp_error *err)
{
    const tp_circle_graph *graph = circle->graphs;
    const tp_json *root = NULL;
    loader l = {arena, scheme.action, graph, config, .err = err};
    config->layers = TP_NEW_ARRAY(arena, tp_precision, graph->operators.count);
    config->is_named = TP_NEW_ARRAY(arena, bool, graph->operators.count);
    if (!config->layers || !config->is_named)
        return tp_fail_memory(err);
    if (options->config)
        TP_TRY(tp_json_load(arena, options->config, &root, err));
    TP_TRY(choose_usual(options, scheme, root, config, err));
    for (size_t i = 0; i < graph->operators.count; i++)
        config->layers[i] = config->usual;
    int status = root ? read_layers(&l, root) : 0;
    TP_TRY(tp_error_at(err, status, "%s", options->config));
    TP_TRY(read_edges(&l, options->input_types, &graph->inputs, "input", &config->inputs));
    return read_edges(&l, options->output_types, &graph->outputs, "output", &config->outputs);
}
