#include "tensorpress/edge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "cli/command.h"
#include "cli/print.h"
#include "format/tflite/open.h"
#include "quantize/tflite/config.h"

enum {
    VALUES_SHOWN = 8
};

/* `values` has the first VALUES_SHOWN of `count`. */
static void print_values(const char *label, const float *values, uint64_t count)
{
    char text[VALUES_SHOWN * 24] = "";
    for (size_t i = 0; i < tp_min(count, VALUES_SHOWN); i++)
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), " %.9g", values[i]);
    if (count > VALUES_SHOWN)
        cli_print("  %s:%s and %" PRIu64 " more", label, text, count - VALUES_SHOWN);
    else if (count)
        cli_print("  %s:%s", label, text);
}

static int print_tensor(const tp_circle_tensor *tensor, tp_error *err)
{
    const tp_circle_quantization *q = &tensor->quantization;
    float values[VALUES_SHOWN];
    tp_error ignored;
    cli_print("%s: %s %s", tensor->name, tp_circle_type_name(tensor->type),
              tp_shape_text(&tensor->shape).text);
    if (tensor->data && tp_tensor_check_decodable(tensor->data, &ignored) == 0) {
        TP_TRY(tp_tensor_get_floats(tensor->data, 0, tp_min(tensor->data->count, VALUES_SHOWN), values, err));
        print_values("weights", values, tensor->data->count);
    }
    print_values("min", q->min.items, q->min.count);
    print_values("max", q->max.items, q->max.count);
    print_values("scale", q->scale.items, q->scale.count);
    for (size_t i = 0; i < tp_min(q->zero_point_count, VALUES_SHOWN); i++)
        values[i] = (float)q->zero_points[i];
    print_values("zero_point", values, q->zero_point_count);
    if (q->scale.count > 1)
        cli_print("  quantized_dimension: %d", q->axis);
    return 0;
}

static int list_tensors(cli_call *call, tp_error *err)
{
    const tp_circle *circle;
    tp_writer unused;
    TP_TRY(tp_edge_open(call->arena, call->operands.items[0], &call->context, &circle, &unused, err));
    for (size_t g = 0; g < circle->graph_count; g++) {
        if (circle->graph_count > 1)
            cli_print("subgraph %zu", g);
        for (size_t i = 0; i < circle->graphs[g].tensors.count; i++)
            TP_TRY(print_tensor(circle->graphs[g].tensors.items[i], err));
    }
    return 0;
}

static int run(cli_call *call, tp_error *err)
{
    const char *out = cli_value(call, "tensors_to_hdf5");
    TP_TRY(cli_expect_operands(call, 1, 1, "MODEL", err));
    if (out && cli_flag(call, "tensors"))
        return cli_fail_usage(err, "give either --tensors or --tensors_to_hdf5");
    return out ? tp_edge_dump(call->operands.items[0], out, &call->context, err) : list_tensors(call, err);
}

static const cli_option options[] = {
    {"tensors_to_hdf5", 0, "OUT", "write every tensor's values and parameters to an HDF5 file, for `verify`"},
    {"tensors", 0, NULL, "list them as text, with the first values of each (default)"},
    {0},
};

const cli_command cli_command_dump = {
    .name = "dump",
    .summary = "show the tensors of a circle or TFLite model with their quantization",
    .usage = "MODEL [--tensors_to_hdf5 OUT.h5 | --tensors]",
    .examples = "tensorpress dump m.q.circle --tensors_to_hdf5 m.q.h5\n"
                "tensorpress dump m.int8.tflite --tensors",
    .options = options,
    .writes = true,
    .run = run,
};
