#include "package/rules.h"

#include <inttypes.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/words.h"

enum {
    KIND_AUTO = 0,
    KIND_GPU = 1,
    TIMEOUT_DELAY = 1
};

bool tp_rules_find_file(const tp_inspection *in, const char *folder, const char *relative, uint64_t *size)
{
    tp_error ignored;
    const char *path;
    struct stat info;
    if (tp_path_inside(in->arena, folder, relative, &path, &ignored) < 0 || stat(path, &info) != 0)
        return false;
    *size = (uint64_t)info.st_size;
    return S_ISREG(info.st_mode) && access(path, R_OK) == 0;
}

static bool is_tensorrt(const tp_message *config)
{
    return tp_string_is(tp_config_string(config, "platform"), "tensorrt_plan") ||
           tp_string_is(tp_config_string(config, "backend"), "tensorrt");
}

static bool all_valid(tp_config_list dims)
{
    for (size_t i = 0; i < dims.count; i++)
        if (dims.items[i] < 1 && dims.items[i] != -1)
            return false;
    return true;
}

/* The product up to the next -1, which it leaves `at` on. */
static uint64_t run_product(tp_config_list dims, size_t *at)
{
    uint64_t product = 1;
    for (; *at < dims.count && dims.items[*at] != -1; ++*at)
        if (!tp_multiply(product, (uint64_t)dims.items[*at], &product))
            product = UINT64_MAX;
    return product;
}

static bool same_size(tp_config_list a, tp_config_list b)
{
    for (size_t i = 0, j = 0; run_product(a, &i) == run_product(b, &j); i++, j++)
        if (i == a.count || j == b.count)
            return i == a.count && j == b.count;
    return false;
}

static void check_shape(const tp_inspection *in, const char *side, const tp_message *entry)
{
    const char *name = tp_config_string(entry, "name").data;
    const tp_message *reshape = tp_config_child(entry, "reshape");
    tp_config_list dims = tp_config_ints(in->remarks, entry, "dims"),
                   shape = tp_config_ints(in->remarks, reshape, "shape");
    bool batches = tp_config_int(in->config, "max_batch_size") > 0;
    if (dims.count == 0)
        tp_problem(in->remarks, "%s '%s': dims is empty; give its shape, and for one value dims: [ 1 ]%s",
                   side, name, batches ? " reshape { shape: [ ] }" : "");
    else if (!all_valid(dims) || !all_valid(shape))
        tp_problem(in->remarks, "%s '%s': a dimension is below 1; write -1 for a dynamic one", side, name);
    else if (reshape && shape.count == 0 && !batches)
        tp_problem(in->remarks,
                   "%s '%s': an empty reshape needs a max_batch_size above 0; remove the reshape", side,
                   name);
    else if (reshape && !same_size(dims, shape))
        tp_problem(in->remarks,
                   "%s '%s': dims and reshape differ in size; give both the same number of -1, with "
                   "equal products around them",
                   side, name);
    if (tp_config_int(entry, "format") != 0 && dims.count != 3)
        tp_problem(in->remarks, "%s '%s': an image format needs 3 dims; remove the format", side, name);
}

static void check_entries(const tp_inspection *in, const char *side)
{
    const tp_message *entry;
    for (size_t at = 0, number = 1; (entry = tp_config_next(in->config, side, &at)); number++) {
        const char *name = tp_config_string(entry, "name").data;
        tp_string labels = tp_config_string(entry, "label_filename");
        uint64_t size;
        if (!*name)
            tp_problem(in->remarks, "%s number %zu has no name; add it", side, number);
        if (!tp_config_data_type(entry))
            tp_problem(in->remarks, "%s '%s' has no data_type; add it", side, name);
        check_shape(in, side, entry);
        if (!is_tensorrt(in->config) &&
            (tp_config_int(entry, "is_shape_tensor") || tp_config_int(entry, "is_non_linear_format_io")))
            tp_problem(in->remarks,
                       "%s '%s': is_shape_tensor and is_non_linear_format_io are for TensorRT; remove them",
                       side, name);
        if (labels.size && !tp_rules_find_file(in, in->folder, labels.data, &size))
            tp_problem(in->remarks, "%s '%s': cannot read the label file '%s'; put it beside " TP_CONFIG_FILE,
                       side, name, labels.data);
    }
}

static void check_batcher(const tp_inspection *in, const tp_message *batcher)
{
    int64_t most = tp_config_int(in->config, "max_batch_size");
    tp_config_list sizes = tp_config_ints(in->remarks, batcher, "preferred_batch_size");
    for (size_t i = 0; i < sizes.count; i++)
        if (sizes.items[i] < 1 || sizes.items[i] > most)
            tp_problem(in->remarks,
                       "preferred_batch_size %" PRId64 " is not within 1 to max_batch_size, %" PRId64
                       "; change one of them",
                       sizes.items[i], most);

    uint64_t levels = (uint64_t)tp_config_int(batcher, "priority_levels");
    bool in_range = (uint64_t)tp_config_int(batcher, "default_priority_level") - 1 < levels;
    bool delays =
        tp_config_int(tp_config_child(batcher, "default_queue_policy"), "timeout_action") == TIMEOUT_DELAY;
    const tp_message *policy;
    for (size_t at = 0; (policy = tp_config_next(batcher, "priority_queue_policy", &at));) {
        in_range &= (uint64_t)tp_config_int(policy, "key") - 1 < levels;
        delays |= tp_config_int(tp_config_child(policy, "value"), "timeout_action") == TIMEOUT_DELAY;
    }
    if (levels && !in_range)
        tp_problem(in->remarks,
                   "default_priority_level or a key of priority_queue_policy is out of range; keep them "
                   "within 1 to %" PRIu64,
                   levels);
    if (tp_config_int(batcher, "preserve_ordering") && (levels > 1 || delays))
        tp_problem(
            in->remarks,
            "preserve_ordering excludes several priority levels and DELAY timeouts; remove one of them");
}

static void check_instances(const tp_inspection *in, const tp_message *group)
{
    int64_t kind = tp_config_int(group, "kind");
    if (kind == KIND_GPU || (kind == KIND_AUTO && tp_config_has(group, "gpus")))
        tp_note(in->remarks,
                "an instance group needs a GPU, so the model loads only on a machine that has it");
    else if (tp_config_has(group, "gpus"))
        tp_problem(in->remarks,
                   "an instance group lists gpus but is not KIND_GPU; remove the list or change the kind");
    if (tp_config_has(group, "profile") && !is_tensorrt(in->config))
        tp_problem(in->remarks, "an instance group has a profile, which is for TensorRT; remove it");
}

void tp_rules_of_core(const tp_inspection *in)
{
    const tp_message *config = in->config, *group;
    const char *folder = tp_path_name(in->folder);
    tp_string name = tp_config_string(config, "name");
    if (name.size && !tp_string_is(name, folder))
        tp_problem(in->remarks, "the config's name is '%s', but the folder's is '%s'; make them equal",
                   name.data, folder);
    if (tp_config_int(config, "max_batch_size") < 0)
        tp_problem(in->remarks, "max_batch_size is negative; write 0 for no batching");
    if (tp_config_int(tp_config_child(config, "response_cache"), "enable") &&
        tp_config_int(tp_config_child(config, "model_transaction_policy"), "decoupled"))
        tp_problem(in->remarks, "a decoupled model cannot use the response cache; remove response_cache");
    check_batcher(in, tp_config_child(config, "dynamic_batching"));
    for (size_t at = 0; (group = tp_config_next(config, "instance_group", &at));)
        check_instances(in, group);
    check_entries(in, "input");
    check_entries(in, "output");
}

static bool is_switch(const char *value)
{
    static const char *const words[] = {"true", "false", "on", "off", "1", "0"};
    return tp_fits_any(value, tp_same_name, TP_WORDS(words));
}

void tp_rules_of_parameters(const tp_inspection *in)
{
    const tp_message *pair;
    for (size_t at = 0; (pair = tp_config_next(in->config, "parameters", &at));) {
        const char *key = tp_config_string(pair, "key").data, *wanted = NULL;
        tp_string value = tp_config_string(tp_config_child(pair, "value"), "string_value");
        int64_t number = 0;
        bool is_number = tp_parse_i64(value, &number);
        if (strcmp(key, "execution_mode") == 0 && (!is_number || number < 0 || number > 1))
            wanted = "0 or 1";
        else if (tp_ends_with(key, "_op_thread_count") && !is_number)
            wanted = "a whole number";
        else if ((strcmp(key, "enable_mem_arena") == 0 || strcmp(key, "enable_mem_pattern") == 0) &&
                 !is_switch(value.data))
            wanted = "true or false";
        if (wanted)
            tp_problem(in->remarks, "the parameter %s is '%s'; write %s", key, value.data, wanted);
    }
}
