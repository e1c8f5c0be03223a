/* The CBLAS is loaded on first use: linked, it would start its threads in every command. */
#include "run/interpreter/kernel.h"

#include <dlfcn.h>
#include <pthread.h>

enum {
    ROW_MAJOR = 101,
    AS_STORED = 111,
    TRANSPOSED = 112,
};

static void (*sgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                     const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                     int c_stride);

static void load_blas(void)
{
    static const char *const libraries[] = {
        "libopenblas.so.0",
        "libopenblas.0.dylib",
        "/System/Library/Frameworks/Accelerate.framework/Accelerate",
        "libblis.so.4",
        "libcblas.so.3",
        "libblas.so.3",
    };
    for (size_t i = 0; TP_WITH_BLAS && !sgemm && i < TP_COUNT_OF(libraries); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_LOCAL);
        if (!library)
            continue;
        /* Samples run in parallel already, and a split product would round differently. */
        void (*set_threads)(int);
        *(void **)&set_threads = dlsym(library, "openblas_set_num_threads");
        if (set_threads)
            set_threads(1);
        *(void **)&sgemm = dlsym(library, "cblas_sgemm");
    }
}

bool tp_net_has_blas(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_blas);
    return sgemm != NULL;
}

static float element(tp_net_matrix matrix, size_t row, size_t column)
{
    return matrix.data[matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column];
}

void tp_net_gemm(size_t m, size_t n, size_t k, tp_net_matrix a, tp_net_matrix b, float *c, size_t c_stride)
{
    if (m && n && k && tp_net_has_blas()) {
        sgemm(ROW_MAJOR, a.transposed ? TRANSPOSED : AS_STORED, b.transposed ? TRANSPOSED : AS_STORED, (int)m,
              (int)n, (int)k, 1, a.data, (int)a.stride, b.data, (int)b.stride, 1, c, (int)c_stride);
        return;
    }
    for (size_t row = 0; row < m; row++)
        for (size_t column = 0; column < n; column++) {
            float sum = 0;
            for (size_t i = 0; i < k; i++)
                sum += element(a, row, i) * element(b, i, column);
            c[row * c_stride + column] += sum;
        }
}
