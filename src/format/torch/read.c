#include "format/torch/torch.h"

#include "format/numpy_array.h"

enum {
    MAX_METADATA = 256
};

typedef struct walk {
    tp_torch_file *file;
    tp_buffer name;
    uint64_t name_bytes; /* of all tensors so far */
    unsigned depth;
} walk;

static int add_tensor(walk *w, const tp_pickle *node, tp_error *err)
{
    tp_model *model = w->file->request->model;
    w->name_bytes += w->name.size;
    if (w->name_bytes > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the tensors' names are over the limit of %s",
                       tp_size_text(TP_MAX_TEXT_BYTES).text);
    const char *name = w->name.failed ? NULL : tp_arena_copy(model->arena, w->name.data, w->name.size);
    const tp_tensor *tensor;
    TP_TRY(name ? tp_torch_make_tensor(w->file, node, name, &tensor, err) : tp_fail_memory(err));
    return tp_model_add(model, tensor, err);
}

/* A tensor's name is the keys that lead to it, joined with dots. */
static int add_tensors(walk *w, const tp_torch_tree *tree, tp_error *err)
{
    if (tree->is_tensor)
        return add_tensor(w, tree->node, err);
    if (w->depth++ == TP_MAX_NESTING)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the pickle's nesting is over the limit of %d levels",
                       TP_MAX_NESTING);
    size_t parent_size = w->name.size;
    for (size_t i = 0; i < tree->branches.count; i++) {
        const tp_torch_branch *branch = &tree->branches.items[i];
        tp_buffer_printf(&w->name, "%s%s", w->depth > 1 ? "." : "", branch->key);
        TP_TRY(tp_buffer_check(&w->name, err));
        if (branch->loops)
            return tp_fail_input(
                err,
                "'%s' contains itself, so the tensors in this cycle have no names; choose a part "
                "with --key",
                w->name.data);
        TP_TRY(add_tensors(w, branch->tree, err));
        w->name.size = parent_size;
    }
    w->depth--;
    return 0;
}

/* Plain values at the top, such as the epoch. */
static int add_metadata(tp_metadata *metadata, const tp_pickle *root, tp_error *err)
{
    for (size_t i = 0; i < tp_pickle_count(root) && root->keyed && metadata->items.count < MAX_METADATA;
         i += 2) {
        const char *key = tp_pickle_text(tp_pickle_at(root, i));
        const tp_pickle *value = tp_pickle_at(root, i + 1);
        if (key && value->kind == TP_PICKLE_INTEGER)
            TP_TRY(tp_metadata_set_scalar(metadata, key, TP_VALUE_I64, &value->integer, err));
        else if (key && value->kind == TP_PICKLE_FLOAT)
            TP_TRY(tp_metadata_set_scalar(metadata, key, TP_VALUE_F64, &value->real, err));
        else if (key && value->kind == TP_PICKLE_BOOL)
            TP_TRY(tp_metadata_set_bool(metadata, key, value->integer, err));
        else if (key && value->kind == TP_PICKLE_TEXT && value->text.data)
            TP_TRY(tp_metadata_set_string(metadata, key, value->text, err));
    }
    return 0;
}

static int check_contents(const tp_torch_file *file, const tp_torch_tree *root, tp_error *err)
{
    bool is_empty_dict = file->root->keyed && tp_pickle_count(file->root) == 0;
    if (root->tensor_count == 0 && file->has_constants)
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "this TorchScript model is frozen or traced from a function, so its weights are nameless "
            "constants; save the module's state_dict()");
    if (root->tensor_count == 0 && !is_empty_dict)
        return tp_fail_input(err, "the pickle holds no tensors");
    return 0;
}

/* Under the names by which TorchScript's code refers to them. */
static int add_constants(const tp_torch_file *file, walk *w, tp_error *err)
{
    tp_torch_file *constants = TP_NEW(file->scratch, tp_torch_file);
    const tp_torch_tree *list;
    TP_TRY(constants ? tp_torch_open_constants(file, constants, err) : tp_fail_memory(err));
    TP_TRY(tp_torch_build_tree(file->scratch, constants->root, &list, err));
    w->file = constants;
    w->depth = 1;
    for (size_t i = 0; i < list->branches.count; i++) {
        w->name.size = 0;
        tp_buffer_printf(&w->name, "CONSTANTS.c%s", list->branches.items[i].key);
        TP_TRY(add_tensors(w, list->branches.items[i].tree, err));
    }
    return 0;
}

static int read_file(tp_torch_file *file, walk *w, tp_error *err)
{
    const tp_torch_tree *root;
    tp_torch_branch chosen;
    TP_TRY(tp_torch_open(file, err));
    TP_TRY(tp_torch_build_tree(file->scratch, file->root, &root, err));
    TP_TRY(check_contents(file, root, err));
    TP_TRY(tp_torch_choose(file, root, &chosen, err));
    TP_TRY(tp_check_tensor_count(chosen.tree->tensor_count, err));
    if (chosen.tree->is_tensor)
        tp_buffer_add_text(&w->name, chosen.key ? chosen.key : TP_LONE_TENSOR_NAME);
    TP_TRY(add_tensors(w, chosen.tree, err));
    if (file->has_constants && !chosen.key)
        TP_TRY(add_constants(file, w, err));
    return add_metadata(&file->request->model->metadata, file->root, err);
}

int tp_torch_read(const tp_read_request *request, tp_error *err)
{
    tp_arena scratch = {0};
    tp_torch_file file = {.request = request, .scratch = &scratch};
    walk w = {.file = &file};
    int status = read_file(&file, &w, err);
    tp_buffer_free(&w.name);
    tp_arena_free(&scratch);
    return status;
}
