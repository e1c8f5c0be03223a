/* Lists the tensors of a model in any format. Only its index is read.
 *
 *   cc list_tensors.c $(pkg-config --cflags --libs tensorpress) -o list_tensors
 *   ./list_tensors model.safetensors */
#include <inttypes.h>
#include <stdio.h>

#include <tensorpress.h>

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: list_tensors MODEL\n", stderr);
        return 2;
    }
    tp_model *model;
    tp_error err;
    if (tp_model_open(&model, argv[1], NULL, NULL, &err) < 0) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    for (size_t i = 0; i < tp_model_tensor_count(model); i++) {
        const tp_tensor *tensor = tp_model_tensor(model, i);
        /* A name is whatever the file says, so keep its control characters from the terminal. */
        for (const char *at = tp_tensor_name(tensor); *at; at++)
            putchar((unsigned char)*at < ' ' ? '?' : *at);
        printf(" %s [", tp_type_name(tp_tensor_type(tensor)));
        for (unsigned axis = 0; axis < tp_tensor_rank(tensor); axis++)
            printf("%s%" PRIu64, axis ? ", " : "", tp_tensor_shape(tensor)[axis]);
        puts("]");
    }
    tp_model_free(model);
    return 0;
}
