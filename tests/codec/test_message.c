#include "base/checked.h"
#include "base/text.h"
#include "codec/pbtxt.h"
#include "unit.h"

enum {
    ID = 1,
    NAME,
    SIZES,
    PART,
    ONLY,
    DATA,
    RATE,
    COLOUR
};

static const tp_enum_value colours[] = {{"RED", 0}, {"BLUE", 7}, {0}};
static const tp_schema thing[] = {
    {ID, "id", TP_FIELD_INT32, TP_SINGLE, NULL},
    {NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {SIZES, "sizes", TP_FIELD_INT64, TP_REPEATED, NULL},
    {PART, "part", TP_FIELD_MESSAGE, TP_REPEATED, thing},
    {ONLY, "only", TP_FIELD_MESSAGE, TP_SINGLE, thing},
    {DATA, "data", TP_FIELD_PAYLOAD, TP_SINGLE, NULL},
    {RATE, "rate", TP_FIELD_FLOAT, TP_ONE_OF, NULL},
    {COLOUR, "colour", TP_FIELD_ENUM, TP_ONE_OF, colours},
    {0},
};

#define BYTES(literal) ((tp_string){literal, sizeof(literal) - 1})

static tp_arena arena;
static tp_error err;

static int parse(tp_string bytes, tp_message **message)
{
    const tp_source *source = tp_source_of_memory(&arena, "test", bytes.data, bytes.size);
    return tp_message_parse(&arena, source, (tp_pb_span){0, bytes.size}, thing, message, &err);
}

static int copy_piece(void *bytes, const tp_piece *piece, tp_error *error)
{
    char *place = (char *)bytes + piece->position;
    if (!piece->data)
        return tp_source_read(piece->source, piece->offset, place, piece->size, error);
    memcpy(place, piece->data, piece->size);
    return 0;
}

static void assert_writes(const tp_message *message, tp_string expected)
{
    char bytes[256] = "", wanted[256] = "";
    assert_int_equal(tp_message_size(message), expected.size);
    OK(tp_message_encode(message, copy_piece, bytes, &err));
    memcpy(wanted, expected.data, expected.size);
    assert_memory_equal(bytes, wanted, sizeof bytes);
}

static void odd_encodings_come_back_unchanged(void **state)
{
    (void)state;
    /* An unknown field, padded varints, a list in both forms, a known number of the wrong wire type. */
    tp_string bytes = BYTES("\x7A\x02hi\x88\x00\x85\x80\x00\x18\x01\x1A\x02\x02\x03\x12\x81\x00x\x18\x04"
                            "\x22\x82\x00\x08\x01\x10\x09\x32\x01z\x3D\x00\x00\x80\x3F");
    tp_message *message;
    tp_numbers sizes = {0};
    assert_int_equal(parse(bytes, &message), 0);
    assert_int_equal(tp_message_int(message, ID), 5);
    assert_string_equal(tp_message_string(message, NAME).data, "x");
    OK(tp_message_numbers(&arena, message, SIZES, &sizes, &err));
    assert_int_equal(sizes.count, 4);
    assert_memory_equal(sizes.items, ((uint64_t[]){1, 2, 3, 4}), 4 * sizeof(uint64_t));
    assert_writes(message, bytes);
    assert_writes(tp_message_copy(&arena, message), bytes);
}

static void a_message_in_parts_is_merged(void **state)
{
    (void)state;
    tp_message *message;
    assert_int_equal(parse(BYTES("\x2A\x02\x08\x01\x08\x07\x2A\x03\x12\x01x"), &message), 0);
    assert_writes(message, BYTES("\x2A\x05\x08\x01\x12\x01x\x08\x07"));
}

static void edits_keep_their_place(void **state)
{
    (void)state;
    tp_message *message;
    tp_messages parts = {0};
    assert_int_equal(parse(BYTES("\x78\x01\x22\x02\x08\x01\x22\x02\x08\x02\x70\x02"), &message), 0);
    OK(tp_message_children(&arena, message, PART, &parts, &err));
    parts.items[0] = tp_message_new(&arena, thing);
    OK(tp_message_set_string(&arena, parts.items[1], NAME, tp_string_of("n"), &err));
    OK(tp_message_set_children(&arena, message, PART, &parts, &err));
    assert_writes(message, BYTES("\x78\x01\x22\x00\x22\x05\x08\x02\x12\x01n\x70\x02"));
}

static void text_gives_the_same_tree(void **state)
{
    (void)state;
    tp_message *message;
    const char *text = "id: 0x10 # note\n name: 'a\\n' \"\\101\\u00e9\"; sizes: [1, 010], sizes: 2\n"
                       "part [<colour: BLUE>, {rate: -1e0f}] part: {}";
    assert_int_equal(
        tp_pbtxt_parse(&arena, tp_string_of(text), thing, TP_PBTXT_REFUSE_UNKNOWN, &message, &err), 0);
    assert_writes(message, BYTES("\x08\x10\x12\x05\x61\nA\xC3\xA9\x18\x01\x18\x08\x18\x02\x22\x02\x40\x07"
                                 "\x22\x05\x3D\x00\x00\x80\xBF\x22\x00"));
}

static void unknown_text_can_be_kept(void **state)
{
    (void)state;
    tp_message *message;
    tp_string text = BYTES("extra { [a.b/c] { x: [1, -2] s: '}' } }  id: 3");
    OK(tp_pbtxt_parse(&arena, text, thing, TP_PBTXT_KEEP_UNKNOWN, &message, &err));
    assert_string_equal(tp_message_string(message, 0).data, "extra { [a.b/c] { x: [1, -2] s: '}' } }");
    assert_int_equal(tp_message_int(message, ID), 3);
}

static void bad_text_is_refused_with_its_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"id: 1\n nmae: 'x'", "line 2, column 2: there is no field 'nmae'"},
        {"id: 1 id: 2", "twice"},
        {"id: 2147483648", "range"},
        {"id 1", "':'"},
        {"part [{} {}]", "comma"},
        {"sizes: [1,]", "ends with a comma"},
        {"colour: GREEN", "RED, BLUE"},
        {"colour: RED rate: 1", "excludes"},
        {"name: 'open", "not closed"},
        {"name: '\\377'", "UTF-8"},
        {"only { id: 1", "'}'"},
    };
    for (size_t i = 0; i < TP_COUNT_OF(cases); i++) {
        tp_message *message;
        tp_string text = tp_string_of(cases[i][0]);
        assert_int_equal(tp_pbtxt_parse(&arena, text, thing, TP_PBTXT_REFUSE_UNKNOWN, &message, &err),
                         TP_ERR_INPUT);
        assert_non_null(strstr(err.message, cases[i][1]));
    }
}

static int free_arena(void **state)
{
    (void)state;
    tp_arena_free(&arena);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_encodings_come_back_unchanged),
        cmocka_unit_test(a_message_in_parts_is_merged),
        cmocka_unit_test(edits_keep_their_place),
        cmocka_unit_test(text_gives_the_same_tree),
        cmocka_unit_test(unknown_text_can_be_kept),
        cmocka_unit_test(bad_text_is_refused_with_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
