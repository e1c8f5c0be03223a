#include "package/rules.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"

enum {
    COMPLETED_BATCH = 4 /* what auto-complete makes of a max_batch_size of 0 */
};

typedef struct config_fit {
    const tp_inspection *in;
    const tp_interface *interface;
    const char *version;
    int64_t max_batch_size; /* after auto-complete */
    bool was_raised;
    tp_map given; /* the inputs that the config supplies in one way or another */
} config_fit;

#define complain(c, format, ...) tp_problem((c)->in->remarks, "%s: " format, (c)->version, __VA_ARGS__)

static tp_label dims_text(const int64_t *dims, size_t count)
{
    tp_buffer text = {0};
    tp_label label = {""};
    tp_add_dims(&text, dims, count);
    tp_escape_for_terminal((tp_string){text.data, text.size}, label.text, sizeof label.text);
    tp_buffer_free(&text);
    return label;
}

static bool shape_fits(const tp_endpoint *endpoint, unsigned skipped, tp_config_list dims, bool is_output)
{
    const tp_onnx_port *port = &endpoint->port;
    if (dims.count + skipped != port->rank)
        return false;
    for (unsigned i = skipped; i < port->rank; i++) {
        bool takes_any = is_output ? endpoint->doubtful >> i & 1 : port->dims[i].size < 0;
        if (!takes_any && port->dims[i].size != dims.items[i - skipped])
            return false;
    }
    return true;
}

static void compare_shape(const config_fit *c, const char *side, const tp_message *entry,
                          const tp_endpoint *endpoint)
{
    const tp_onnx_port *port = &endpoint->port;
    const tp_message *reshape = tp_config_child(entry, "reshape");
    tp_config_list dims =
        tp_config_ints(c->in->remarks, reshape ? reshape : entry, reshape ? "shape" : "dims");
    bool is_output = strcmp(side, "output") == 0, all_ones = true;
    unsigned skipped = c->max_batch_size > 0;
    int64_t real[TP_MAX_RANK];
    tp_label stated = dims_text(dims.items, dims.count),
             actual = dims_text(tp_port_dims(port, real), port->rank);
    for (size_t i = 0; i < dims.count; i++)
        all_ones &= dims.items[i] == 1;

    if (is_output && (endpoint->doubtful || !port->has_rank))
        tp_note(c->in->remarks, "%s: only ONNX Runtime can tell all of the shape of output '%s'", c->version,
                port->name.data);
    if (tp_config_int(entry, "allow_ragged_batch")) {
        if (port->rank != 1 || real[0] >= 0)
            complain(
                c,
                "input '%s' is %s in the model, but a ragged input must be [ -1 ]; remove allow_ragged_batch",
                port->name.data, actual.text);
    } else if (port->rank == 0) {
        if (!all_ones && (port->has_rank || !is_output))
            complain(c, "%s '%s' %s", side, port->name.data,
                     port->has_rank ? "is a scalar in the model; write dims: [ 1 ]"
                                    : "has no rank in the model; package it again with --shape");
    } else if (skipped && real[0] >= 0) {
        complain(
            c,
            "%s '%s' is %s in the model, which has no dynamic batch; write max_batch_size: 0 and full shapes",
            side, port->name.data, actual.text);
    } else if (!shape_fits(endpoint, skipped, dims, is_output)) {
        complain(c,
                 "%s '%s' is %s in the model, but %s in the config, with max_batch_size %" PRId64
                 "%s; write dims: %s",
                 side, port->name.data, actual.text, stated.text, c->max_batch_size,
                 c->was_raised ? " from auto-complete" : "",
                 port->rank > skipped ? dims_text(real + skipped, port->rank - skipped).text
                                      : "[ 1 ] reshape { shape: [ ] }");
    }
}

static const tp_endpoint *find(const tp_endpoints *endpoints, const tp_map *index, tp_string name)
{
    size_t at;
    return tp_map_find(index, name, &at) ? &endpoints->items[at] : NULL;
}

static void compare_entry(const config_fit *c, const char *side, const tp_message *entry,
                          const tp_endpoint *endpoint, const tp_endpoints *candidates)
{
    const char *name = tp_config_string(entry, "name").data;
    if (!endpoint) {
        tp_suggestion suggestion = {.word = name};
        for (size_t i = 0; i < tp_min(candidates->count, 1000); i++)
            tp_suggest(&suggestion, candidates->items[i].port.name.data);
        complain(c, "the model has no %s '%s'%s", side, name,
                 suggestion.best ? tp_suggestion_text(&suggestion).text
                                 : "; 'tensorpress inspect' lists the names");
        return;
    }
    if (endpoint->port.container)
        return;
    const tp_config_type *stated = tp_config_data_type(entry),
                         *real = tp_config_type_of(endpoint->port.element);
    if (!real)
        complain(c, "%s '%s' is %s, for which Triton has no type; cast it inside the model", side, name,
                 tp_onnx_element_of(endpoint->port.element)->name);
    else if (stated && stated != real)
        complain(c, "%s '%s' is not %s in the model; write %s", side, name, stated->name, real->name);
    if (tp_config_has(entry, "dims"))
        compare_shape(c, side, entry, endpoint);
}

static void note_given(config_fit *c, tp_string name)
{
    tp_error ignored;
    c->in->remarks->failed |= tp_map_put(c->in->arena, &c->given, name, 0, &ignored) < 0;
}

static void compare_input(config_fit *c, const tp_message *entry)
{
    const tp_interface *model = c->interface;
    tp_string name = tp_config_string(entry, "name");
    const tp_endpoint *required = find(&model->inputs, &model->input_index, name);
    const tp_endpoint *optional = find(&model->defaults, &model->default_index, name);
    bool marked = tp_config_int(entry, "optional") != 0;
    if (tp_map_find(&c->given, name, NULL))
        complain(c, "input '%s' is listed twice; keep one", name.data);
    else if (optional && !marked)
        complain(c, "input '%s' is an initializer; remove it, or write optional: true", name.data);
    else if (required && marked)
        complain(c, "the model requires input '%s'; remove optional: true", name.data);
    else if (marked && (c->max_batch_size > 0 || tp_config_int(entry, "allow_ragged_batch")))
        complain(c, "the optional input '%s' cannot be batched; remove it, or write max_batch_size: 0",
                 name.data);
    else
        compare_entry(c, "input", entry, required ? required : optional, &model->inputs);
    note_given(c, name);
}

/* The schedulers can feed inputs of their own. */
static void note_scheduled_inputs(config_fit *c)
{
    const tp_message *config = c->in->config, *sequences = tp_config_child(config, "sequence_batching"),
                     *item;
    for (size_t at = 0; (item = tp_config_next(sequences, "control_input", &at));)
        note_given(c, tp_config_string(item, "name"));
    for (size_t at = 0; (item = tp_config_next(sequences, "state", &at));)
        note_given(c, tp_config_string(item, "input_name"));
    for (size_t at = 0; (item = tp_config_next(config, "batch_input", &at));)
        note_given(c, tp_config_string(item, "target_name"));
}

/* An endpoint that auto-complete will list must be one that a config can state. */
static void check_endpoints(const config_fit *c, const char *side, const tp_endpoints *endpoints)
{
    bool completed = !tp_config_has(c->in->config, side);
    for (size_t i = 0; i < endpoints->count; i++) {
        const tp_onnx_port *port = &endpoints->items[i].port;
        bool is_empty = false;
        for (unsigned axis = 0; axis < port->rank; axis++)
            is_empty |= port->dims[axis].size == 0;
        if (port->container)
            complain(c,
                     "%s '%s' is of the kind '%s', and Triton serves only dense tensors; if it comes from a "
                     "ZipMap, 'tensorpress package' mends it",
                     side, port->name.data, port->container);
        else if (completed && (is_empty || !tp_config_type_of(port->element)))
            complain(c, "%s '%s' has a %s that no config can state; change the model", side, port->name.data,
                     is_empty ? "dimension of 0" : "type");
        else if (!completed && strcmp(side, "input") == 0 && !tp_map_find(&c->given, port->name, NULL))
            complain(c, "the config lacks the model's input '%s'; add it", port->name.data);
    }
}

static void complete(config_fit *c)
{
    if (tp_config_has(c->in->config, "input") && tp_config_has(c->in->config, "output"))
        return;
    const tp_endpoint *unbatched = tp_interface_find_unbatched(c->interface);
    if (unbatched && c->max_batch_size > 0) {
        complain(c, "'%s' has no dynamic first dimension; write max_batch_size: 0",
                 unbatched->port.name.data);
    } else if (!unbatched && c->max_batch_size == 0) {
        c->max_batch_size = COMPLETED_BATCH;
        c->was_raised = true;
    }
    tp_note(c->in->remarks, "%s relies on auto-complete for its inputs or outputs%s", c->version,
            c->was_raised ? ", which sets max_batch_size 4 and dynamic batching" : "");
}

static void check_warmup_input(const config_fit *c, const char *sample, tp_string name,
                               const tp_message *input)
{
    const tp_endpoint *endpoint = find(&c->interface->inputs, &c->interface->input_index, name);
    const tp_config_type *type = tp_config_data_type(input);
    tp_config_list dims = tp_config_ints(c->in->remarks, input, "dims");
    tp_string file = tp_config_string(input, "input_data_file");
    const char *folder = tp_path_join(c->in->arena, c->in->folder, "warmup"), *cause = NULL;
    uint64_t needed = type ? type->zero_bytes : 0, size;
    bool concrete = true;
    for (size_t i = 0; i < dims.count; i++)
        concrete &= dims.items[i] >= 0 && tp_multiply(needed, (uint64_t)dims.items[i], &needed);
    unsigned skipped = c->max_batch_size > 0;

    if (!type || (endpoint && type != tp_config_type_of(endpoint->port.element)))
        cause = "has the wrong data_type; write that of the input";
    else if (!concrete)
        cause = "has a dynamic dimension; write real sizes";
    else if (endpoint && dims.count + skipped == endpoint->port.rank &&
             !shape_fits(endpoint, skipped, dims, false))
        cause = "has sizes that the model does not take; write the input's dims";
    else if (!file.size && !tp_config_has(input, "zero_data") && !tp_config_has(input, "random_data"))
        cause = "has no data; add zero_data: true";
    else if (file.size && folder && (!tp_rules_find_file(c->in, folder, file.data, &size) || size < needed))
        cause = "has a data file that is missing or too short; put it in the folder warmup";
    if (cause)
        complain(c, "input '%s' of the warm-up '%s' %s", name.data, sample, cause);
}

static void check_warmup(config_fit *c, const tp_message *sample)
{
    const char *name = tp_config_string(sample, "name").data;
    int64_t size = tp_config_int(sample, "batch_size");
    if (size == 0)
        return;
    if (size > 1 && size > c->max_batch_size)
        complain(c, "the warm-up '%s' has a batch_size above max_batch_size; lower it", name);
    const tp_message *pair;
    c->given = (tp_map){0};
    for (size_t at = 0; (pair = tp_config_next(sample, "inputs", &at));) {
        note_given(c, tp_config_string(pair, "key"));
        check_warmup_input(c, name, tp_config_string(pair, "key"), tp_config_child(pair, "value"));
    }
    note_scheduled_inputs(c);
    for (size_t i = 0; i < c->interface->inputs.count; i++)
        if (!tp_map_find(&c->given, c->interface->inputs.items[i].port.name, NULL)) {
            complain(c, "the warm-up '%s' lacks the input '%s'; add it", name,
                     c->interface->inputs.items[i].port.name.data);
            return;
        }
}

void tp_rules_of_model(const tp_inspection *in, const tp_interface *interface, const char *version)
{
    config_fit c = {in, interface, version, tp_config_int(in->config, "max_batch_size"), false, {0}};
    const tp_message *entry;
    complete(&c);
    for (size_t at = 0; (entry = tp_config_next(in->config, "input", &at));)
        compare_input(&c, entry);
    for (size_t at = 0; (entry = tp_config_next(in->config, "output", &at));)
        compare_entry(&c, "output", entry,
                      find(&interface->outputs, &interface->output_index, tp_config_string(entry, "name")),
                      &interface->outputs);
    note_scheduled_inputs(&c);
    check_endpoints(&c, "input", &interface->inputs);
    check_endpoints(&c, "output", &interface->outputs);
    for (size_t at = 0; (entry = tp_config_next(in->config, "model_warmup", &at));)
        check_warmup(&c, entry);
}
