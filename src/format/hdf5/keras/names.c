/* From the paths under which Keras stores variables to the names of their layers. */
#include "format/hdf5/keras/keras.h"

#include "base/path.h"
#include "base/words.h"

#define VARS "vars"

typedef struct keras_layer {
    const char *path;           /* "" for the model itself */
    struct keras_layer *parent; /* NULL for that */
    const char *place;          /* the end of `path`, below the parent */
    const char *own_name;       /* NULL if the files have none */
    bool has_namesake;          /* below the same parent */
    const char *full_name;      /* once it was needed */
    tp_keras_variables variables;
} keras_layer;

typedef struct naming {
    tp_arena *arena;
    const tp_model *model;
    tp_keras_objects objects;
    TP_VECTOR(keras_layer *) layers;
    tp_map index; /* of the layers, by path */
    tp_error *err;
} naming;

static const char *const optimizers[] = {"adadelta", "adafactor", "adagrad", "adam", "adamax",
                                         "adamw",    "ftrl",      "lamb",    "lion", "muon",
                                         "nadam",    "rmsprop",   "sgd"};

/* The innermost layer that a path lies below. The model itself is the first. */
static keras_layer *layer_above(const naming *n, const char *path)
{
    size_t at = 0;
    for (size_t length = strlen(path); length--;)
        if (path[length] == '/' && tp_map_find(&n->index, (tp_string){path, length}, &at))
            break;
    return n->layers.items[at];
}

static const char *below(const keras_layer *layer, const char *path)
{
    return path + strlen(layer->path) + (*layer->path != '\0');
}

/* What a variable is stored under in its layer, or all of `path` below the layer if it is no variable. */
static const char *key_in(const keras_layer *layer, const char *path)
{
    const char *rest = below(layer, path);
    return rest + (tp_starts_with(rest, VARS "/") ? sizeof VARS : 0);
}

/* "dense" of "dense_12". */
static const char *without_number(const naming *n, const char *name)
{
    const char *mark = strrchr(name, '_');
    uint64_t number;
    return mark && tp_parse_u64(tp_string_of(mark + 1), &number)
               ? tp_arena_copy(n->arena, name, (size_t)(mark - name))
               : name;
}

static int add_layer(naming *n, tp_string path)
{
    if (tp_map_find(&n->index, path, NULL))
        return 0; /* it goes on in another shard */
    keras_layer *layer = TP_NEW(n->arena, keras_layer);
    if (!layer || !(layer->path = tp_arena_copy(n->arena, path.data, path.size)))
        return tp_fail_memory(n->err);
    TP_TRY(tp_map_put(n->arena, &n->index, tp_string_of(layer->path), n->layers.count, n->err));
    return TP_PUSH(n->arena, &n->layers, n->err, layer);
}

static int describe_layer(const naming *n, keras_layer *layer)
{
    const char *key = tp_arena_printf(n->arena, "%s/" VARS "@name", layer->path);
    size_t at;
    if (!key)
        return tp_fail_memory(n->err);
    const tp_json *object =
        tp_map_find(&n->objects.index, tp_string_of(layer->path), &at) ? n->objects.all.items[at] : NULL;
    tp_keras_variables *v = &layer->variables;
    tp_string name = tp_value_string(tp_metadata_find(&n->model->metadata, key));
    v->config = tp_json_get(object, "config");
    name = name.size ? name : tp_json_string(tp_json_get(v->config, "name"));
    layer->own_name = name.size ? name.data : NULL;
    layer->parent = layer_above(n, layer->path);
    layer->place = below(layer->parent, layer->path);
    v->attribute = tp_path_name(layer->place);
    if (name.size && !(v->name = without_number(n, name.data)))
        return tp_fail_memory(n->err);
    if (!object && v->attribute == layer->place)
        return 0;
    v->kind = object ? tp_keras_snake_case(n->arena, tp_json_text(tp_json_get(object, "class_name")))
                     : without_number(n, v->attribute);
    return v->kind ? 0 : tp_fail_memory(n->err);
}

/* An optimizer's first variable counts its steps. tf.keras saves its running metrics too. */
static bool is_training_state(const keras_layer *layer)
{
    for (; layer->parent; layer = layer->parent) {
        const tp_keras_variables *v = &layer->variables;
        bool counts = v->first && v->first->shape.rank == 0 && tp_type_is_integer(v->first->type);
        if (strcmp(layer->path, "optimizer") == 0 || tp_starts_with(layer->path, "metrics/") ||
            (counts && (strstr(layer->place, "opt") ||
                        (v->name && tp_fits_any(v->name, tp_same_name, TP_WORDS(optimizers))))))
            return true;
    }
    return false;
}

static const char *short_name(const keras_layer *layer)
{
    if (layer->own_name && !is_training_state(layer))
        return layer->own_name;
    return layer->place + (tp_starts_with(layer->place, "layers/") ? sizeof "layers" : 0);
}

/* Only a Functional or a Sequential model insists on different names. */
static int find_namesakes(naming *n)
{
    tp_map names = {0};
    for (size_t i = 1, other; i < n->layers.count; i++) {
        keras_layer *layer = n->layers.items[i];
        const char *key = tp_arena_printf(n->arena, "%p %s", (void *)layer->parent, short_name(layer));
        if (key && tp_map_find(&names, tp_string_of(key), &other))
            layer->has_namesake = n->layers.items[other]->has_namesake = true;
        TP_TRY(key ? tp_map_put(n->arena, &names, tp_string_of(key), i, n->err) : tp_fail_memory(n->err));
    }
    return 0;
}

static int find_layers(naming *n, const tp_names *groups)
{
    TP_TRY(add_layer(n, tp_string_of("")));
    for (size_t i = 0; i < groups->count; i++)
        if (tp_ends_with(groups->items[i], "/" VARS))
            TP_TRY(add_layer(n, (tp_string){groups->items[i], strlen(groups->items[i]) - sizeof VARS}));
    for (size_t i = 0; i < n->model->tensors.count; i++) {
        const tp_tensor *tensor = n->model->tensors.items[i];
        keras_layer *layer = layer_above(n, tensor->name);
        layer->variables.count++;
        if (strcmp(key_in(layer, tensor->name), "0") == 0)
            layer->variables.first = tensor;
        if (strcmp(key_in(layer, tensor->name), "1") == 0)
            layer->variables.second = tensor;
    }
    for (size_t i = 1; i < n->layers.count; i++)
        TP_TRY(describe_layer(n, n->layers.items[i]));
    return find_namesakes(n);
}

/* With a slash at its end. NULL when memory runs out. */
static const char *full_name(const naming *n, keras_layer *layer)
{
    if (!layer->parent || layer->full_name)
        return layer->parent ? layer->full_name : "";
    const char *above = full_name(n, layer->parent);
    if (above)
        layer->full_name =
            tp_arena_printf(n->arena, "%s%s/", above, layer->has_namesake ? layer->place : short_name(layer));
    return layer->full_name;
}

/* The model's own variables have no layer, and keep their paths. */
static int name_tensor(const naming *n, const tp_tensor **tensor)
{
    keras_layer *layer = layer_above(n, (*tensor)->name);
    tp_string key = tp_string_of(key_in(layer, (*tensor)->name)), known = {0};
    uint64_t number;
    if (!layer->parent)
        return 0;
    if (tp_parse_u64(key, &number))
        known = tp_keras_variable_name(&layer->variables, number);
    key = known.size ? known : key;
    const char *above = full_name(n, layer);
    const char *name = above ? tp_arena_printf(n->arena, "%s%.*s", above, (int)key.size, key.data) : NULL;
    return name ? tp_tensor_rename(n->arena, *tensor, name, tensor, n->err) : tp_fail_memory(n->err);
}

static bool is_left_out(const naming *n, const tp_open_options *options, const char *path)
{
    size_t at;
    bool is_layer = tp_map_find(&n->index, tp_string_of(path), &at);
    return !options->with_optimizer &&
           is_training_state(is_layer ? n->layers.items[at] : layer_above(n, path));
}

/* Groups and attributes belong to the stored paths, and go with them. */
static int keep_surroundings(const naming *n, const tp_open_options *options, tp_model *model,
                             tp_hdf5_index *index)
{
    size_t kept = 0;
    for (size_t i = 0; options->keras_paths && i < index->groups.count; i++)
        if (!is_left_out(n, options, index->groups.items[i]))
            index->groups.items[kept++] = index->groups.items[i];
    index->groups.count = kept;
    model->metadata = (tp_metadata){.arena = model->arena};
    for (size_t i = 0; i < n->model->metadata.items.count; i++) {
        const tp_metadata_item *item = &n->model->metadata.items.items[i];
        if (options->keras_paths ? !is_left_out(n, options, item->key) : !strchr(item->key, '@'))
            TP_TRY(tp_metadata_set(&model->metadata, item->key, item->value, n->err));
    }
    return 0;
}

int tp_keras_name_tensors(const tp_read_request *request, tp_hdf5_index *index, const tp_json *config,
                          tp_error *err)
{
    const tp_open_options *options = request->options;
    tp_model *model = request->model, stored = *model;
    naming n = {.arena = model->arena, .model = &stored, .err = err};
    if (options->key)
        return 0; /* "." takes every tensor under its path */
    TP_TRY(tp_keras_find_objects(n.arena, config, &n.objects, err));
    TP_TRY(find_layers(&n, &index->groups));
    memset(&model->tensors, 0, sizeof model->tensors);
    model->tensor_index = (tp_map){0};
    bool has_names = false;
    for (size_t i = 0; i < stored.tensors.count; i++) {
        const tp_tensor *tensor = stored.tensors.items[i];
        has_names |= layer_above(&n, tensor->name)->own_name || !layer_above(&n, tensor->name)->parent;
        if (is_left_out(&n, options, tensor->name))
            continue;
        TP_TRY(options->keras_paths ? 0 : name_tensor(&n, &tensor));
        TP_TRY(tp_model_add(model, tensor, err));
    }
    size_t left_out = stored.tensors.count - model->tensors.count;
    if (left_out)
        tp_info(request->context,
                "%s: leaving aside the optimizer's state (%zu tensor%s); --with-optimizer keeps it",
                model->location, left_out, tp_plural(left_out));
    if (!has_names && model->tensors.count && !options->keras_paths)
        tp_info(request->context,
                "%s: an older Keras wrote no names of layers here, so they go by their classes; a .keras "
                "file has them",
                model->location);
    return keep_surroundings(&n, options, model, index);
}
