/* Writing a SavedModel's folder. */
#include "format/savedmodel/savedmodel.h"

#include "base/checked.h"
#include "base/path.h"
#include "codec/pbtxt.h"
#include "format/message_file.h"

enum {
    DEEPEST_ASSET = 32 /* a link to a folder above it would never end */
};

typedef enum part_kind {
    PART_FOREIGN,
    PART_WRITTEN,
    PART_COPIED,
    PART_FINGERPRINT, /* identifies the model as it was exported */
} part_kind;

static part_kind kind_of(const char *name)
{
    static const struct {
        const char *name;
        part_kind kind;
    } parts[] = {{"saved_model.pb", PART_WRITTEN},   {"saved_model.pbtxt", PART_WRITTEN},
                 {"variables", PART_WRITTEN},        {"assets", PART_COPIED},
                 {"assets.extra", PART_COPIED},      {"debug", PART_COPIED},
                 {"keras_metadata.pb", PART_COPIED}, {"fingerprint.pb", PART_FINGERPRINT}};
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++)
        if (strcmp(name, parts[i].name) == 0)
            return parts[i].kind;
    return PART_FOREIGN;
}

/* Whether there is nothing at `path` but folders, and what a killed job left in them. */
static int is_hollow(tp_arena *arena, const char *path, unsigned depth, bool *hollow, tp_error *err)
{
    const char *name = tp_path_name(path);
    tp_names names;
    *hollow = tp_is_claim_name(name) || strcmp(name, TP_LOST_AND_FOUND) == 0;
    if (*hollow || !tp_path_is_folder(path) || tp_path_is_link(path) || depth > DEEPEST_ASSET)
        return 0;
    TP_TRY(tp_path_list_all(arena, path, &names, err));
    *hollow = true;
    for (size_t i = 0; i < names.count && *hollow; i++) {
        const char *inner = tp_path_join(arena, path, names.items[i]);
        TP_TRY(inner ? is_hollow(arena, inner, depth + 1, hollow, err) : tp_fail_memory(err));
    }
    return 0;
}

static int check_replaceable(tp_arena *arena, const char *folder, tp_error *err)
{
    tp_names names;
    TP_TRY(tp_path_list_all(arena, folder, &names, err));
    const char *first = NULL, *foreign = NULL;
    bool has_graphs = false, hollow;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *path = tp_path_join(arena, folder, name);
        TP_TRY(path ? is_hollow(arena, path, 0, &hollow, err) : tp_fail_memory(err));
        if (hollow)
            continue;
        first = first ? first : name;
        has_graphs |= tp_starts_with(name, "saved_model.pb");
        if (!foreign && kind_of(name) == PART_FOREIGN)
            foreign = name;
    }
    if (!first || (has_graphs && !foreign))
        return 0;
    return tp_fail_input(
        err,
        "%s: the output folder holds something other than a SavedModel ('%s'); choose a new or empty folder",
        folder, foreign ? foreign : first);
}

static int clear_leftovers(tp_writer *writer, const char *folder, tp_error *err)
{
    tp_names claimed = {0};
    TP_TRY(writer->context->dry_run ? 0 : tp_claims_sweep(writer->arena, folder, &claimed, err));
    for (size_t i = 0; i < claimed.count; i++) {
        const char *path = tp_path_join(writer->arena, folder, claimed.items[i]);
        TP_TRY(path ? tp_outputs_clear_rival(writer->outputs, path, err) : tp_fail_memory(err));
    }
    return 0;
}

/* Has the commit remove the old model's files that the new one lacks. Links are not followed. */
static int remove_old(tp_writer *writer, const char *path, unsigned depth, tp_error *err)
{
    tp_names names = {0};
    if (!tp_path_is_link(path) && depth <= DEEPEST_ASSET) {
        TP_TRY(clear_leftovers(writer, path, err));
        TP_TRY(tp_path_list_if_possible(writer->arena, path, &names, err));
    }
    bool is_variables = depth == 1 && strcmp(tp_path_name(path), "variables") == 0;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *inner = tp_path_join(writer->arena, path, name);
        if (tp_is_claim_name(name) || (depth == 0 && kind_of(name) == PART_FOREIGN) ||
            (is_variables && !tp_starts_with(name, "variables.")))
            continue;
        TP_TRY(inner ? remove_old(writer, inner, depth + 1, err) : tp_fail_memory(err));
    }
    return depth ? tp_outputs_remove(writer->outputs, path, err) : 0;
}

int tp_savedmodel_claim(tp_writer *writer, const tp_savedmodel *saved, const char *folder, tp_error *err)
{
    const char *real;
    TP_TRY(tp_path_resolve(writer->arena, folder, &real, err));
    if (tp_path_same_file(real, saved->model->folder))
        return tp_fail_input(err, "%s: the output is the same folder as the input; choose another", folder);
    TP_TRY(tp_writer_protect(writer, saved->model, err));
    if (tp_path_is_folder(real))
        TP_TRY(check_replaceable(writer->arena, real, err));
    TP_TRY(tp_outputs_add_folder(writer->outputs, folder, err));
    return remove_old(writer, real, 0, err);
}

static int copy_tree(tp_writer *writer, const tp_savedmodel *saved, const char *folder, const char *relative,
                     unsigned depth, tp_error *err)
{
    const char *from, *to = tp_path_join(writer->arena, folder, relative);
    int status =
        to ? tp_path_inside(writer->arena, saved->model->folder, relative, &from, err) : tp_fail_memory(err);
    TP_TRY(tp_error_at(err, status, "%s", saved->model->folder));
    if (!tp_path_is_folder(from))
        return tp_writer_copy_file(writer, from, to, err);
    if (depth == DEEPEST_ASSET)
        return tp_fail_input(err, "%s: folders are nested deeper than the limit of %d", from, DEEPEST_ASSET);
    tp_names names;
    TP_TRY(tp_path_list_all(writer->arena, from, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *inner = tp_path_join(writer->arena, relative, names.items[i]);
        if (inner && tp_is_claim_name(names.items[i])) /* our own output, if it is to go here */
            continue;
        TP_TRY(inner ? copy_tree(writer, saved, folder, inner, depth + 1, err) : tp_fail_memory(err));
    }
    return 0;
}

static int copy_other_parts(tp_writer *writer, const tp_savedmodel *saved, const char *folder, tp_error *err)
{
    tp_names names;
    TP_TRY(tp_path_list(writer->arena, saved->model->folder, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        part_kind kind = kind_of(names.items[i]);
        if (kind == PART_COPIED || (kind == PART_FINGERPRINT && !saved->edited))
            TP_TRY(copy_tree(writer, saved, folder, names.items[i], 0, err));
        else if (kind == PART_FOREIGN)
            tp_info(writer->context, "%s: '%s' is no part of a SavedModel, and is not copied",
                    saved->model->folder, names.items[i]);
    }
    return 0;
}

static int write_text(tp_writer *writer, const tp_message *root, const char *path, tp_error *err)
{
    tp_buffer text = {0};
    int status = tp_pbtxt_print(&text, root, err);
    if (status == 0)
        status = tp_outputs_add_bytes(writer->outputs, path, text.data, text.size, err);
    tp_buffer_free(&text);
    return status;
}

int tp_savedmodel_write(tp_writer *writer, const tp_savedmodel *saved, const char *folder, tp_error *err)
{
    const char *graphs =
        tp_path_join(writer->arena, folder, saved->is_text ? "saved_model.pbtxt" : "saved_model.pb");
    const char *prefix = tp_path_join(writer->arena, folder, "variables/variables");
    if (!graphs || !prefix)
        return tp_fail_memory(err);
    if (saved->is_text)
        TP_TRY(write_text(writer, saved->root, graphs, err));
    else
        TP_TRY(tp_writer_add_message(writer, saved->root, graphs, err));
    TP_TRY(copy_other_parts(writer, saved, folder, err));
    return saved->bundle ? tp_bundle_write(writer, saved->bundle, prefix, err) : 0;
}
