/* What the expressions of the way back can ask about a GGUF. Dots in names are written as underscores. */
#include "model/back/way.h"

enum {
    LONGEST_LIST = 4096 /* values of a key or of a rope's tensor; also the most layers */
};

static const char *after_prefix(const char *key, const char *prefix)
{
    return tp_starts_with(key, prefix) && key[strlen(prefix)] == '.' ? key + strlen(prefix) + 1 : NULL;
}

const char *tp_back_own_key(const tp_way_back *way, const char *key)
{
    return after_prefix(key, way->architecture);
}

const char *tp_back_layer_part(const char *name, uint64_t *layer)
{
    const char *number = after_prefix(name, "blk"), *end = number ? strchr(number, '.') : NULL;
    return end && tp_parse_u64((tp_string){number, (size_t)(end - number)}, layer) ? end + 1 : NULL;
}

static tp_json_writer *put_word(tp_json_writer *json, const char *name)
{
    tp_label word = {0};
    for (size_t i = 0; name[i] && i + 1 < sizeof word.text; i++)
        word.text[i] = (char)(name[i] == '.' ? '_' : name[i]);
    return tp_json_put_key(json, word.text);
}

static void put_keys(tp_json_writer *json, const tp_metadata *keys, const char *prefix)
{
    tp_json_begin_object(json);
    for (const tp_metadata_item *item = keys->items.items; item != TP_END(&keys->items); item++) {
        const char *name = after_prefix(item->key, prefix);
        if (name && item->value.count <= LONGEST_LIST)
            tp_json_put_metadata_value(put_word(json, name), &item->value);
    }
    tp_json_end_object(json);
}

/* Of the tensors of the layers from `first` to before `end`; with an empty range, of those of no layer. */
static void put_shapes(tp_json_writer *json, const tp_model *gguf, uint64_t first, uint64_t end)
{
    tp_json_begin_object(json);
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        uint64_t layer;
        const char *part = tp_back_layer_part(tensor->name, &layer);
        if (part ? layer >= first && layer < end : first == end)
            tp_json_put_u64_array(put_word(json, part ? part : tensor->name), tensor->shape.dims,
                                  tensor->shape.rank);
    }
    tp_json_end_object(json);
}

static int put_rope_values(tp_json_writer *json, const tp_model *gguf, tp_error *err)
{
    float values[LONGEST_LIST];
    tp_json_begin_object(json);
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        if (!tp_starts_with(tensor->name, "rope_") || tensor->count > LONGEST_LIST)
            continue;
        TP_TRY(tp_tensor_get_floats(tensor, 0, tensor->count, values, err));
        tp_json_begin_array(put_word(json, tensor->name));
        for (size_t k = 0; k < tensor->count; k++)
            tp_json_put_float(json, values[k]);
        tp_json_end_array(json);
    }
    tp_json_end_object(json);
    return 0;
}

int tp_back_read_facts(tp_way_back *way, tp_error *err)
{
    const tp_model *gguf = way->export->gguf;
    const char *key = tp_arena_printf(way->arena, "%s.block_count", way->architecture);
    uint64_t layers;
    tp_json_writer *json;
    TP_TRY(key ? tp_hf_new_json(way->arena, 0, &json, err) : tp_fail_memory(err));
    if (!tp_value_u64(tp_metadata_find(&gguf->metadata, key), 0, &layers) || layers < 1 ||
        layers > LONGEST_LIST)
        return tp_fail_input(err, "%s: this is no language model, as %s is not there or not from 1 to %d",
                             gguf->location, key, LONGEST_LIST);
    tp_json_begin_object(json);
    put_keys(tp_json_put_key(json, "key"), &gguf->metadata, way->architecture);
    put_keys(tp_json_put_key(json, "tokenizer"), &gguf->metadata, "tokenizer.ggml");
    put_shapes(tp_json_put_key(json, "tensor"), gguf, 0, 0);
    put_shapes(tp_json_put_key(json, "any"), gguf, 0, layers);
    tp_json_begin_array(tp_json_put_key(json, "blk"));
    for (uint64_t layer = 0; layer < layers; layer++)
        put_shapes(json, gguf, layer, layer + 1);
    tp_json_end_array(json);
    TP_TRY(put_rope_values(tp_json_put_key(json, "values"), gguf, err));
    tp_json_end_object(json);
    return tp_hf_parse_json(way->arena, json, &way->facts, err);
}
