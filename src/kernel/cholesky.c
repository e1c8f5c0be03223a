/* A panel of rows at a time: take the rows above out of it, factor its block on the diagonal, solve for the
 * rest. */
#include "kernel/cholesky.h"

#include "base/checked.h"
#include "base/parallel.h"

enum {
    TASK_COLUMNS = 512
};

typedef struct panel {
    const tp_kernels *kernels;
    tp_square matrix;
    size_t top, rows;
} panel;

static float *element(const panel *p, size_t row, size_t column)
{
    return p->matrix.data + row * p->matrix.stride + column;
}

static int update_columns(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    (void)worker, (void)err;
    const panel *p = job;
    size_t left = p->top + index * TASK_COLUMNS, stride = p->matrix.stride;
    p->kernels->multiply(&(tp_product){.rows = p->rows,
                                       .columns = tp_min(TASK_COLUMNS, p->matrix.size - left),
                                       .depth = p->top,
                                       .a = {element(p, 0, p->top), stride, true},
                                       .b = {element(p, 0, left), stride, false},
                                       .c = element(p, p->top, left),
                                       .c_stride = stride,
                                       .subtract = true});
    return 0;
}

static int solve_columns(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    (void)worker, (void)err;
    const panel *p = job;
    size_t left = p->top + p->rows + index * TASK_COLUMNS;
    p->kernels->solve_block(element(p, p->top, p->top), p->matrix.stride, p->rows, element(p, p->top, left),
                            tp_min(TASK_COLUMNS, p->matrix.size - left));
    return 0;
}

int tp_cholesky(const tp_kernels *kernels, const tp_context *context, tp_square matrix,
                bool *positive_definite, tp_error *err)
{
    *positive_definite = false;
    for (size_t top = 0; top < matrix.size; top += TP_PRODUCT_ROWS) {
        size_t width = matrix.size - top;
        panel p = {kernels, matrix, top, tp_min(TP_PRODUCT_ROWS, width)};
        TP_TRY(tp_check_cancelled(context, err));
        TP_TRY(tp_parallel_for(context, tp_divide_up(width, TASK_COLUMNS), update_columns, &p, err));
        if (!kernels->factor_block(element(&p, top, top), matrix.stride, p.rows))
            return 0;
        TP_TRY(tp_parallel_for(context, tp_divide_up(width - p.rows, TASK_COLUMNS), solve_columns, &p, err));
    }
    *positive_definite = true;
    return 0;
}
