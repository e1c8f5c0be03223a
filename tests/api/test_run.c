/* What a binding uses: jobs by name, their options, and reads of a tensor. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "tensorpress.h"
#include "unit.h"

static const float values[2][2] = {{1, 2}, {3, 0.1F}};
static char folder[] = "/tmp/tensorpress-run-XXXXXX";

static int enter_folder(void **state)
{
    tp_model *model = NULL;
    tp_error err;
    (void)state;
    bool failed = !mkdtemp(folder) || chdir(folder) || tp_model_create(&model, &err) ||
                  tp_model_add_data(model, "w", TP_TYPE_F32, 2, (uint64_t[]){2, 2}, values, &err) ||
                  tp_model_save(model, "m.safetensors", NULL, NULL, &err);
    tp_model_free(model);
    return failed;
}

static int remove_folder(void **state)
{
    (void)state;
    return !tp_path_remove_tree(folder);
}

static void a_job_runs_by_name_and_gives_json(void **state)
{
    const tp_setting settings[] = {{"model", "m.safetensors"}, {"OUT", "half.npz"},  {"dtype", "fp16"},
                                   {"no_sync", NULL},          {"dry-run", "false"}, {0}};
    char *json;
    tp_model *model;
    tp_error err;
    (void)state;
    assert_int_equal(tp_run("convert", settings, NULL, &json, &err), 0);
    assert_non_null(strstr(json, "\"path\":\"half.npz\""));
    tp_run_free(json);

    uint16_t raw[2];
    float decoded[2];
    assert_int_equal(tp_model_open(&model, "half.npz", NULL, NULL, &err), 0);
    const tp_tensor *tensor = tp_model_find(model, "w");
    assert_int_equal(tp_tensor_get_raw(tensor, 1, 2, raw, &err), 0);
    assert_memory_equal(raw, ((uint16_t[]){0x4000, 0x4200}), sizeof raw);
    assert_int_equal(tp_tensor_get_floats(tensor, 1, 2, decoded, &err), 0);
    assert_true(decoded[0] == 2 && decoded[1] == 3);
    assert_int_equal(tp_tensor_get_raw(tensor, 3, 2, raw, &err), TP_ERR_ARGUMENT);
    tp_model_free(model);

    assert_int_equal(
        tp_run("compare", (tp_setting[]){{"a", "m.safetensors"}, {"b", "half.npz"}, {0}}, NULL, &json, &err),
        0);
    assert_non_null(strstr(json, "\"equal\":false"));
    tp_run_free(json);
}

static void assert_refused(const char *job, const tp_setting *settings, const char *says)
{
    char *json;
    tp_error err;
    assert_int_equal(tp_run(job, settings, NULL, &json, &err), TP_ERR_ARGUMENT);
    assert_null(json);
    assert_non_null(strstr(err.message, says));
}

static void mistakes_are_named(void **state)
{
    (void)state;
    assert_refused("covnert", NULL, "did you mean 'convert'");
    assert_refused("convert", (tp_setting[]){{"dtpye", "f16"}, {0}}, "did you mean 'dtype'");
    assert_refused("convert", (tp_setting[]){{"dtype", NULL}, {0}}, "needs a value");
    assert_refused("convert", (tp_setting[]){{"crc", "perhaps"}, {0}}, "'perhaps'");
    assert_refused("convert", (tp_setting[]){{"model", "m.safetensors"}, {0}}, "out is required");
    for (size_t i = 0; tp_job_name(i); i++)
        assert_refused(tp_job_name(i), NULL, "");
}

static void every_option_is_listed_once_with_help(void **state)
{
    tp_option_info option, other;
    (void)state;
    for (size_t job = 0; tp_job_name(job); job++)
        for (size_t i = 0; tp_job_option(tp_job_name(job), i, &option); i++) {
            assert_true(*option.help);
            assert_int_equal(option.value == NULL, option.kind == TP_OPTION_FLAG);
            for (size_t k = 0; k < i && tp_job_option(tp_job_name(job), k, &other); k++)
                assert_string_not_equal(option.name, other.name);
        }
    assert_true(tp_job_option("quantize", 0, &option) && option.is_operand && option.is_required);
    assert_string_equal(option.name, "model");
    assert_false(tp_job_option("nothing", 0, &option));
}

static void null_is_the_default_options(void **state)
{
    tp_comparison *comparison;
    tp_package_result *packaged;
    tp_verify_summary summary;
    tp_error err;
    (void)state;
    assert_int_equal(tp_convert("m.safetensors", "m.pt", NULL, NULL, NULL, &err), 0);
    assert_int_equal(tp_compare("m.safetensors", "m.pt", NULL, NULL, &comparison, &err), 0);
    assert_true(comparison->equal);
    tp_comparison_free(comparison);
    assert_int_equal(tp_quantize("m.safetensors", NULL, NULL, NULL, NULL, &err), TP_ERR_ARGUMENT);
    assert_true(tp_optimize("absent", "out", NULL, NULL, NULL, &err) < 0);
    assert_true(tp_package("absent", NULL, NULL, &packaged, &err) < 0);
    assert_true(tp_verify("absent", "absent", NULL, NULL, &summary, &err) < 0);
    assert_true(tp_quantize_dir((const char *[]){"absent"}, 1, NULL, NULL, &err) < 0);
    assert_true(tp_edge_calibrate("absent", "out", NULL, NULL, NULL, &err) < 0);
}

static void an_option_of_another_target_is_refused(void **state)
{
    tp_quantize_options options = {.type = "Q8_0", .asymmetric = true};
    tp_error err;
    (void)state;
    assert_int_equal(tp_quantize("m.safetensors", NULL, &options, NULL, NULL, &err), TP_ERR_ARGUMENT);
    assert_non_null(strstr(err.message, "--asymmetric does not go with a GGUF"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_runs_by_name_and_gives_json),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(every_option_is_listed_once_with_help),
        cmocka_unit_test(null_is_the_default_options),
        cmocka_unit_test(an_option_of_another_target_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
