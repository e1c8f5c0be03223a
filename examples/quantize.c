/* Quantizes a language model, shows its progress, and stops cleanly on Ctrl-C.
 *
 *   cc quantize.c $(pkg-config --cflags --libs tensorpress) -o quantize
 *   ./quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf Q4_K_M */
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include <tensorpress.h>

static atomic_bool interrupted;

static void interrupt(int signal_number)
{
    (void)signal_number;
    interrupted = true;
}

/* Returning false cancels the job, which then removes its unfinished output. */
static bool show_progress(void *stream, const char *stage, uint64_t done, uint64_t total)
{
    if (total)
        fprintf(stream, "\r%s %3" PRIu64 "%%", stage, done * 100 / total);
    return !interrupted;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: quantize MODEL OUT.gguf TYPE\n", stderr);
        return 2;
    }
    signal(SIGINT, interrupt);
    tp_context context = {.progress = show_progress, .user = stderr};
    tp_quantize_options options = {.type = argv[3]};
    tp_quantize_result *result;
    tp_error err;
    int status = tp_quantize(argv[1], argv[2], &options, &context, &result, &err);
    fputc('\n', stderr);
    if (status < 0) {
        fprintf(stderr, "%s\n", status == TP_ERR_CANCELLED ? "cancelled" : err.message);
        return 1;
    }
    const tp_quantized_model *written = tp_quantize_result_model(result, 0);
    printf("%" PRIu64 " bytes became %" PRIu64 "\n", written->source_bytes, written->bytes);
    tp_quantize_result_free(result);
    return 0;
}
