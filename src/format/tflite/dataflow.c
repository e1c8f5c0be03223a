#include "format/tflite/dataflow.h"

static void note_reads(tp_circle_link *links, const tp_circle_operator *reader,
                       const tp_circle_tensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        if (!tensors->items[i])
            continue;
        tp_circle_link *link = &links[tensors->items[i]->index];
        link->readers += !reader || link->last_reader != reader;
        link->reads++;
        link->last_reader = reader;
    }
}

tp_circle_link *tp_circle_links(tp_arena *arena, const tp_circle_graph *graph)
{
    tp_circle_link *links = TP_NEW_ARRAY(arena, tp_circle_link, graph->tensors.count);
    if (!links)
        return NULL;
    for (size_t i = 0; i < graph->operators.count; i++) {
        const tp_circle_operator *op = graph->operators.items[i];
        note_reads(links, op, &op->inputs);
        note_reads(links, op, &op->intermediates);
        for (size_t k = 0; k < op->outputs.count; k++)
            if (op->outputs.items[k])
                links[op->outputs.items[k]->index].producer = op;
    }
    note_reads(links, NULL, &graph->outputs);
    return links;
}
