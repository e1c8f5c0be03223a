/* The blocks changed twice under the same type numbers, so the version says what a number means. */
#include "base/checked.h"
#include "format/ggml/ggml.h"

/* By number: up to version 1, in ggjt 2, and in ggjt 3. */
static const tp_type types[][3] = {
    [0] = {TP_TYPE_F32, TP_TYPE_F32, TP_TYPE_F32},
    [1] = {TP_TYPE_F16, TP_TYPE_F16, TP_TYPE_F16},
    [2] = {TP_TYPE_Q4_0_V1, TP_TYPE_Q4_0_V2, TP_TYPE_Q4_0},
    [3] = {TP_TYPE_Q4_1_V1, TP_TYPE_Q4_1_V2, TP_TYPE_Q4_1},
    [6] = {TP_TYPE_Q5_0_V1, TP_TYPE_Q5_0, TP_TYPE_Q5_0},
    [7] = {TP_TYPE_Q5_1_V1, TP_TYPE_Q5_1, TP_TYPE_Q5_1},
    [8] = {TP_TYPE_Q8_0_V1, TP_TYPE_Q8_0_V1, TP_TYPE_Q8_0},
    [10] = {[2] = TP_TYPE_Q2_K},
    [11] = {[2] = TP_TYPE_Q3_K},
    [12] = {[2] = TP_TYPE_Q4_K},
    [13] = {[2] = TP_TYPE_Q5_K},
    [14] = {[2] = TP_TYPE_Q6_K},
};

tp_type tp_ggml_type_of(const tp_ggml_header *header, uint32_t number)
{
    return number < TP_COUNT_OF(types) ? types[number][tp_max(header->version, 1) - 1] : TP_TYPE_NONE;
}
