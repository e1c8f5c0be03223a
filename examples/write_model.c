/* Writes arrays from memory as a model. The extension chooses the format.
 *
 *   cc write_model.c $(pkg-config --cflags --libs tensorpress) -o write_model
 *   ./write_model linear.safetensors */
#include <stdio.h>

#include <tensorpress.h>

/* The model borrows these until it is freed. */
static const float weight[2][3] = {{1, 2, 3}, {4, 5, 6}};
static const float bias[2] = {0.5F, -0.5F};

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: write_model OUT\n", stderr);
        return 2;
    }
    tp_model *model = NULL;
    tp_error err;
    bool failed = tp_model_create(&model, &err) ||
                  tp_model_add_data(model, "weight", TP_TYPE_F32, 2, (uint64_t[]){2, 3}, weight, &err) ||
                  tp_model_add_data(model, "bias", TP_TYPE_F32, 1, (uint64_t[]){2}, bias, &err) ||
                  tp_model_save(model, argv[1], NULL, NULL, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    tp_model_free(model);
    return failed;
}
