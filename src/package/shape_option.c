#include "package/adapt.h"

#include <inttypes.h>

static bool parse_dim(tp_string word, tp_onnx_dim *dim)
{
    *dim = (tp_onnx_dim){-1, ""};
    if (word.size && (tp_is_digit(word.data[0]) || word.data[0] == '-'))
        return tp_parse_i64(word, &dim->size) && (dim->size > 0 || dim->size == -1);
    if (!tp_string_is(word, "?"))
        dim->name = word.data;
    return word.size > 0;
}

int tp_parse_shape_option(tp_arena *arena, const char *text, tp_onnx_port *port, tp_error *err)
{
    char *copy = tp_arena_strdup(arena, text);
    if (!copy)
        return tp_fail_memory(err);
    char *at = strrchr(copy, '=');
    bool valid = at && at != copy;
    if (valid) {
        *at++ = '\0';
        *port = (tp_onnx_port){.name = tp_string_of(copy), .has_rank = true};
        const char *separators = *at != 'x' && !at[strspn(at, "0123456789x-?")] ? "x" : ", []";
        char *rest;
        for (char *word = strtok_r(at, separators, &rest); valid && word;
             word = strtok_r(NULL, separators, &rest))
            valid = port->rank < TP_MAX_RANK && parse_dim(tp_string_of(word), &port->dims[port->rank++]);
    }
    return valid ? 0
                 : tp_fail(
                       err, TP_ERR_ARGUMENT,
                       "--shape %s: expected NAME=DIMS, where each dimension is a size, -1 or a name, as in "
                       "x=batch,3,224,224",
                       text);
}

/* Dimensions of one name are equal, so a new size or name goes to all of them. */
static int substitute(tp_arena *arena, tp_onnx_ports *ports, const char *name, tp_onnx_dim with,
                      tp_error *err)
{
    for (size_t i = 0; i < ports->count; i++)
        for (unsigned axis = 0; axis < ports->items[i].rank; axis++)
            if (strcmp(ports->items[i].dims[axis].name, name) == 0) {
                ports->items[i].dims[axis] = with;
                TP_TRY(tp_onnx_declare(arena, &ports->items[i], err));
            }
    return 0;
}

static int impose(tp_arena *arena, tp_onnx_ports *ports, tp_onnx_port *port, const tp_onnx_port *given,
                  tp_error *err)
{
    if (port->container)
        return tp_fail_input(err, "'%s' is no dense tensor", port->name.data);
    if (port->has_rank && port->rank != given->rank)
        return tp_fail_input(err, "'%s' has %u dimension%s; give them all, the batch included",
                             port->name.data, port->rank, tp_plural(port->rank));
    for (unsigned i = 0; i < given->rank; i++) {
        tp_onnx_dim old = port->has_rank ? port->dims[i] : (tp_onnx_dim){-1, ""}, dim = given->dims[i];
        if (old.size >= 0 && old.size != dim.size)
            return tp_fail_input(
                err, "the model fixes dimension %u at %" PRId64 "; export it again to change that", i,
                old.size);
        port->dims[i] = dim.size < 0 && !*dim.name ? old : dim;
        if (*old.name)
            TP_TRY(substitute(arena, ports, old.name, port->dims[i], err));
    }
    port->has_rank = true;
    port->rank = given->rank;
    return tp_onnx_declare(arena, port, err);
}

int tp_adapt_shape(tp_adaptation *adaptation, const char *text, bool required, tp_error *err)
{
    tp_arena *arena = adaptation->onnx->arena;
    tp_onnx_port given;
    tp_onnx_ports ports, outputs;
    TP_TRY(tp_parse_shape_option(arena, text, &given, err));
    TP_TRY(tp_onnx_read_ports(arena, adaptation->onnx->graph, ONNX_GRAPH_INPUT, &ports, err));
    TP_TRY(tp_onnx_read_ports(arena, adaptation->onnx->graph, ONNX_GRAPH_OUTPUT, &outputs, err));
    for (size_t i = 0; i < outputs.count; i++)
        TP_TRY(TP_PUSH(arena, &ports, err, outputs.items[i]));

    tp_suggestion suggestion = {.word = given.name.data};
    for (size_t i = 0; i < ports.count; i++) {
        tp_suggest(&suggestion, ports.items[i].name.data);
        if (!tp_string_equal(ports.items[i].name, given.name))
            continue;
        int status = impose(arena, &ports, &ports.items[i], &given, err);
        TP_TRY(tp_error_at(err, status, "--shape %s", text));
        adaptation->edited = true;
        tp_note(adaptation->remarks, "wrote the shape %s into the packaged model", text);
        return tp_map_put(arena, &adaptation->vouched, given.name, 0, err);
    }
    if (required)
        return tp_fail_input(err, "--shape: the model has no input or output '%s'%s", given.name.data,
                             tp_suggestion_text(&suggestion).text);
    tp_note(adaptation->remarks, "--shape %s does not apply: no input or output has that name", text);
    return 0;
}
