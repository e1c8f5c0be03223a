/* The command line of ONE's circle-tensordump. */
#include <inttypes.h>
#include <stdio.h>

#include "api/edge.h"
#include "base/checked.h"
#include "cli/print.h"

static void print_list(const tp_dumped_list *list)
{
    char text[TP_DUMP_VALUES * 24] = "";
    for (size_t i = 0; i < tp_min(list->count, TP_DUMP_VALUES); i++)
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), " %.9g", list->first[i]);
    if (list->count > TP_DUMP_VALUES)
        cli_print("  %s:%s and %" PRIu64 " more", list->name, text, list->count - TP_DUMP_VALUES);
    else if (list->count)
        cli_print("  %s:%s", list->name, text);
}

static int print(cli_line *line, tp_error *err)
{
    const tp_dump_call *c = (tp_dump_call *)line->call;
    (void)err;
    for (const tp_dumped_tensor *dumped = c->tensors.items; dumped != TP_END(&c->tensors); dumped++) {
        const tp_circle_tensor *tensor = dumped->tensor;
        if (c->subgraph_count > 1 && tensor->index == 0)
            cli_print("subgraph %zu", dumped->subgraph);
        cli_print("%s: %s %s", tensor->name, tp_circle_type_name(tensor->type),
                  tp_shape_text(&tensor->shape).text);
        for (size_t i = 0; i < TP_COUNT_OF(dumped->lists); i++)
            print_list(&dumped->lists[i]);
        if (tensor->quantization.scale.count > 1)
            cli_print("  quantized_dimension: %d", tensor->quantization.axis);
    }
    return 0;
}

const cli_command cli_command_dump = {
    .name = "dump",
    .job = &tp_job_dump,
    .summary = "show the tensors of a circle or TFLite model with their quantization",
    .usage = "MODEL [--tensors_to_hdf5 OUT.h5 | --tensors]",
    .operands = "MODEL",
    .examples = "tensorpress dump m.q.circle --tensors_to_hdf5 m.q.h5\n"
                "tensorpress dump m.int8.tflite --tensors",
    .print = print,
};
