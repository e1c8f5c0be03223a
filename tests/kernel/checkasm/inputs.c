/* Inputs that are the same on every run. */
#include <float.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checkasm.h"
#include "kernel/half.h"

static uint64_t generator = 1;

int restart_inputs(void **state)
{
    (void)state;
    generator = 1;
    return 0;
}

static uint32_t random_bits(void)
{
    generator = generator * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(generator >> 32);
}

static float gaussian(void)
{
    double radius = sqrt(-2 * log((random_bits() + 0.5) * 0x1p-32));
    return (float)(radius * cos(2 * M_PI * random_bits() * 0x1p-32));
}

void fill_bytes(void *dst, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)dst)[i] = (uint8_t)random_bits();
}

static float draw(pattern kind, size_t i)
{
    static const float specials[] = {NAN,   INFINITY, FLT_MAX, FLT_MIN, FLT_TRUE_MIN, 0,
                                     65504, 65520,    448,     464,     1e-37F};
    float sign = random_bits() & 1 ? -1 : 1;
    switch (kind) {
    case PATTERN_OUTLIERS:
        return gaussian() * (random_bits() % 100 ? 0.02F : 1);
    case PATTERN_POSITIVE:
        return 5 + gaussian();
    case PATTERN_TIES:
        return sign * (float)(random_bits() % 17) / 2;
    case PATTERN_ZEROS:
        return sign * 0;
    case PATTERN_SPARSE:
        return random_bits() % 40 ? 0 : gaussian();
    case PATTERN_CONSTANT:
        return i / 256 % 2 ? -0.3F : 0.3F;
    case PATTERN_EVERY_SIZE:
        return ldexpf(gaussian(), (int)(i / 256 * 7 % 277) - 150);
    case PATTERN_SPECIALS:
        return random_bits() % 50 ? gaussian()
                                  : sign * specials[random_bits() % (sizeof specials / sizeof *specials)];
    case PATTERN_RANDOM_BITS:
        return tp_f32_from_bits(random_bits());
    default:
        return gaussian();
    }
}

void fill_values(float *dst, size_t count, pattern kind)
{
    for (size_t i = 0; i < count; i++)
        dst[i] = draw(kind, i);
}

void fill_importance(float *dst, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dst[i] = expf(2 * gaussian());
}

size_t encoded_size(tp_type type, size_t count)
{
    return count / tp_type_block_length(type) * tp_type_block_bytes(type);
}

static size_t whole_pages(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

void *fenced_alloc(size_t size)
{
    size_t usable = whole_pages(size), fence = whole_pages(1);
    uint8_t *start = mmap(NULL, usable + fence, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(start != MAP_FAILED);
    assert_int_equal(mprotect(start + usable, fence, PROT_NONE), 0);
    return start + usable - size;
}

void fenced_free(void *memory, size_t size)
{
    munmap((uint8_t *)memory + size - whole_pages(size), whole_pages(size) + whole_pages(1));
}
