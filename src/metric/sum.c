#include "metric/sum.h"

#include <math.h>
#include <string.h>

enum {
    DIGIT_BITS = 24,        /* leaves room for 2^39 terms */
    LOWEST_EXPONENT = -1074 /* place 0 starts at the smallest double */
};

static void raise_top(tp_sum *sum, int top)
{
    if (top <= sum->top)
        return;
    for (int i = TP_SUM_DIGITS - 1, shift = top - sum->top; i >= 0; i--)
        sum->digits[i] = i >= shift ? sum->digits[i - shift] : 0;
    sum->top = top;
}

void tp_sum_add(tp_sum *sum, double term)
{
    if (!isfinite(term)) {
        sum->not_finite += term;
        return;
    }
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    int biased = (int)(bits >> 52 & 0x7ff), lowest_bit = biased ? biased - 1 : 0;
    uint64_t mantissa = (bits & ((1ULL << 52) - 1)) | (uint64_t)(biased != 0) << 52;
    raise_top(sum, (lowest_bit + 52) / DIGIT_BITS);
    for (int i = 0; i < TP_SUM_DIGITS; i++) {
        int shift = (sum->top - i) * DIGIT_BITS - lowest_bit;
        if (shift <= -DIGIT_BITS || shift > 52)
            continue;
        int64_t digit = (int64_t)((shift < 0 ? mantissa << -shift : mantissa >> shift) % (1U << DIGIT_BITS));
        sum->digits[i] += term < 0 ? -digit : digit;
    }
}

void tp_sum_merge(tp_sum *sum, const tp_sum *other)
{
    raise_top(sum, other->top);
    for (int shift = sum->top - other->top, i = shift; i < TP_SUM_DIGITS; i++)
        sum->digits[i] += other->digits[i - shift];
    sum->not_finite += other->not_finite;
}

double tp_sum_value(const tp_sum *sum)
{
    double value = 0;
    for (int i = 0; i < TP_SUM_DIGITS; i++)
        value += ldexp((double)sum->digits[i], (sum->top - i) * DIGIT_BITS + LOWEST_EXPONENT);
    return value + sum->not_finite;
}
