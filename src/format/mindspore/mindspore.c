#include "format/mindspore/mindspore.h"

#include "base/buffer.h"
#include "base/checked.h"

static const struct {
    const char *name;
    tp_type type;
    bool loads; /* MindSpore saves complex tensors, but fails on reading them back */
} types[] = {
    {"Float32", TP_TYPE_F32, true},    {"Float16", TP_TYPE_F16, true},      {"BFloat16", TP_TYPE_BF16, true},
    {"Float64", TP_TYPE_F64, true},    {"Bool", TP_TYPE_BOOL, true},        {"Int4", TP_TYPE_I4, true},
    {"Int8", TP_TYPE_I8, true},        {"UInt8", TP_TYPE_U8, true},         {"Int16", TP_TYPE_I16, true},
    {"UInt16", TP_TYPE_U16, true},     {"Int32", TP_TYPE_I32, true},        {"UInt32", TP_TYPE_U32, true},
    {"Int64", TP_TYPE_I64, true},      {"UInt64", TP_TYPE_U64, true},       {"str", TP_TYPE_STRING, false},
    {"Complex64", TP_TYPE_C64, false}, {"Complex128", TP_TYPE_C128, false},
};

tp_type tp_mindspore_type(const char *name)
{
    for (size_t i = 0; i < TP_COUNT_OF(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return types[i].type;
    return TP_TYPE_NONE;
}

const char *tp_mindspore_type_name(tp_type type)
{
    for (size_t i = 0; i < TP_COUNT_OF(types); i++)
        if (types[i].type == type && types[i].loads)
            return types[i].name;
    return NULL;
}

/* One magic number for each of AES-GCM, AES-CBC and SM4-CBC. */
bool tp_mindspore_is_encrypted(const void *head)
{
    uint64_t magic = tp_load_le(head, 4);
    return magic >= 0x7F3A5ED8 && magic <= 0x7F3A5EDA;
}

static uint64_t take_varint(const uint8_t **at)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = *(*at)++;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* Other protobuf files open with a named message too. Here the name is followed by a tensor that fills the
 * rest of that message, and starts with a dimension or its type. */
static int probe(const tp_probe *probe)
{
    if (tp_mindspore_is_encrypted(probe->head))
        return TP_PROBE_LIKELY;
    const uint8_t *at = probe->head;
    if (*at++ != 0x0A)
        return 0;
    uint64_t value_size = take_varint(&at);
    const uint8_t *value = at;
    if (*at++ != 0x0A)
        return 0;
    uint64_t name_size = take_varint(&at);
    if (name_size > TP_PROBE_BYTES - 64)
        return TP_PROBE_POSSIBLE;
    at += name_size;
    if (*at != 0x12 && *at != 0x1A)
        return TP_PROBE_POSSIBLE;
    at++;
    uint64_t tensor_size = take_varint(&at);
    bool fills = (uint64_t)(at - value) + tensor_size == value_size;
    return fills && (*at == 0x08 || *at == 0x0A || *at == 0x12) ? TP_PROBE_LIKELY : TP_PROBE_POSSIBLE;
}

const tp_format tp_format_mindspore = {
    .name = "mindspore",
    .extensions = "ckpt",
    .probe = probe,
    .read = tp_mindspore_read,
    .write = tp_mindspore_write,
};
