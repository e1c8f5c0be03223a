#include "format/safetensors/safetensors.h"

#include <stdlib.h>

#include "format/refuse.h"

static int compare_tensors(const void *a, const void *b)
{
    const tp_tensor *x = *(const tp_tensor *const *)a, *y = *(const tp_tensor *const *)b;
    int order = tp_safetensors_type_order(x->type) - tp_safetensors_type_order(y->type);
    return order ? order : strcmp(x->name, y->name);
}

static int check_tensor(const tp_tensor *tensor, tp_error *err)
{
    TP_TRY(tp_check_storable(tensor, "safetensors", tp_safetensors_type_order(tensor->type) >= 0, err));
    if (strcmp(tensor->name, TP_SAFETENSORS_METADATA) == 0)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "safetensors cannot store this name");
    return 0;
}

/* Only another safetensors file's metadata carries over. MindSpore's checksum would no longer match, and
 * transformers 4 loads nothing without a "format" that it knows. */
static void put_metadata(tp_json_writer *json, const tp_model *model)
{
    tp_json_begin_object(tp_json_put_key(json, TP_SAFETENSORS_METADATA));
    tp_string format = tp_value_string(tp_metadata_find(&model->metadata, "format"));
    bool keeps_format =
        tp_string_is(format, "tf") || tp_string_is(format, "flax") || tp_string_is(format, "mlx");
    tp_json_put_text(tp_json_put_key(json, "format"), keeps_format ? format.data : "pt");
    bool carries_over = !model->format || model->format == &tp_format_safetensors;
    for (size_t i = 0; carries_over && i < model->metadata.items.count; i++) {
        const tp_metadata_item *item = &model->metadata.items.items[i];
        bool is_text = item->value.type == TP_VALUE_STRING && !item->value.is_array;
        if (is_text && strcmp(item->key, "format") != 0 && strcmp(item->key, "crc_num") != 0)
            tp_json_put_string(tp_json_put_key(json, item->key), tp_value_string(&item->value));
    }
    tp_json_end_object(json);
}

static void put_tensor(tp_json_writer *json, const tp_tensor *tensor, uint64_t offset)
{
    tp_json_begin_object(tp_json_put_key(json, tensor->name));
    tp_json_put_text(tp_json_put_key(json, "dtype"), tp_type_name(tensor->type));
    tp_json_put_u64_array(tp_json_put_key(json, "shape"), tensor->shape.dims, tensor->shape.rank);
    tp_json_put_u64_array(tp_json_put_key(json, "data_offsets"), (uint64_t[]){offset, offset + tensor->bytes},
                          2);
    tp_json_end_object(json);
}

static int write_file(tp_writer *writer, const tp_model *model, const tp_tensor **tensors, const char *path,
                      tp_json_writer *json, tp_error *err)
{
    uint64_t data_size = 0;
    tp_json_begin_object(json);
    put_metadata(json, model);
    for (size_t i = 0; i < model->tensors.count; data_size += tensors[i++]->bytes)
        put_tensor(json, tensors[i], data_size);
    tp_json_end_object(json);
    tp_buffer_pad(&json->text, 8, ' ');
    TP_TRY(tp_buffer_check(&json->text, err));
    uint64_t length = json->text.size, offset = 8 + length;
    if (length > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: too many tensors for one header; give --max-shard-size",
                       path);

    tp_output *output;
    TP_TRY(tp_outputs_add(writer->outputs, path, offset + data_size, &output, err));
    TP_TRY(tp_output_write(output, 0, &length, sizeof length, err));
    TP_TRY(tp_output_write(output, 8, json->text.data, length, err));
    for (size_t i = 0; i < model->tensors.count; offset += tensors[i++]->bytes)
        TP_TRY(tp_stream_add(&writer->stream, (tp_stream_entry){tensors[i], output, offset, NULL}, err));
    return 0;
}

int tp_safetensors_write(tp_writer *writer, const tp_model *model, const char *path,
                         const tp_save_options *options, tp_error *err)
{
    (void)options;
    const tp_tensor **tensors = TP_NEW_ARRAY(writer->arena, const tp_tensor *, model->tensors.count);
    if (!tensors)
        return tp_fail_memory(err);
    for (size_t i = 0; i < model->tensors.count; i++) {
        tensors[i] = model->tensors.items[i];
        TP_TRY(check_tensor(tensors[i], err));
    }
    qsort((void *)tensors, model->tensors.count, sizeof(const tp_tensor *), compare_tensors);

    tp_json_writer json = {0};
    int status = write_file(writer, model, tensors, path, &json, err);
    tp_buffer_free(&json.text);
    return status;
}
