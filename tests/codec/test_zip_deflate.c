/* A zip's bytes follow from its members alone. */
#include "unit.h"

#include <stdlib.h>

#include "codec/zip_deflate.h"

static const char config[] =
    "name: \"m\"\nbackend: \"onnxruntime\"\nmax_batch_size: 64\ninput [\n  {\n    name: \"x\"\n    "
    "data_type: TYPE_FP32\n    dims: [ 4 ]\n  }\n]\noutput [\n  {\n    name: \"y\"\n    data_type: "
    "TYPE_FP32\n    dims: [ 3 ]\n  }\n]\n";

/* The file is never committed, so it goes with the arena. */
static tp_string zip_config(tp_arena *arena)
{
    tp_error err;
    tp_context context = {.threads = 1};
    tp_outputs *outputs;
    tp_output *output;
    const tp_source *written;
    char *bytes;
    tp_zip_entry entry = {"config.pbtxt", tp_source_of_memory(arena, "config", config, sizeof config - 1)};
    OK(tp_outputs_new(arena, &context, &outputs, &err));
    OK(tp_outputs_add(outputs, tp_arena_printf(arena, "%p.zip", (void *)arena), 0, &output, &err));
    OK(tp_zip_write(arena, output, &entry, 1, &context, &err));
    OK(tp_source_open(arena, tp_output_temporary_path(output), &written, &err));
    OK(tp_source_load(arena, written, 0, written->size, &bytes, &err));
    return (tp_string){bytes, written->size};
}

/* About one address in a hundred is enough to change a match, so each round holds a block that moves the
 * next one's memory. */
static void the_bytes_do_not_depend_on_addresses(void **state)
{
    (void)state;
    enum {
        ROUNDS = 2000,
        BLOCK_BYTES = 96 << 10
    };
    static void *volatile held[ROUNDS];
    tp_arena kept = {0};
    tp_string first = zip_config(&kept);
    for (int round = 0; round < ROUNDS; round++) {
        tp_arena arena = {0};
        held[round] = malloc(BLOCK_BYTES);
        tp_string again = zip_config(&arena);
        assert_int_equal(again.size, first.size);
        assert_memory_equal(again.data, first.data, first.size);
        tp_arena_free(&arena);
    }
    for (int round = 0; round < ROUNDS; round++)
        free(held[round]);
    tp_arena_free(&kept);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_bytes_do_not_depend_on_addresses)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
