/* Runs any job by name, and prints its result as JSON. A binding to another language does no more than this.
 *
 *   cc run_job.c $(pkg-config --cflags --libs tensorpress) -o run_job
 *   ./run_job convert model pytorch_model.bin out model.safetensors dtype bf16 */
#include <stdio.h>

#include <tensorpress.h>

enum {
    MOST_SETTINGS = 32
};

int main(int argc, char **argv)
{
    if (argc % 2 || argc / 2 > MOST_SETTINGS) {
        fputs("usage: run_job JOB [NAME VALUE]...\n", stderr);
        return 2;
    }
    tp_setting settings[MOST_SETTINGS] = {{0}};
    for (int i = 2; i < argc; i += 2)
        settings[i / 2 - 1] = (tp_setting){argv[i], argv[i + 1]};
    char *json;
    tp_error err;
    if (tp_run(argv[1], settings, NULL, &json, &err) < 0) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    puts(json);
    tp_run_free(json);
    return 0;
}
