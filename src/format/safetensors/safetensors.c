#include "format/safetensors/safetensors.h"

#include "base/checked.h"

int tp_safetensors_type_order(tp_type type)
{
    static const tp_type order[] = {
        TP_TYPE_U64,     TP_TYPE_I64,         TP_TYPE_F64,         TP_TYPE_C64,     TP_TYPE_F32,
        TP_TYPE_U32,     TP_TYPE_I32,         TP_TYPE_BF16,        TP_TYPE_F16,     TP_TYPE_U16,
        TP_TYPE_I16,     TP_TYPE_F8_E5M2FNUZ, TP_TYPE_F8_E4M3FNUZ, TP_TYPE_F8_E8M0, TP_TYPE_F8_E4M3,
        TP_TYPE_F8_E5M2, TP_TYPE_I8,          TP_TYPE_U8,          TP_TYPE_F6_E3M2, TP_TYPE_F6_E2M3,
        TP_TYPE_F4,      TP_TYPE_BOOL};
    for (size_t i = 0; i < TP_COUNT_OF(order); i++)
        if (order[i] == type)
            return (int)i;
    return -1;
}

/* There is no magic number, and the length may begin like any other format. */
static int probe(const tp_probe *probe)
{
    size_t at = 8;
    while (at + 1 < TP_PROBE_BYTES && probe->head[at] && strchr(" \t\r\n", probe->head[at]))
        at++;
    if (probe->head[at] != '{')
        return 0;
    bool fits = tp_range_fits(8, tp_load_le(probe->head, 8), probe->source->size);
    return fits ? TP_PROBE_CERTAIN - 1 : TP_PROBE_POSSIBLE;
}

const tp_format tp_format_safetensors = {
    .name = "safetensors",
    .extensions = "safetensors",
    .folder_file = "model.safetensors",
    .allows_parts = true,
    .probe = probe,
    .read = tp_safetensors_read,
    .write = tp_safetensors_write,
};
