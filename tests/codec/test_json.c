#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/text.h"
#include "codec/json_writer.h"

static tp_error err;

static const tp_json *parse(tp_arena *arena, const char *text, size_t size)
{
    const tp_json *root;
    return tp_json_parse(arena, tp_arena_copy(arena, text, size), size, &root, &err) == 0 ? root : NULL;
}

static void it_reads_what_model_files_hold(void **state)
{
    (void)state;
    static const char text[] =
        "{\"a\\u0000b\": NaN, \"long\": 1000000000000000019884624838656,\r\n"
        "\"s\": \"\\ud83d\\ude00\\u00E9\\n\", \"n\": 1, \"n\": 4.096e3, \"none\": null}";
    tp_arena arena = {0};
    const tp_json *root = parse(&arena, text, sizeof text - 1);
    double real;
    uint64_t whole;
    assert_true(tp_string_equal(tp_json_key(root, 0), (tp_string){"a\0b", 3}));
    assert_true(tp_json_double(tp_json_at(root, 0), &real) && isnan(real));
    assert_true(tp_json_double(tp_json_get(root, "long"), &real) && real == 1e30);
    assert_false(tp_json_u64(tp_json_get(root, "long"), &whole));
    assert_true(tp_json_u64(tp_json_get(root, "n"), &whole) && whole == 4096);
    assert_string_equal(tp_json_text(tp_json_get(root, "s")), "\xF0\x9F\x98\x80\xC3\xA9\n");
    assert_int_equal(tp_json_get(root, "s")->line, 2);
    assert_null(tp_json_get(root, "none"));
    tp_arena_free(&arena);
}

static void it_refuses_broken_text(void **state)
{
    (void)state;
    static const char whole[] = "{\"a\": [1.5e-3, true, \"\\u0041\\\\\"], \"b\": {\"c\": -Infinity}}";
    static const char *const broken[] = {"[1,]",      "{1: 2}",        "[1] 2",     "[1.]",
                                         "[\"\\q\"]", "[\"\\u12g4\"]", "[\"a\nb\"]"};
    tp_arena arena = {0};
    assert_non_null(parse(&arena, whole, sizeof whole - 1));
    for (size_t size = 0; size < sizeof whole - 1; size++)
        assert_null(parse(&arena, whole, size));
    for (size_t i = 0; i < TP_COUNT_OF(broken); i++)
        assert_null(parse(&arena, broken[i], strlen(broken[i])));
    tp_arena_free(&arena);
}

static void it_writes_valid_json_from_anything(void **state)
{
    (void)state;
    tp_json_writer json = {.for_html = true};
    tp_json_begin_array(&json);
    tp_json_put_string(&json, (tp_string){"</script>\"\0\xFF", 12});
    tp_json_put_double(&json, INFINITY);
    tp_json_put_double(&json, 0.1 + 0.2);
    tp_json_put_float(&json, 1e-5F);
    tp_json_put_i64(&json, INT64_MIN);
    tp_json_end_array(&json);
    assert_string_equal(json.text.data,
                        "[\"\\u003c/script\\u003e\\\"\\u0000\\ufffd\",null,0.30000000000000004,1e-05,"
                        "-9223372036854775808]");
    tp_buffer_free(&json.text);
}

static void it_reads_numbers_to_the_bit_as_strtod_does(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (int i = 0; i < 20000; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        char text[64];
        (void)snprintf(text, sizeof text, "%.*f", i % 17, (double)(int64_t)random / pow(10, 3 + i % 19));
        double ours, theirs = strtod(text, NULL);
        assert_true(tp_parse_double(tp_string_of(text), &ours));
        assert_memory_equal(&ours, &theirs, sizeof ours);
    }
    const char *const broken[] = {"", "-", ".", "-.", "1.2.3", "1-"};
    for (size_t i = 0; i < sizeof broken / sizeof *broken; i++)
        assert_false(tp_parse_double(tp_string_of(broken[i]), &(double){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_reads_what_model_files_hold),
        cmocka_unit_test(it_reads_numbers_to_the_bit_as_strtod_does),
        cmocka_unit_test(it_refuses_broken_text),
        cmocka_unit_test(it_writes_valid_json_from_anything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
