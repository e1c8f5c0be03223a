#include "model/lora/adapter.h"

#include <math.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/regex.h"
#include "format/format.h"

#define PREFIX "base_model.model."
#define DEFAULT_NAME ".default"

/* Settings under which the adapted model is not the base with other weights. */
static const char *const unmergeable[] = {"layer_replication", "lora_bias",  "alora_invocation_tokens",
                                          "use_qalora",        "use_bdlora", "arrow_config",
                                          "kasa_config"};

bool tp_is_adapter(tp_model *model)
{
    const char *config;
    tp_error ignored;
    bool is_named_so =
        model->inputs->count && tp_starts_with(tp_path_name(model->inputs->items[0]), "adapter_model");
    bool has_prefix = model->tensors.count && tp_starts_with(model->tensors.items[0]->name, PREFIX);
    return (is_named_so || has_prefix) &&
           tp_model_side_file(model, TP_ADAPTER_CONFIG, &config, &ignored) == 0 && config;
}

static bool is_on(const tp_json *setting)
{
    return tp_json_bool(setting, false) || tp_json_count(setting);
}

static int check_config(const tp_json *config, tp_error *err)
{
    const char *kind = tp_json_text(tp_json_get(config, "peft_type"));
    if (!kind || !tp_same_name(kind, "LORA"))
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "its peft_type is %s, and only LORA adapters are read; merge it with PEFT",
                       kind ? kind : "missing");
    for (size_t i = 0; i < TP_COUNT_OF(unmergeable); i++)
        if (is_on(tp_json_get(config, unmergeable[i])))
            return tp_fail(
                err, TP_ERR_UNSUPPORTED,
                "an adapter with %s is more than a change of the base's weights, and cannot be merged",
                unmergeable[i]);
    /* PiSSA, OLoRA and their kin take their first adapter out of the base, as PEFT does again on loading. */
    const char *start = tp_json_text(tp_json_get(config, "init_lora_weights"));
    static const char *const residual[] = {"pissa", "olora", "corda", "loftq", "lora_ga", "astra"};
    for (size_t i = 0; start && i < TP_COUNT_OF(residual); i++)
        if (tp_starts_with(start, residual[i]))
            return tp_fail(
                err, TP_ERR_UNSUPPORTED,
                "it was trained on a base that '%s' had changed; save it as a plain LoRA, with PEFT's "
                "path_initial_model_for_weight_conversion",
                start);
    return 0;
}

typedef struct reader {
    tp_arena *arena;
    tp_adapter *adapter;
    tp_map index; /* of the modules */
    tp_error *err;
} reader;

static int find_module(reader *r, tp_string name, tp_lora_module **module)
{
    tp_arena *listing = r->adapter->listing;
    size_t at = r->adapter->modules.count;
    if (!tp_map_find(&r->index, name, &at)) {
        name.data = tp_arena_copy(listing, name.data, name.size);
        TP_TRY(name.data ? tp_map_put(listing, &r->index, name, at, r->err) : tp_fail_memory(r->err));
        TP_TRY(TP_PUSH(listing, &r->adapter->modules, r->err, (tp_lora_module){.name = name.data}));
    }
    *module = &r->adapter->modules.items[at];
    return 0;
}

static void cut(char *text, const char *start)
{
    const char *rest = text + strlen(start);
    memmove(text, rest, strlen(rest) + 1);
}

/* A trainer's own state_dict() has the adapter's name and the trainer's wrappers among the parts. */
static const char *name_in_model(char *name)
{
    static const char *const extras[] = {"_orig_mod.", "_checkpoint_wrapped_module.",
                                         "_fsdp_wrapped_module."};
    for (size_t i = 0; i < TP_COUNT_OF(extras); i++)
        for (char *at = name; (at = strstr(at, extras[i]));)
            cut(at, extras[i]);
    char *own = strstr(name, DEFAULT_NAME ".");
    if (own)
        cut(own, DEFAULT_NAME);
    else if (tp_ends_with(name, DEFAULT_NAME))
        name[strlen(name) - strlen(DEFAULT_NAME)] = '\0';
    return name + (tp_starts_with(name, PREFIX) ? strlen(PREFIX) : 0);
}

/* NULL without memory. */
static const tp_lora_part *part_of(tp_arena *arena, const tp_tensor *tensor)
{
    tp_lora_part *part = TP_NEW(arena, tp_lora_part);
    if (!part)
        return NULL;
    *part = (tp_lora_part){.tensor = tensor,
                           .rows = tensor->shape.dims[0],
                           .columns = tensor->count / tensor->shape.dims[0],
                           .type = tensor->type};
    part->source = tp_tensor_source(tensor, &part->offset);
    return part;
}

int tp_lora_part_open(tp_arena *arena, const tp_lora_part *part, const tp_tensor **tensor, tp_error *err)
{
    if (part->source)
        return tp_tensor_stored(arena, "adapter", part->type, &(tp_shape){2, {part->rows, part->columns}},
                                part->source, part->offset, tensor, err);
    *tensor = part->tensor;
    return 0;
}

/* A stored tensor is made anew, as the model's own may be dropped. */
static int add_saved(reader *r, const tp_tensor *tensor, const char *name)
{
    uint64_t offset;
    const tp_source *source = tp_tensor_source(tensor, &offset);
    const char *kept = tp_arena_strdup(r->arena, name), *stored = tp_arena_strdup(r->arena, tensor->name);
    if (!kept || !stored)
        return tp_fail_memory(r->err);
    if (source)
        TP_TRY(tp_tensor_stored(r->arena, stored, tensor->type, &tensor->shape, source, offset, &tensor,
                                r->err));
    TP_TRY(tp_tensor_rename(r->arena, tensor, kept, &tensor, r->err));
    return TP_PUSH(r->arena, &r->adapter->saved, r->err, tensor);
}

static int add_named(reader *r, const tp_tensor *tensor, const char *name)
{
    tp_error *err = r->err;
    static const struct {
        const char *ending;
        size_t member;
        unsigned rank;
    } parts[] = {
        {".lora_A.weight", offsetof(tp_lora_module, a), 2},
        {".lora_B.weight", offsetof(tp_lora_module, b), 2},
        {".lora_embedding_A", offsetof(tp_lora_module, a), 2},
        {".lora_embedding_B", offsetof(tp_lora_module, b), 2},
        {".lora_magnitude_vector", offsetof(tp_lora_module, magnitude), 1},
        {".lora_magnitude_vector.weight", offsetof(tp_lora_module, magnitude), 1},
        {".token_adapter.trainable_tokens_delta", offsetof(tp_lora_module, token_rows), 2},
    };
    TP_TRY(tp_tensor_check_decodable(tensor, err));
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++) {
        tp_lora_module *module;
        if (!tp_ends_with(name, parts[i].ending))
            continue;
        if (tensor->shape.rank != parts[i].rank || tensor->count == 0)
            return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                                  "the shape %s is not that of a linear layer's adapter",
                                  tp_shape_text(&tensor->shape).text);
        TP_TRY(find_module(r, (tp_string){name, strlen(name) - strlen(parts[i].ending)}, &module));
        const tp_lora_part **member = (const tp_lora_part **)((char *)module + parts[i].member);
        if (*member)
            return tp_tensor_fail(tensor, err, TP_ERR_INPUT,
                                  "is the same part of module '%s' as another tensor", module->name);
        *member = part_of(r->arena, tensor);
        module->is_embedding |= strstr(parts[i].ending, "embedding") != NULL;
        return *member ? 0 : tp_fail_memory(err);
    }
    if (strstr(name, ".lora_"))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "this part of an adapter is unknown; merge it with PEFT");
    return add_saved(r, tensor, name);
}

static int add_tensor(reader *r, const tp_tensor *tensor)
{
    size_t size = strlen(tensor->name) + 1;
    char *name = tp_malloc(size);
    int status =
        name ? add_named(r, tensor, name_in_model(memcpy(name, tensor->name, size))) : tp_fail_memory(r->err);
    tp_free(name);
    return status;
}

static tp_label shape_text(const tp_lora_part *part)
{
    return tp_shape_text(&(tp_shape){2, {part->rows, part->columns}});
}

static int check_module(const tp_adapter *adapter, const tp_lora_module *module, tp_error *err)
{
    if (module->token_rows && !module->a && !module->b)
        return 0;
    if (!module->a || !module->b)
        return tp_fail_input(err, "module '%s' lacks its lora_%c", module->name, module->a ? 'B' : 'A');
    if (module->a->rows != module->b->columns)
        return tp_fail_input(err, "module '%s': lora_A %s and lora_B %s differ in their rank", module->name,
                             shape_text(module->a).text, shape_text(module->b).text);
    if (!module->magnitude && tp_json_bool(tp_json_get(adapter->config, "use_dora"), false))
        return tp_fail_input(err, "module '%s' lacks the lora_magnitude_vector that use_dora needs",
                             module->name);
    return 0;
}

static int read_adapter(reader *r, tp_error *err)
{
    tp_adapter *adapter = r->adapter;
    TP_TRY(tp_model_side_json(adapter->model, r->arena, TP_ADAPTER_CONFIG, &adapter->config, err));
    if (!adapter->config)
        return tp_fail_input(err, "there is no " TP_ADAPTER_CONFIG ", so this is no PEFT adapter");
    TP_TRY(check_config(adapter->config, err));
    for (size_t i = 0; i < adapter->model->tensors.count; i++)
        TP_TRY(add_tensor(r, adapter->model->tensors.items[i]));
    for (size_t i = 0; i < adapter->modules.count; i++)
        TP_TRY(check_module(adapter, &adapter->modules.items[i], err));
    return adapter->modules.count ? 0 : tp_fail_input(err, "the adapter holds no lora_A and lora_B tensors");
}

int tp_adapter_read(tp_arena *arena, tp_model *model, tp_adapter *adapter, tp_error *err)
{
    *adapter = (tp_adapter){.model = model};
    TP_TRY(tp_arena_nest(arena, &adapter->listing, err));
    int status = read_adapter(&(reader){arena, adapter, .err = err}, err);
    return tp_error_at(err, status, "%s", model->location);
}

int tp_adapter_load(tp_arena *arena, const char *location, const tp_context *context, tp_adapter *adapter,
                    tp_error *err)
{
    static const char *const files[] = {"adapter_model.safetensors", "adapter_model.bin"};
    const char *path = location;
    tp_model *model;
    for (size_t i = TP_COUNT_OF(files); i-- > 0;) {
        const char *file = tp_path_join(arena, location, files[i]);
        if (!file)
            return tp_fail_memory(err);
        path = tp_path_exists(file) ? file : path;
    }
    TP_TRY(tp_model_load(arena, path, NULL, context, &model, err));
    TP_TRY(tp_adapter_read(arena, model, adapter, err));
    tp_model_drop_tensors(model);
    return 0;
}

/* As PEFT does: the first key that matches the whole end of the name. */
static int find_alpha(tp_arena *arena, const tp_json *config, const char *name, double *alpha, tp_error *err)
{
    const tp_json *patterns = tp_json_get(config, "alpha_pattern"),
                  *found = tp_json_get(config, "lora_alpha");
    for (size_t i = 0; tp_json_is(patterns, TP_JSON_OBJECT) && i < tp_json_count(patterns); i++) {
        const char *pattern = tp_arena_printf(arena, "^(.*\\.)?(%s)$", tp_json_key(patterns, i).data);
        tp_regex *regex;
        int status =
            pattern ? tp_regex_compile(arena, pattern, TP_REGEX_CASED, &regex, err) : tp_fail_memory(err);
        if (status < 0)
            return err->status = status == TP_ERR_ARGUMENT ? TP_ERR_INPUT : status;
        if (tp_regex_search(regex, name)) {
            found = tp_json_at(patterns, i);
            break;
        }
    }
    if (!tp_json_double(found, alpha) || !isfinite((float)*alpha))
        return tp_fail_input(err, TP_ADAPTER_CONFIG " gives no number as the lora_alpha of '%s'", name);
    return 0;
}

int tp_adapter_scale(const tp_adapter *adapter, const char *name, uint64_t rank, float *scale, tp_error *err)
{
    tp_arena patterns = {0};
    double alpha = 0;
    int status = find_alpha(&patterns, adapter->config, name, &alpha, err);
    tp_arena_free(&patterns);
    bool is_stabilized = tp_json_bool(tp_json_get(adapter->config, "use_rslora"), false);
    *scale = (float)(alpha / (is_stabilized ? sqrt((double)rank) : (double)rank));
    return status;
}

bool tp_adapter_lists(const tp_adapter *adapter, const char *setting, const char *name)
{
    const tp_json *list = tp_json_get(adapter->config, setting);
    for (size_t i = 0; i < tp_json_count(list); i++) {
        const char *ending = tp_json_text(tp_json_at(list, i));
        if (ending && tp_ends_with(name, ending))
            return true;
    }
    return false;
}
