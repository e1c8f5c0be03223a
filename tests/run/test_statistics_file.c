/* Covariances through the statistics file and back. */
#include "unit.h"

#include <math.h>
#include <stdlib.h>

#include "base/path.h"
#include "run/statistics_file.h"

enum {
    LENGTH = 70,
    TOKENS = 50,
    STRIDE = 73
};

static tp_error err;
static float products[LENGTH * LENGTH], weights[LENGTH * LENGTH];
static double squares[LENGTH];

static float random_float(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (float)(state >> 40) / (1 << 23) - 1;
}

static const tp_model *random_model(tp_arena *arena)
{
    tp_model *model;
    const tp_tensor *tensor;
    for (size_t i = 0; i < LENGTH * LENGTH; i++)
        weights[i] = random_float();
    OK(tp_model_new(arena, &model, &err));
    model->location = "model";
    OK(tp_tensor_of_memory(arena, "q", TP_TYPE_F32, &(tp_shape){2, {LENGTH, LENGTH}},
                           tp_arena_copy(arena, weights, sizeof weights), &tensor, &err));
    OK(tp_model_add(model, tensor, &err));
    return model;
}

/* Input 3 is dead, and the others span seven decades and share a common part. */
static void sum_tokens(void)
{
    for (size_t token = 0; token < TOKENS; token++) {
        float x[LENGTH];
        for (size_t i = 0; i < LENGTH; i++)
            x[i] = i == 3 ? 0 : (random_float() + 0.5F) * powf(10, (float)(i % 7) - 3);
        for (size_t i = 0; i < LENGTH * LENGTH; i++)
            products[i] += x[i / LENGTH] * x[i % LENGTH];
    }
    for (size_t i = 0; i < LENGTH; i++)
        squares[i] = products[i * LENGTH + i];
}

static void write_file(tp_arena *arena, const tp_model *model, const char *path)
{
    const char *names[] = {"q", "k"};
    tp_statistics_input input = {{names, 2, 2}, LENGTH, 2, true, false};
    tp_statistics_plan plan = {.gguf = model, .inputs = &input, .input_count = 1, .has_sensitivities = true};
    const float *rows[LENGTH];
    for (size_t i = 0; i < LENGTH; i++)
        rows[i] = products + i * LENGTH;
    tp_writer writer;
    tp_statistics_writer *out;
    OK(tp_writer_init(&writer, arena, NULL, &err));
    OK(tp_statistics_writer_new(&writer, path, &plan, &out, &err));
    OK(tp_statistics_write_input(out, &input, 1, &(tp_input_sums){TOKENS, squares, rows, NULL}, &err));
    OK(tp_statistics_write_sensitivity(out, "k", 0.25F, &err));
    OK(tp_writer_commit(&writer, &err));
}

static void check_covariance(const tp_covariance *covariance)
{
    static float matrix[LENGTH * STRIDE];
    tp_worker worker = {0};
    OK(tp_covariance_read(covariance, 1, matrix, STRIDE, &worker, &err));
    for (size_t i = 0; i < LENGTH; i++)
        for (size_t j = 0; j < LENGTH; j++)
            assert_true(fabsf(matrix[i * STRIDE + j] * TOKENS - products[i * LENGTH + j]) <=
                        1.6e-5 * sqrt(squares[i] * squares[j]));
    OK(tp_covariance_read(covariance, 0, matrix, STRIDE, &worker, &err));
    for (size_t i = 0; i < LENGTH * STRIDE; i++)
        assert_true(matrix[i] == 0);
    tp_worker_free(&worker);
}

static void round_trip(void **state)
{
    (void)state;
    tp_arena arena = {0};
    char folder[] = "statistics-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const char *path = tp_path_join(&arena, folder, "statistics.gguf");
    const tp_model *model = random_model(&arena);
    sum_tokens();
    write_file(&arena, model, path);

    tp_model *file;
    tp_statistics_file statistics;
    float sensitivity;
    OK(tp_model_load(&arena, path, NULL, NULL, &file, &err));
    assert_true(tp_path_remove_tree(folder));
    OK(tp_statistics_file_open(&arena, file, &statistics, &err));
    const tp_covariance *covariance = tp_statistics_file_covariance(&statistics, "k");
    assert_ptr_equal(covariance, tp_statistics_file_covariance(&statistics, "q"));
    assert_null(tp_statistics_file_covariance(&statistics, "v"));
    check_covariance(covariance);
    OK(tp_statistics_file_sensitivity(&statistics, "k", &sensitivity, &err));
    assert_true(sensitivity == 0.25F);
    OK(tp_statistics_file_check_model(&statistics, model, &err));
    assert_int_equal(tp_statistics_file_check_model(&statistics, random_model(&arena), &err), TP_ERR_INPUT);
    tp_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(round_trip)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
