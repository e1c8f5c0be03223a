#include "package/commands.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/path.h"
#include "package/repository.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define URL_MARKS "~!$&'()*+,;=:@" /* a URL's path takes these too */

enum {
    MOST_SPELT_VALUES = 16
};

static void add_shell_word(tp_buffer *command, const char *word)
{
    bool is_plain = *word && !word[strspn(word, PLAIN "/")];
    tp_buffer_add_text(command, is_plain ? "" : "'");
    for (; *word; word++) {
        if (*word == '\'')
            tp_buffer_add_text(command, "'\\''");
        else
            tp_buffer_add(command, word, 1);
    }
    tp_buffer_add_text(command, is_plain ? "" : "'");
}

/* Floats are ones, as a model may divide by them; integers are zeros, as it may index with them. */
static void put_values(tp_json_writer *json, tp_type type, uint64_t count)
{
    tp_json_begin_array(json);
    for (uint64_t i = 0; i < count; i++) {
        if (type == TP_TYPE_STRING)
            tp_json_put_text(json, "text");
        else if (type == TP_TYPE_BOOL)
            tp_json_put_bool(json, true);
        else
            tp_json_put_u64(json, tp_type_is_float(type));
    }
    tp_json_end_array(json);
}

/* Returns how many zero bytes must follow the JSON: large inputs go that way, and 16-bit floats have to. */
static uint64_t put_input(tp_json_writer *json, tp_remarks *remarks, const tp_message *input, bool batches)
{
    const tp_config_type *type = tp_config_data_type(input);
    tp_config_list listed = tp_config_ints(remarks, input, "dims");
    int64_t dims[TP_MAX_RANK + 1] = {1};
    size_t rank = batches;
    for (size_t i = 0; i < tp_min(listed.count, TP_MAX_RANK); i++)
        dims[rank++] = listed.items[i];
    tp_config_choose_sample(dims, rank, type->type);
    uint64_t count = 1;
    for (size_t i = 0; i < rank; i++)
        count *= (uint64_t)dims[i];

    bool is_binary = count > MOST_SPELT_VALUES || type->type == TP_TYPE_F16 || type->type == TP_TYPE_BF16;
    tp_json_begin_object(json);
    tp_json_put_string(tp_json_put_key(json, "name"), tp_config_string(input, "name"));
    tp_json_put_u64_array(tp_json_put_key(json, "shape"), (const uint64_t *)dims, rank);
    tp_json_put_text(tp_json_put_key(json, "datatype"), type->request_name);
    if (is_binary) {
        tp_json_begin_object(tp_json_put_key(json, "parameters"));
        tp_json_put_u64(tp_json_put_key(json, "binary_data_size"), count * type->zero_bytes);
        tp_json_end_object(json);
    } else {
        put_values(tp_json_put_key(json, "data"), type->type, count);
    }
    tp_json_end_object(json);
    return is_binary ? count * type->zero_bytes : 0;
}

static void add_curl(tp_buffer *command, const char *name, const tp_buffer *json, uint64_t zeros)
{
    if (zeros) {
        tp_buffer_add_text(command, "{ printf %s ");
        add_shell_word(command, json->data);
        tp_buffer_printf(command, "; head -c %" PRIu64 " /dev/zero; } | ", zeros);
    }
    tp_buffer_add_text(command, "curl localhost:8000/v2/models/");
    add_shell_word(command, name);
    if (zeros) {
        tp_buffer_printf(command, "/infer -H 'Inference-Header-Content-Length: %zu' --data-binary @-",
                         json->size);
    } else {
        tp_buffer_add_text(command, "/infer -d ");
        add_shell_word(command, json->data);
    }
}

int tp_request_command(tp_remarks *remarks, const char *name, const tp_message *config, const char **command,
                       tp_error *err)
{
    *command = NULL;
    if (name[strspn(name, PLAIN URL_MARKS)]) {
        tp_note(remarks,
                "a URL cannot hold the name '%s' as it is, and Triton may not decode it; to reach the model "
                "over HTTP, give a --name of letters, digits and ._-",
                name);
        return 0;
    }
    if (!tp_config_has(config, "input"))
        return 0;
    tp_json_writer json = {0};
    const tp_message *input;
    uint64_t zeros = 0;
    tp_json_begin_object(&json);
    tp_json_begin_array(tp_json_put_key(&json, "inputs"));
    for (size_t at = 0; (input = tp_config_next(config, "input", &at));)
        if (tp_config_data_type(input) && !tp_config_int(input, "optional"))
            zeros += put_input(&json, remarks, input, tp_config_int(config, "max_batch_size") > 0);
    tp_json_end_array(&json);
    tp_json_end_object(&json);

    tp_buffer text = {.failed = json.text.failed};
    if (!text.failed)
        add_curl(&text, name, &json.text, zeros);
    tp_buffer_free(&json.text);
    *command = tp_buffer_keep(&text, remarks->arena);
    return *command ? 0 : tp_fail_memory(err);
}

/* Whether a repository has a folder that is no model, which would stop the server. */
static bool has_strangers(tp_arena *arena, const char *repository)
{
    tp_error ignored;
    tp_names names;
    (void)tp_list_subfolders(arena, repository, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        const char *folder = tp_path_join(arena, repository, names.items[i]);
        if (!folder || !tp_folder_has_config(arena, folder))
            return true;
    }
    return false;
}

static bool is_served(tp_arena *arena, const tp_package_item *item)
{
    return item->outcome == TP_PACKAGE_DONE ||
           (item->outcome == TP_PACKAGE_SKIPPED && tp_folder_has_config(arena, item->folder));
}

int tp_server_command(tp_package_result *result, tp_error *err)
{
    tp_arena *arena = &result->arena;
    tp_buffer command = {0}, models = {0};
    tp_map repositories = {0};
    bool names_models = false, any_written = false;
    tp_buffer_add_text(&command, "tritonserver");
    tp_buffer_add_text(&models, " --model-control-mode=explicit");
    for (size_t i = 0; i < result->items.count && !command.failed; i++) {
        const tp_package_item *item = &result->items.items[i];
        if (!is_served(arena, item))
            continue;
        any_written |= item->outcome == TP_PACKAGE_DONE;
        tp_buffer_add_text(&models, " --load-model=");
        add_shell_word(&models, item->name);
        const char *repository = tp_path_parent(arena, item->folder);
        if (repository && tp_map_find(&repositories, tp_string_of(repository), NULL))
            continue;
        if (!repository || tp_map_put(arena, &repositories, tp_string_of(repository), 0, err) < 0) {
            command.failed = true;
            continue;
        }
        char real[PATH_MAX];
        names_models |= has_strangers(arena, repository);
        tp_buffer_add_text(&command, " --model-repository=");
        add_shell_word(&command, realpath(repository, real) ? real : repository);
    }
    command.failed |= models.failed;
    tp_buffer_add(&command, models.data, names_models ? models.size : 0);
    tp_buffer_free(&models);
    tp_string kept;
    TP_TRY(tp_keep_text(arena, &command, &kept, err));
    result->server_command = any_written ? kept.data : NULL;
    return 0;
}
