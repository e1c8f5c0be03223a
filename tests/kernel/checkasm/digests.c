/* A checksum of what each encoder and decoder gives, to compare one processor family with another. */
#include <math.h>
#include <stdio.h>

#include "base/crc.h"
#include "checkasm.h"

enum {
    COUNT = 12288
};
static float values[COUNT], importance[COUNT], decoded[COUNT];
static uint8_t bytes[8 * COUNT];

static void print_encoded(const tp_kernels *kernels, tp_type type, pattern kind, const float *weights)
{
    /* A block never stores NaN: such a weight is refused. What its encoder makes of one is the processor's
     * affair. */
    static float inputs[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        inputs[i] = tp_type_is_quantized(type) && isnan(values[i]) ? 1 : values[i];
    kernels->encode[type](inputs, weights, bytes, COUNT);
    printf("encode %s, pattern %d%s: %08x\n", tp_type_name(type), kind, weights ? ", weighted" : "",
           tp_crc32(0, bytes, encoded_size(type, COUNT)));
}

static void print_decoded(const tp_kernels *kernels, tp_type type)
{
    fill_bytes(bytes, encoded_size(type, COUNT));
    kernels->decode[type](bytes, decoded, COUNT);
    /* Which NaN comes out of a block's arithmetic is up to the processor. */
    for (size_t i = 0; tp_type_is_quantized(type) && i < COUNT; i++)
        decoded[i] = isnan(decoded[i]) ? NAN : decoded[i];
    printf("decode %s: %08x\n", tp_type_name(type), tp_crc32(0, decoded, sizeof decoded));
}

void print_digests(void)
{
    const tp_kernels *best = &levels[level_count - 1];
    fill_importance(importance, COUNT);
    for (pattern kind = PATTERN_GAUSSIAN; kind < PATTERN_COUNT; kind++) {
        fill_values(values, COUNT, kind);
        for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++) {
            if (!best->encode[type])
                continue;
            print_encoded(best, type, kind, NULL);
            print_encoded(best, type, kind, importance);
        }
    }
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++)
        if (best->decode[type])
            print_decoded(best, type);
    print_matrix_digest();
    print_rounder_digests();
}
