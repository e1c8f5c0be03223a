/* Gives the input to every codec, in memory. What a codec can write must read back as it was. */
#include "base/text_file.h"
#include "codec/flatbuffer.h"
#include "codec/json_writer.h"
#include "codec/lzf.h"
#include "codec/pbtxt.h"
#include "codec/pickle.h"
#include "codec/zip.h"
#include "format/hdf5/keras/keras.h"
#include "format/onnx/schema.h"
#include "format/savedmodel/schema.h"
#include "format/tflite/schema.h"
#include "fuzz.h"
#include "verify/golden.h"

enum {
    MOST_EXPANDED = 1 << 16
};

static tp_error err;

static tp_string kept(tp_arena *arena, tp_buffer *buffer)
{
    tp_string text = {tp_arena_copy(arena, buffer->data, buffer->size), buffer->size};
    tp_buffer_free(buffer);
    return text;
}

static bool is_same(tp_string a, tp_string b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* The text as we would write it; NULL data if it is no JSON. */
static tp_string rewrite_json(tp_arena *arena, tp_string text)
{
    const tp_json *root;
    tp_golden golden = {0};
    tp_json_writer writer = {0};
    if (tp_json_parse(arena, tp_arena_copy(arena, text.data, text.size), text.size, &root, &err) < 0)
        return (tp_string){0};
    (void)tp_golden_parse(arena, root->kind == TP_JSON_OBJECT && root->size ? tp_json_at(root, 0) : root,
                          &golden, &err);
    tp_json_put_value(&writer, root);
    return kept(arena, &writer.text);
}

static tp_string rewrite_pbtxt(tp_arena *arena, tp_string text)
{
    tp_message *message;
    tp_buffer out = {0};
    int status = tp_pbtxt_parse(arena, text, tp_tf_model_schema, TP_PBTXT_KEEP_UNKNOWN, &message, &err);
    status = status < 0 ? status : tp_pbtxt_print(&out, message, &err);
    tp_string written = kept(arena, &out);
    return status < 0 ? (tp_string){0} : written;
}

static void check_rewriting(tp_arena *arena, tp_string input, tp_string (*rewrite)(tp_arena *, tp_string))
{
    tp_string once = rewrite(arena, input);
    if (!once.data)
        return;
    /* The first rewriting may mend broken UTF-8, and spells the mended character in another way. */
    tp_string twice = rewrite(arena, once), thrice = twice.data ? rewrite(arena, twice) : twice;
    fuzz_require(thrice.data && is_same(twice, thrice), "text that we write reads back");
}

static void check_protobuf(tp_arena *arena, const tp_source *source)
{
    tp_message *message;
    if (tp_message_parse(arena, source, (tp_pb_span){0, source->size}, tp_onnx_model_schema, &message,
                         &err) == 0)
        fuzz_require(tp_message_size(message) <= source->size, "an unedited message does not grow");
}

static void check_flatbuffer(tp_arena *arena, const tp_source *source)
{
    const tp_fb_table *root;
    (void)tp_fb_read(arena, source, &tp_circle_schema, &root, &err);
}

static void check_zip(tp_arena *arena, const tp_source *source, void *room)
{
    tp_zip *zip;
    const tp_source *member;
    if (tp_zip_open(arena, source, &zip, &err) < 0)
        return;
    for (size_t i = 0; i < zip->members.count; i++) {
        if (tp_zip_open_member(zip, &zip->members.items[i], &member, &err) < 0 ||
            member->size > MOST_EXPANDED)
            continue;
        (void)tp_source_read(member, member->size / 2, room, member->size / 2, &err);
        (void)tp_source_read(member, 0, room, member->size, &err);
    }
}

static void check_text(tp_arena *arena, const tp_source *source)
{
    char *rest;
    if (tp_text_read(arena, source, &rest, &err) < 0)
        return;
    for (const char *line; (line = tp_text_take_line(&rest));)
        fuzz_require(tp_utf8_valid(tp_string_of(line)), "loaded text is UTF-8");
}

/* libhdf5 is not fuzzed, so one JSON stands for Keras's config and its index. Each layer gets two
 * variables. */
static void check_keras(tp_arena *arena, tp_string text)
{
    const tp_json *root;
    tp_hdf5_index index = {0};
    tp_names shards = {0};
    tp_open_options options = {.with_optimizer = text.size & 1, .keras_paths = text.size % 5 == 0};
    tp_read_request request = {.options = &options, .context = &fuzz_context};
    if (tp_json_parse(arena, tp_arena_copy(arena, text.data, text.size), text.size, &root, &err) < 0 ||
        tp_model_new(arena, &request.model, &err) < 0)
        return;
    request.model->location = "input";
    bool has_layers = tp_keras_list_shards(arena, root, &shards, &err) == 0;
    const tp_json *layers = has_layers ? tp_json_get(root, "weight_map") : NULL;
    for (size_t i = 0; i < tp_json_count(layers); i++) {
        const char *group = tp_json_key(layers, i).data, *name = tp_json_text(tp_json_at(layers, i));
        group += *group == '/';
        (void)TP_PUSH(arena, &index.groups, &err, group);
        if (name)
            (void)tp_metadata_set_text(&request.model->metadata, tp_arena_printf(arena, "%s@name", group),
                                       name, &err);
        for (unsigned k = 0; k < 2; k++) {
            const tp_tensor *tensor;
            if (tp_tensor_unreadable(
                    arena, tp_arena_printf(arena, "%s/%u", group, k), i % 3 ? TP_TYPE_F32 : TP_TYPE_I8,
                    &(tp_shape){(unsigned)(i + 2 - k) % 3, {2, 2}}, "none", &tensor, &err) == 0)
                (void)tp_model_add(request.model, tensor, &err);
        }
    }
    (void)tp_keras_name_tensors(&request, &index, root, &err);
}

void fuzz_codecs(tp_string input)
{
    static uint8_t room[MOST_EXPANDED];
    tp_arena arena = {0};
    tp_pickle_result pickle;
    const tp_source *source = tp_source_of_memory(&arena, "input", input.data, input.size);
    check_rewriting(&arena, input, rewrite_json);
    check_rewriting(&arena, input, rewrite_pbtxt);
    check_keras(&arena, input);
    check_text(&arena, source);
    check_protobuf(&arena, source);
    check_flatbuffer(&arena, source);
    check_zip(&arena, source, room);
    (void)tp_pickle_parse(&arena, source, 0, &pickle, &err);
    (void)tp_lzf_expand((const uint8_t *)input.data, input.size, room, sizeof room);
    tp_arena_free(&arena);
}
