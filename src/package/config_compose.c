#include "package/config_compose.h"

#include "codec/pbtxt.h"
#include "codec/pbtxt_token.h"
#include "package/config.h"

enum {
    DEFAULT_BATCH = 64
};

typedef struct config_plan {
    const tp_interface *interface;
    unsigned max_batch_size;
    bool joins_requests;
    bool lists_outputs;
} config_plan;

static int choose_batch(config_plan *p, const tp_package_options *options, tp_remarks *remarks, tp_error *err)
{
    tp_label obstacle = tp_interface_batch_obstacle(p->interface);
    bool is_safe = !*obstacle.text, mixes = *tp_interface_mixing(p->interface).text;
    unsigned size = options->has_max_batch_size ? options->max_batch_size : is_safe ? DEFAULT_BATCH : 0;
    if (size && (tp_interface_find_unbatched(p->interface) || p->interface->inputs.count == 0))
        return tp_fail_input(
            err,
            "--max-batch-size %u cannot work: %s; leave it out, or export the model with a dynamic batch",
            size, obstacle.text);
    p->max_batch_size = size;
    p->joins_requests = size > 1 && !mixes;
    if (options->has_max_batch_size && size && !is_safe)
        tp_note(remarks, "max_batch_size %u as asked, %s %s", size,
                mixes ? "but no dynamic batching:" : "although", obstacle.text);
    else if (options->has_max_batch_size)
        tp_note(remarks, "max_batch_size %u as asked%s", size,
                p->joins_requests ? ", with dynamic batching" : "");
    else if (is_safe)
        tp_note(
            remarks,
            "max_batch_size %u with dynamic batching: all inputs and outputs start with the batch, and %s",
            size,
            p->interface->rows_stayed_apart ? "rows in a batch got the answers that they got alone"
                                            : "no operator was found to mix its rows");
    return 0;
}

/* Triton fills an empty list of outputs from ONNX Runtime. But if everything then starts with -1, it also
 * turns max_batch_size 0 into 4, and joins requests at any size above 1. */
static void choose_outputs(config_plan *p, const tp_package_options *options, tp_remarks *remarks)
{
    const char *name = NULL;
    uint32_t doubtful = 0;
    bool has_labels = false;
    for (size_t i = 0; i < p->interface->outputs.count; i++) {
        const tp_endpoint *output = &p->interface->outputs.items[i];
        name = !name && output->doubtful ? output->port.name.data : name;
        doubtful |= output->doubtful;
        has_labels |= output->label_file != NULL;
    }
    bool would_join =
        !tp_interface_find_unbatched(p->interface) && !p->joins_requests && p->max_batch_size != 1;
    p->lists_outputs = !name || has_labels || (would_join && (doubtful == 1 || options->has_max_batch_size));
    if (!p->lists_outputs && would_join)
        p->max_batch_size = 1;
    if (!options->has_max_batch_size && !p->joins_requests)
        tp_note(remarks, "max_batch_size %s: %s",
                p->max_batch_size ? "1, so one row a request, since Triton would raise a 0 and join requests"
                                  : "0 and full shapes",
                tp_interface_batch_obstacle(p->interface).text);
    if (name && p->lists_outputs)
        tp_note(remarks,
                "the shape of '%s' is as the file declares it; if Triton reports another, give that "
                "with --shape",
                name);
    else if (name)
        tp_note(remarks,
                "outputs are left for Triton to fill in, so do not pass it --disable-auto-complete-config: "
                "only ONNX Runtime can tell the shape of '%s'; to list them, give --shape %s=DIMS",
                name, name);
}

/* Triton batches a model of this kind when it completes a config itself, and its clients then get a vector
 * as a column. They still do. */
static bool shows_vectors_as_columns(const tp_interface *interface)
{
    return interface->inputs.count == 1 && interface->inputs.items[0].port.rank >= 2 &&
           interface->inputs.items[0].port.element == tp_onnx_element_code(TP_TYPE_F32) &&
           !tp_interface_find_unbatched(interface);
}

/* `dims` cannot be empty. */
static void add_shape(tp_buffer *text, const config_plan *p, const int64_t *dims, unsigned rank)
{
    unsigned skipped = p->max_batch_size > 0;
    tp_buffer_add_text(text, "dims: ");
    if (rank > skipped)
        tp_add_dims(text, dims + skipped, rank - skipped);
    else
        tp_buffer_add_text(text, "[ 1 ]");
}

static void add_endpoint(tp_buffer *text, const config_plan *p, const tp_endpoint *endpoint)
{
    const tp_onnx_port *port = &endpoint->port;
    int64_t dims[TP_MAX_RANK];
    tp_buffer_add_text(text, "  {\n    name: ");
    tp_pbtxt_add_quoted(text, port->name);
    tp_buffer_printf(text, "\n    data_type: %s\n    ", tp_config_type_of(port->element)->name);
    if (port->rank == 1 && !p->max_batch_size && shows_vectors_as_columns(p->interface))
        tp_buffer_add_text(text, "dims: [ -1, 1 ]\n    reshape { shape: [ -1 ] }");
    else
        add_shape(text, p, tp_port_dims(port, dims), port->rank);
    if (port->rank == 1 && p->max_batch_size)
        tp_buffer_add_text(text, "\n    reshape { shape: [ ] }");
    if (endpoint->label_file)
        tp_buffer_printf(text, "\n    label_filename: \"%s\"", endpoint->label_file);
    tp_buffer_add_text(text, "\n  }");
}

static void add_endpoints(tp_buffer *text, const config_plan *p, const char *field,
                          const tp_endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        if (i == 0)
            tp_buffer_printf(text, "%s [\n", field);
        add_endpoint(text, p, &endpoints->items[i]);
        tp_buffer_add_text(text, i + 1 < endpoints->count ? ",\n" : "\n]\n");
    }
}

static void add_warmup(tp_buffer *text, const config_plan *p, tp_remarks *remarks)
{
    bool guessed = false;
    tp_buffer_add_text(text, "model_warmup {\n  name: \"zeros\"\n  batch_size: 1\n");
    for (size_t i = 0; i < p->interface->inputs.count; i++) {
        const tp_onnx_port *port = &p->interface->inputs.items[i].port;
        const tp_config_type *type = tp_config_type_of(port->element);
        int64_t dims[TP_MAX_RANK];
        for (unsigned axis = 1; axis < port->rank; axis++)
            guessed |= port->dims[axis].size < 0;
        tp_config_choose_sample(tp_port_dims(port, dims), port->rank, type->type);
        tp_buffer_add_text(text, "  inputs {\n    key: ");
        tp_pbtxt_add_quoted(text, port->name);
        tp_buffer_printf(text, "\n    value { data_type: %s ", type->name);
        add_shape(text, p, dims, port->rank);
        tp_buffer_add_text(text, " zero_data: true }\n  }\n");
    }
    tp_buffer_add_text(text, "}\n");
    tp_note(remarks, "warms up on zeros%s; Triton loads the model only if it runs on them",
            guessed ? ", with sample sizes for the dynamic dimensions" : "");
}

static bool has_bfloat16(const tp_endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++)
        if (endpoints->items[i].port.element == tp_onnx_element_code(TP_TYPE_BF16))
            return true;
    return false;
}

int tp_config_compose(tp_arena *arena, const char *name, const tp_interface *interface,
                      const tp_package_options *options, tp_remarks *remarks, tp_string *result,
                      tp_error *err)
{
    static const char *const kinds[] = {"KIND_CPU", "KIND_GPU", "KIND_AUTO"};
    config_plan p = {.interface = interface};
    TP_TRY(choose_batch(&p, options, remarks, err));
    choose_outputs(&p, options, remarks);
    if (has_bfloat16(&interface->inputs) || has_bfloat16(&interface->outputs))
        tp_note(remarks, "TYPE_BF16 needs an ONNX Runtime backend of March 2026 or later");

    tp_buffer text = {0};
    tp_buffer_add_text(&text, "name: ");
    tp_pbtxt_add_quoted(&text, tp_string_of(name));
    tp_buffer_printf(&text, "\nbackend: \"onnxruntime\"\nmax_batch_size: %u\n", p.max_batch_size);
    add_endpoints(&text, &p, "input", &interface->inputs);
    if (p.lists_outputs)
        add_endpoints(&text, &p, "output", &interface->outputs);
    if (p.joins_requests)
        tp_buffer_add_text(&text, "dynamic_batching { }\n");
    tp_buffer_printf(&text, "instance_group [ { count: %u kind: %s } ]\n",
                     options->instances ? options->instances : 1, kinds[options->kind]);
    if (options->warmup)
        add_warmup(&text, &p, remarks);
    return tp_keep_text(arena, &text, result, err);
}
