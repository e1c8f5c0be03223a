/* Which files a job makes, where each really goes, and what it must leave alone. */
#include "base/output_state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

static void release(void *object)
{
    tp_outputs *outputs = object;
    for (size_t i = 0; i < outputs->files.count; i++) {
        tp_output *file = outputs->files.items[i];
        if (file->descriptor >= 0)
            close(file->descriptor);
        tp_buffer_free(&file->head);
    }
    for (size_t i = 0; i < outputs->moves.count; i++)
        tp_staged_release(outputs->moves.items[i]);
    for (size_t i = outputs->made_folders.count; i-- > 0 && !outputs->committed;)
        rmdir(outputs->made_folders.items[i]);
}

int tp_outputs_new(tp_arena *arena, const tp_context *context, tp_outputs **outputs, tp_error *err)
{
    *outputs = TP_NEW(arena, tp_outputs);
    if (!*outputs)
        return tp_fail_memory(err);
    **outputs = (tp_outputs){.arena = arena, .context = tp_context_or_default(context)};
    (*outputs)->makes_files = !(*outputs)->context->dry_run;
    return tp_arena_defer(arena, release, *outputs, err);
}

void tp_outputs_only_plan(tp_outputs *outputs)
{
    outputs->is_plan = true;
    outputs->makes_files = false;
}

void tp_outputs_only_try(tp_outputs *outputs)
{
    outputs->is_trial = true;
}

bool tp_outputs_is_input(const tp_outputs *outputs, const char *path)
{
    tp_stamp stamp;
    return tp_stamp_of_path(path, &stamp) &&
           tp_map_find(&outputs->input_identities, tp_stamp_identity(&stamp), NULL);
}

int tp_outputs_protect(tp_outputs *outputs, const char *path, tp_error *err)
{
    tp_input *input = TP_NEW(outputs->arena, tp_input);
    if (!input || !(input->path = tp_arena_strdup(outputs->arena, path)))
        return tp_fail_memory(err);
    if (!tp_stamp_of_path(path, &input->stamp))
        return 0;
    TP_TRY(TP_PUSH(outputs->arena, &outputs->inputs, err, *input));
    return tp_map_put(outputs->arena, &outputs->input_identities, tp_stamp_identity(&input->stamp), 0, err);
}

int tp_outputs_refuse_input(const tp_outputs *outputs, const tp_output *file, tp_error *err)
{
    if (!tp_outputs_is_input(outputs, file->target))
        return 0;
    return tp_fail_input(err, "%s: the output would overwrite an input; choose another name", file->path);
}

/* One text for every spelling of a name. */
static int key_of(tp_arena *arena, const char *path, tp_string *key, tp_error *err)
{
    const char *folder = tp_path_parent(arena, path);
    TP_TRY(folder ? tp_path_resolve_fully(arena, folder, &folder, err) : tp_fail_memory(err));
    if (!(path = tp_path_join(arena, folder, tp_path_name(path))))
        return tp_fail_memory(err);
    *key = tp_string_of(path);
    return 0;
}

bool tp_outputs_has(const tp_outputs *outputs, const char *path)
{
    tp_string key;
    tp_error ignored; /* in doubt a file is ours, and so is not removed */
    return key_of(outputs->arena, path, &key, &ignored) < 0 || tp_map_find(&outputs->destinations, key, NULL);
}

static int note_destination(tp_outputs *outputs, const tp_output *file, tp_error *err)
{
    tp_string name, target;
    TP_TRY(key_of(outputs->arena, file->path, &name, err));
    TP_TRY(key_of(outputs->arena, file->target, &target, err));
    if (tp_map_find(&outputs->destinations, target, NULL))
        return tp_fail_input(err, "%s: two outputs have this name", file->path);
    TP_TRY(tp_map_put(outputs->arena, &outputs->destinations, name, 0, err));
    return tp_map_put(outputs->arena, &outputs->destinations, target, 0, err);
}

static int check_kind(const char *path, const char *target, bool is_folder, tp_error *err)
{
    struct stat old;
    if (!*path)
        return tp_fail(err, TP_ERR_ARGUMENT, "the output's name is empty");
    const char *name = tp_path_name(path);
    if (!is_folder && (tp_ends_with(path, "/") || strcmp(name, ".") == 0 || strcmp(name, "..") == 0))
        return tp_fail_input(err, "%s: names a folder, but this output is a file; add its name", path);
    /* A link such as /dev/stdout leads somewhere only for the system. */
    if (stat(path, &old) != 0 && stat(target, &old) != 0)
        return errno == ENAMETOOLONG || errno == ENOTDIR ? tp_fail_errno(err, "%s: cannot create", path) : 0;
    if (is_folder ? S_ISDIR(old.st_mode) : S_ISREG(old.st_mode))
        return 0;
    return tp_fail_input(err, "%s: exists and is not a %s; choose another name", path,
                         is_folder ? "folder" : "plain file");
}

/* Also those that only the spelling passes through, as "build" in "build/../out". */
static int make_parents(tp_outputs *outputs, const char *path, const char *target, tp_error *err)
{
    TP_TRY(tp_path_make_parents(outputs->arena, target, &outputs->made_folders, err));
    return strstr(path, "..") ? tp_path_make_parents(outputs->arena, path, &outputs->made_folders, err) : 0;
}

int tp_outputs_clear_rival(tp_outputs *outputs, const char *path, tp_error *err)
{
    /* Until a plan is complete, this may be the file of another part of the same job. */
    if (outputs->is_plan)
        return TP_PUSH(outputs->arena, &outputs->rivals, err, path);
    if (tp_outputs_has(outputs, path))
        return 0;
    tp_claim claim;
    TP_TRY(tp_claim_init(&claim, outputs->arena, path, NULL, err));
    return outputs->makes_files ? tp_claim_clear(&claim, err) : tp_claim_check_free(&claim, err);
}

static int stage_folder(tp_outputs *outputs, tp_output_folder *folder, tp_error *err)
{
    tp_staged *staged = folder->staged = TP_NEW(outputs->arena, tp_staged);
    if (!staged)
        return tp_fail_memory(err);
    *staged = (tp_staged){.is_folder = true, .if_taken = TP_IF_TAKEN_FAIL};
    TP_TRY(tp_claim_init(&staged->claim, outputs->arena, folder->target, NULL, err));
    TP_TRY(TP_PUSH(outputs->arena, &outputs->moves, err, staged));
    return tp_staged_create_folder(staged, err);
}

int tp_outputs_add_folder(tp_outputs *outputs, const char *path, tp_error *err)
{
    tp_output_folder folder = {.path = tp_path_trim(outputs->arena, path)};
    TP_TRY(folder.path ? tp_path_resolve(outputs->arena, path, &folder.target, err) : tp_fail_memory(err));
    TP_TRY(check_kind(folder.path, folder.target, true, err));
    if (outputs->makes_files)
        TP_TRY(make_parents(outputs, folder.path, folder.target, err));
    if (outputs->makes_files && !tp_path_exists(folder.target))
        TP_TRY(stage_folder(outputs, &folder, err));
    else
        TP_TRY(tp_outputs_clear_rival(outputs, folder.target, err));
    return TP_PUSH(outputs->arena, &outputs->folders, err, folder);
}

/* The rest of `path` after `folder`, or NULL. Both are spelt as by tp_path_join(). */
static const char *part_below(const char *path, const char *folder)
{
    if (strcmp(folder, ".") == 0)
        return *path == '/' || tp_starts_with(path, "../") ? NULL : path;
    size_t length = strlen(folder) - tp_ends_with(folder, "/");
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static int find_in_folder(tp_arena *arena, tp_output *file, const tp_output_folder *folder, const char *rest,
                          tp_error *err)
{
    const char *direct = tp_path_join(arena, folder->target, rest);
    TP_TRY(direct ? tp_path_locate(arena, direct, &file->target, err) : tp_fail_memory(err));
    if (strcmp(direct, file->target) != 0 && !part_below(file->target, folder->target))
        return tp_fail_input(err, "%s: a link leads this out of the output's folder, to %s; remove the link",
                             file->path, file->target);
    file->new_folder = folder->staged;
    file->temporary = folder->staged ? tp_path_join(arena, folder->staged->claim.temporary, rest) : NULL;
    return folder->staged && !file->temporary ? tp_fail_memory(err) : 0;
}

static int find_target(const tp_outputs *outputs, tp_output *file, tp_error *err)
{
    for (size_t i = 0; i < outputs->folders.count; i++) {
        const char *rest = part_below(file->path, outputs->folders.items[i].path);
        if (rest)
            return find_in_folder(outputs->arena, file, &outputs->folders.items[i], rest, err);
    }
    TP_TRY(tp_path_resolve(outputs->arena, file->path, &file->target, err));
    /* Other revisions share a blob of the Hugging Face cache, so it is the link that gets replaced. */
    return tp_path_is_blob(file->target) ? tp_path_locate(outputs->arena, file->path, &file->target, err) : 0;
}

static int create_file(tp_outputs *outputs, tp_output *file, tp_error *err)
{
    if (file->new_folder) {
        TP_TRY(tp_claim_check_held(&file->new_folder->claim, err));
        TP_TRY(tp_path_make_parents(outputs->arena, file->temporary, &outputs->made_folders, err));
        file->descriptor = open(file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        return file->descriptor < 0 ? tp_fail_errno(err, "%s: cannot create", file->path) : 0;
    }
    TP_TRY(tp_claim_init(&file->staged.claim, outputs->arena, file->target, NULL, err));
    file->temporary = file->staged.claim.temporary;
    TP_TRY(TP_PUSH(outputs->arena, &outputs->moves, err, &file->staged));
    TP_TRY(make_parents(outputs, file->path, file->target, err));
    return tp_staged_create_file(&file->staged, &file->descriptor, err);
}

/* `target` is NULL if it is still to be found. */
static int add(tp_outputs *outputs, const char *path, const char *target, uint64_t size, tp_output **output,
               tp_error *err)
{
    tp_output *file = *output = TP_NEW(outputs->arena, tp_output);
    const char *copy = tp_arena_strdup(outputs->arena, path);
    if (!file || !copy)
        return tp_fail_memory(err);
    *file = (tp_output){.outputs = outputs, .path = copy, .target = target, .descriptor = -1, .size = size};
    TP_TRY(target ? 0 : find_target(outputs, file, err));
    TP_TRY(tp_outputs_refuse_input(outputs, file, err));
    TP_TRY(check_kind(path, file->target, false, err));
    TP_TRY(note_destination(outputs, file, err));
    TP_TRY(TP_PUSH(outputs->arena, &outputs->files, err, file));
    if (!outputs->makes_files)
        return outputs->is_plan || outputs->is_trial ? 0 : tp_output_rehearse(outputs, file, err);
    TP_TRY(create_file(outputs, file, err));
    return tp_output_reserve(file, err);
}

int tp_outputs_add(tp_outputs *outputs, const char *path, uint64_t size, tp_output **output, tp_error *err)
{
    return add(outputs, path, NULL, size, output, err);
}

int tp_outputs_add_bytes(tp_outputs *outputs, const char *path, const void *data, size_t size, tp_error *err)
{
    tp_output *file;
    TP_TRY(tp_outputs_add(outputs, path, size, &file, err));
    return tp_output_write(file, 0, data, size, err);
}

int tp_outputs_add_planned(tp_outputs *outputs, const tp_output *planned, tp_output **output, tp_error *err)
{
    TP_TRY(add(outputs, planned->path, planned->target, tp_output_size(planned), output, err));
    tp_output_set_if_taken(*output, planned->staged.if_taken);
    return tp_output_write(*output, 0, planned->head.data, planned->head.size, err);
}

int tp_outputs_remove(tp_outputs *outputs, const char *path, tp_error *err)
{
    tp_input old = {0};
    TP_TRY(tp_path_locate(outputs->arena, path, &old.path, err));
    (void)tp_stamp_of_path(old.path, &old.stamp);
    return TP_PUSH(outputs->arena, &outputs->outdated, err, old);
}

const tp_input *tp_outputs_inputs(const tp_outputs *outputs, size_t *count)
{
    *count = outputs->inputs.count;
    return outputs->inputs.items;
}

size_t tp_outputs_count(const tp_outputs *outputs)
{
    return outputs->files.count;
}

uint64_t tp_outputs_bytes(const tp_outputs *outputs)
{
    uint64_t total = 0;
    for (size_t i = 0; i < outputs->files.count; i++)
        total += tp_output_size(outputs->files.items[i]);
    return total;
}

const tp_output *tp_outputs_file(const tp_outputs *outputs, size_t index)
{
    return outputs->files.items[index];
}
