/* The speed of each kernel on one core, with its data in the cache. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "checkasm.h"

enum {
    SIDE = 128,
    COUNT = SIDE * SIDE,
    RUNS = 40
};

static _Alignas(64) float values[COUNT], decoded[COUNT], importance[COUNT];
static _Alignas(64) uint8_t bytes[16 * COUNT], transposed[16 * COUNT];

/* `which` is a type, or the index of a transpose. */
typedef void (*timed_call)(const tp_kernels *kernels, unsigned which, const float *weights);

static void call_encode(const tp_kernels *kernels, unsigned which, const float *weights)
{
    kernels->encode[which](values, weights, bytes, COUNT);
}

static void call_decode(const tp_kernels *kernels, unsigned which, const float *weights)
{
    (void)weights;
    kernels->decode[which](bytes, decoded, COUNT);
}

static void call_transpose(const tp_kernels *kernels, unsigned which, const float *weights)
{
    (void)weights;
    kernels->transpose[which](bytes, SIDE, transposed, SIDE, SIDE, SIDE);
}

static void call_reduction(const tp_kernels *kernels, unsigned which, const float *weights)
{
    if (which == 0)
        kernels->squared_error(values, importance, weights, COUNT, &(tp_error_sums){0, 0});
    else
        kernels->max_magnitude(values, COUNT);
}

/* Each value takes SIDE multiply-adds. */
static void call_product(const tp_kernels *kernels, unsigned which, const float *weights)
{
    (void)weights;
    kernels->multiply(&(tp_product){
        SIDE, SIDE, SIDE, {values, SIDE, which}, {importance, SIDE, false}, .c = decoded, .c_stride = SIDE});
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The best of many short runs, which other work on the machine cannot improve. */
static void report(const char *filter, const char *verb, const char *object, timed_call call, unsigned which,
                   const float *weights)
{
    char name[64];
    snprintf(name, sizeof name, "%s %s%s", verb, object, weights ? " weighted" : "");
    if (!strcasestr(name, filter))
        return;
    printf("%-28s", name);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        double least = 1;
        double until = now() + 0.01; /* long enough for the wide units to wake */
        for (int run = 0; run < RUNS || now() < until; run++) {
            double start = now();
            call(&levels[level], which, weights);
            double seconds = now() - start;
            least = seconds < least ? seconds : least;
        }
        printf("%10.0f", COUNT / least / 1e6);
    }
    printf("\n");
}

static void report_type(const char *filter, tp_type type)
{
    const tp_kernels *c = &levels[TP_CPU_C];
    memset(bytes, 0, sizeof bytes);
    if (c->encode[type]) {
        c->encode[type](values, importance, transposed, COUNT);
        c->encode[type](values, NULL, bytes, COUNT);
        bool weighs = memcmp(bytes, transposed, encoded_size(type, COUNT)) != 0;
        report(filter, "encode", tp_type_name(type), call_encode, type, NULL);
        if (weighs)
            report(filter, "encode", tp_type_name(type), call_encode, type, importance);
    }
    if (c->decode[type])
        report(filter, "decode", tp_type_name(type), call_decode, type, NULL);
}

void run_benchmarks(const char *filter)
{
    static const char *const sizes[] = {"1 byte", "2 bytes", "4 bytes", "8 bytes", "16 bytes"};
    fill_values(values, COUNT, PATTERN_GAUSSIAN);
    fill_importance(importance, COUNT);
    printf("%-28s", "million values a second");
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++)
        printf("%10s", tp_cpu_level_name(level));
    printf("\n");
    for (tp_type type = TP_TYPE_F64; type < TP_TYPE_COUNT; type++)
        report_type(filter, type);
    for (unsigned i = 0; i < 5; i++)
        report(filter, "transpose", sizes[i], call_transpose, i, NULL);
    report(filter, "squared", "error", call_reduction, 0, NULL);
    report(filter, "squared", "error", call_reduction, 0, importance);
    report(filter, "max", "magnitude", call_reduction, 1, NULL);
    report(filter, "product", "of depth 128", call_product, 0, NULL);
    report(filter, "product", "of a transpose", call_product, 1, NULL);
}
