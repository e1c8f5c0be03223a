/* Where Keras stores each object of config.json. */
#include "format/hdf5/keras/keras.h"

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

const char *tp_keras_snake_case(tp_arena *arena, const char *name)
{
    tp_buffer text = {0};
    for (const char *at = name; *at; at++) {
        bool is_upper = *at >= 'A' && *at <= 'Z';
        if (is_upper && at > name && (is_lower(at[-1]) || is_lower(at[1])))
            tp_buffer_add_text(&text, "_");
        tp_buffer_add_le(&text, (uint8_t)(is_upper ? *at - 'A' + 'a' : *at), 1);
    }
    tp_buffer_add_text(&text, "");
    return tp_buffer_keep(&text, arena);
}

typedef struct object_search {
    tp_arena *arena;
    tp_keras_objects *objects;
    size_t path_bytes; /* so far; long names above many objects could make them quadratic */
    tp_error *err;
} object_search;

static int add_object(object_search *s, const tp_json *object, const char *path);

static const char *class_of(const tp_json *value)
{
    return tp_json_is(tp_json_get(value, "config"), TP_JSON_OBJECT)
               ? tp_json_text(tp_json_get(value, "class_name"))
               : NULL;
}

static int join(object_search *s, const char *above, const char *name, size_t number, const char **path)
{
    const char *slash = *above ? "/" : "";
    *path = number ? tp_arena_printf(s->arena, "%s%s%s_%zu", above, slash, name, number)
                   : tp_arena_printf(s->arena, "%s%s%s", above, slash, name);
    if (!*path)
        return tp_fail_memory(s->err);
    s->path_bytes += strlen(*path);
    return s->path_bytes <= TP_MAX_TEXT_BYTES
               ? 0
               : tp_fail(s->err, TP_ERR_UNSUPPORTED, "the paths of its layers are over the limit of %s",
                         tp_size_text(TP_MAX_TEXT_BYTES).text);
}

/* In a list they are "dense", "dense_1" and so on. */
static int add_list(object_search *s, const tp_json *list, const char *above)
{
    tp_map counts = {0};
    for (size_t i = 0; i < tp_json_count(list); i++) {
        const char *name = class_of(tp_json_at(list, i)), *path;
        size_t earlier = 0;
        if (!name)
            continue;
        if (!(name = tp_keras_snake_case(s->arena, name)))
            return tp_fail_memory(s->err);
        (void)tp_map_find(&counts, tp_string_of(name), &earlier);
        TP_TRY(tp_map_put(s->arena, &counts, tp_string_of(name), earlier + 1, s->err));
        TP_TRY(join(s, above, name, earlier, &path));
        TP_TRY(add_object(s, tp_json_at(list, i), path));
    }
    return 0;
}

/* A layer keeps another under the attribute that its config names, but for Bidirectional. */
static int add_object(object_search *s, const tp_json *object, const char *path)
{
    const tp_json *config = tp_json_get(object, "config");
    TP_TRY(tp_map_put(s->arena, &s->objects->index, tp_string_of(path), s->objects->all.count, s->err));
    TP_TRY(TP_PUSH(s->arena, &s->objects->all, s->err, object));
    for (size_t i = 0; i < tp_json_count(config); i++) {
        const tp_json *value = tp_json_at(config, i);
        const char *key = tp_json_key(config, i).data, *inner;
        bool is_list = tp_json_is(value, TP_JSON_ARRAY) && class_of(tp_json_at(value, 0));
        if (!is_list && !class_of(value))
            continue;
        if (strcmp(key, "layer") == 0 && strcmp(class_of(object), "Bidirectional") == 0)
            key = "forward_layer";
        TP_TRY(join(s, path, key, 0, &inner));
        TP_TRY(is_list ? add_list(s, value, inner) : add_object(s, value, inner));
    }
    return 0;
}

int tp_keras_find_objects(tp_arena *arena, const tp_json *config, tp_keras_objects *objects, tp_error *err)
{
    return class_of(config) ? add_object(&(object_search){arena, objects, .err = err}, config, "") : 0;
}
