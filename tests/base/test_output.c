/* Outputs of several files, and saving through the public interface. */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/crc.h"
#include "base/output.h"
#include "base/path.h"
#include "base/source.h"
#include "tensorpress/model.h"

static tp_error err;
static char scratch[32];

static int enter_scratch(void **state)
{
    (void)state;
    (void)snprintf(scratch, sizeof scratch, "/tmp/tensorpress-XXXXXX");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int leave_scratch(void **state)
{
    (void)state;
    return chdir("/") == 0 && tp_path_remove_tree(scratch) ? 0 : -1;
}

static void assert_holds(const char *path, const char *expected)
{
    tp_arena arena = {0};
    const tp_source *source;
    char *text;
    OK(tp_source_open(&arena, path, &source, &err));
    OK(tp_source_load(&arena, source, 0, source->size, &text, &err));
    assert_string_equal(text, expected);
    tp_arena_free(&arena);
}

/* Writes a file, a folder and a last file. With `blocked`, the last one cannot take its place. */
static int write_set(const char *text, bool blocked)
{
    tp_arena arena = {0};
    tp_outputs *outputs;
    OK(tp_outputs_new(&arena, NULL, &outputs, &err));
    OK(tp_outputs_add_bytes(outputs, "out/first", text, 3, &err));
    OK(tp_outputs_add_folder(outputs, "out/folder", &err));
    OK(tp_outputs_add_bytes(outputs, "out/folder/deep/inner", text, 3, &err));
    OK(tp_outputs_add_bytes(outputs, tp_arena_printf(&arena, "out/%s", text), text, 3, &err));
    if (blocked)
        OK(unlink(tp_output_temporary_path(tp_outputs_file(outputs, 2))));
    int status = tp_outputs_commit(outputs, &err);
    tp_arena_free(&arena);
    return status;
}

static void a_commit_that_fails_is_undone(void **state)
{
    (void)state;
    assert_int_equal(write_set("one", true), TP_ERR_IO);
    assert_false(tp_path_exists("out"));
    OK(write_set("one", false));
    assert_int_equal(write_set("two", true), TP_ERR_IO);
    assert_holds("out/first", "one");
    assert_holds("out/folder/deep/inner", "one");
    OK(write_set("two", false));
    assert_holds("out/first", "two");
    assert_holds("out/folder/deep/inner", "two");

    assert_true(tp_path_remove_tree("out/folder"));
    OK(unlink("out/first") | unlink("out/one") | unlink("out/two"));
    OK(rmdir("out")); /* nothing hidden is left */
}

static bool refuse_to_go_on(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user, (void)stage, (void)done, (void)total;
    return false;
}

static void a_model_from_memory_is_saved_and_opened(void **state)
{
    (void)state;
    const float values[] = {1, 2, 3, 4, 5, 6};
    tp_model *model;
    OK(tp_model_create(&model, &err));
    OK(tp_model_add_data(model, "w", TP_TYPE_F32, 2, (uint64_t[]){2, 3}, values, &err));
    OK(tp_model_set_metadata(model, "k", &(tp_value){TP_VALUE_STRING, false, 1, &(tp_string){"v", 1}}, &err));
    assert_int_equal(tp_model_save(model, "m", NULL, &(tp_context){.progress = refuse_to_go_on}, &err),
                     TP_ERR_CANCELLED);
    assert_false(tp_path_exists("m"));
    OK(tp_model_save(model, "m", NULL, NULL, &err));
    tp_model_free(model);

    float read[4];
    OK(tp_model_open(&model, "m", NULL, NULL, &err));
    assert_string_equal(tp_model_format(model), "safetensors");
    assert_string_equal(tp_model_metadata_key(model, 1), "k");
    OK(tp_tensor_get_floats(tp_model_find(model, "w"), 2, 4, read, &err));
    assert_memory_equal(read, values + 2, sizeof read);
    tp_model_free(model);
}

static void checksums_of_pieces_combine(void **state)
{
    (void)state;
    for (size_t cut = 0; cut <= 9; cut++)
        assert_int_equal(tp_crc32_shift(tp_crc32(0, "123456789", cut), 9 - cut) ^
                             tp_crc32(0, &"123456789"[cut], 9 - cut),
                         0xCBF43926);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_commit_that_fails_is_undone, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(a_model_from_memory_is_saved_and_opened, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test(checksums_of_pieces_combine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
