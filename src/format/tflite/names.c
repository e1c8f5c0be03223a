/* Codes of operators and types. */
#include "format/tflite/schema.h"

#include <stdio.h>

#include "base/checked.h"

tp_label tp_circle_operator_name(const tp_circle_operator *op)
{
#define NAME_OF(name) #name,
    static const char *const names[] = {TP_CIRCLE_OPERATORS(NAME_OF)};
#undef NAME_OF
    tp_label label;
    if (op->custom_name)
        (void)snprintf(label.text, sizeof label.text, "%s", op->custom_name);
    else if (op->code > TP_OP_BEFORE_FIRST && op->code < TP_OP_AFTER_LAST && op->code != TP_OP_UNUSED)
        (void)snprintf(label.text, sizeof label.text, "%s", names[op->code - TP_OP_BEFORE_FIRST - 1]);
    else
        (void)snprintf(label.text, sizeof label.text, "OPERATOR_%d", op->code);
    return label;
}

enum {
    LACKING = 127
};

static const struct {
    tp_type type;
    int tflite, circle;
} types[] = {
    {TP_TYPE_F32, 0, 0},
    {TP_TYPE_F16, 1, 1},
    {TP_TYPE_I32, 2, 2},
    {TP_TYPE_U8, 3, 3},
    {TP_TYPE_I64, 4, 4},
    {TP_TYPE_STRING, 5, 5},
    {TP_TYPE_BOOL, 6, 6},
    {TP_TYPE_I16, 7, 7},
    {TP_TYPE_C64, 8, 8},
    {TP_TYPE_I8, 9, 9},
    {TP_TYPE_F64, 10, 10},
    {TP_TYPE_C128, 11, 11},
    {TP_TYPE_U64, 12, 12},
    {TP_TYPE_U32, 15, 15},
    {TP_TYPE_U16, 16, 16},
    {TP_TYPE_I4, 17, 17},
    {TP_TYPE_BF16, 18, LACKING},
    {TP_TYPE_U4, 20, -1},
    {TP_TYPE_F8_E4M3, 21, LACKING},
    {TP_TYPE_F8_E5M2, 22, LACKING},
    {TP_TYPE_Q4_0, LACKING, -2},
    {TP_TYPE_Q4_1, LACKING, -3},
    {TP_TYPE_Q8_0, LACKING, -4},
};

tp_type tp_circle_type_from_code(int code, bool is_circle)
{
    for (size_t i = 0; code != LACKING && i < TP_COUNT_OF(types); i++)
        if ((is_circle ? types[i].circle : types[i].tflite) == code)
            return types[i].type;
    return TP_TYPE_NONE;
}

bool tp_circle_type_code(tp_type type, bool is_circle, int *code)
{
    for (size_t i = 0; i < TP_COUNT_OF(types); i++)
        if (types[i].type == type) {
            *code = is_circle ? types[i].circle : types[i].tflite;
            return *code != LACKING;
        }
    return false;
}

int tp_circle_shared_type_code(tp_type type)
{
    int code = 0;
    tp_circle_type_code(type, false, &code);
    return code;
}

const char *tp_circle_type_name(tp_type type)
{
    static const char *const names[TP_TYPE_COUNT] = {
        [TP_TYPE_F32] = "float32", [TP_TYPE_I4] = "int4",   [TP_TYPE_I8] = "int8",
        [TP_TYPE_U8] = "uint8",    [TP_TYPE_I16] = "int16", [TP_TYPE_I32] = "int32",
        [TP_TYPE_I64] = "int64",   [TP_TYPE_BOOL] = "bool", [TP_TYPE_F64] = "float64",
        [TP_TYPE_F16] = "float16",
    };
    return type < TP_TYPE_COUNT && names[type] ? names[type] : tp_type_name(type);
}
