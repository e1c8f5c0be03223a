/* A recipe's "rows": tensors that are the rows of a few tokens in an embedding or an output layer. */
#include "model/architecture/mapping.h"

static int find_token(const tp_hf_mapping *mapping, const char *name, const char *token, uint64_t *id,
                      tp_error *err)
{
    const tp_value *vocabulary = tp_metadata_find(&mapping->text->metadata, "tokenizer.ggml.tokens");
    const tp_string *tokens = vocabulary->data;
    for (*id = 0; *id < vocabulary->count; ++*id)
        if (tp_string_is(tokens[*id], token))
            return 0;
    return tp_fail_input(err, "%s: the tokenizer lacks the token '%s', which %s is made from",
                         mapping->source->location, token, name);
}

static int add_rows(tp_hf_mapping *mapping, const char *name, const tp_json *definition, tp_error *err)
{
    bool holds;
    TP_TRY(tp_hf_applies(mapping, definition, &holds, err));
    if (!holds)
        return 0;
    const tp_json *tables = tp_json_get(definition, "of"), *tokens = tp_json_get(definition, "tokens");
    const tp_tensor *table = NULL;
    for (size_t i = 0; i < tp_json_count(tables) && !table; i++)
        table = tp_model_find(mapping->text, tp_json_string(tp_json_at(tables, i)).data);
    if (!table || !tp_json_count(tokens))
        return tp_fail_input(err, "%s: the rows of %s need \"tokens\", and a tensor of the model in \"of\"",
                             tp_recipe_name(mapping->recipe), name);

    uint64_t count = tp_json_count(tokens), width = tp_tensor_row_length(table), id;
    float *values = TP_NEW_ARRAY(mapping->arena, float, (count * width));
    if (!values)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        TP_TRY(find_token(mapping, name, tp_json_string(tp_json_at(tokens, i)).data, &id, err));
        TP_TRY(tp_tensor_get_floats(table, id * width, width, values + i * width, err));
    }
    if (count == 1)
        return tp_model_add_data(mapping->gguf, name, TP_TYPE_F32, 1, &width, values, err);
    return tp_model_add_data(mapping->gguf, name, TP_TYPE_F32, 2, (uint64_t[]){count, width}, values, err);
}

int tp_hf_add_token_rows(tp_hf_mapping *mapping, tp_error *err)
{
    return tp_hf_each_member(mapping, "rows", add_rows, err);
}
