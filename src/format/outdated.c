/* What a model replaces besides the files that it writes: its own earlier forms, which a loader would take in
 * its place or mix with it. A name alone proves nothing. A shard is of an earlier form only if an index, the
 * headers of its whole set or a record of ours says so. */
#include "format/format.h"

#include "base/path.h"
#include "format/shard_name.h"
#include "format/shard_record.h"

typedef struct survey {
    tp_writer *writer;
    tp_arena scratch;
    const char *folder; /* resolved */
    const char *whole;  /* the name of the model as one file */
    tp_error *err;
} survey;

static bool is_shard_of(const char *name, const char *whole)
{
    tp_shard_name found, wanted = tp_shard_name_for(whole, 0);
    return tp_shard_name_parse(name, &found) && tp_string_equal(found.stem, wanted.stem) &&
           strcmp(found.suffix, wanted.suffix) == 0;
}

static bool is_form_of(const char *name, const char *whole)
{
    const char *rest = tp_starts_with(name, whole) ? name + strlen(whole) : NULL;
    return rest ? !*rest || strcmp(rest, TP_INDEX_SUFFIX) == 0 : is_shard_of(name, whole);
}

static int remove_file(survey *s, const char *name)
{
    const char *path = name ? tp_path_join(&s->scratch, s->folder, name) : NULL;
    if (!path)
        return tp_fail_memory(s->err);
    return tp_path_is_taken(path) && !tp_path_is_folder(path)
               ? tp_outputs_remove(s->writer->outputs, path, s->err)
               : 0;
}

/* What cannot be read proves nothing. */
static int unless_out_of_memory(int status)
{
    return status == TP_ERR_MEMORY ? status : 0;
}

/* The index goes last, so that a run that is killed leaves the proof for the next. */
static int remove_indexed_set(survey *s)
{
    const char *name = tp_arena_printf(&s->scratch, "%s" TP_INDEX_SUFFIX, s->whole);
    const char *path = name ? tp_path_join(&s->scratch, s->folder, name) : NULL;
    const tp_json *index = NULL;
    if (!path)
        return tp_fail_memory(s->err);
    if (!tp_path_exists(path))
        return 0;
    int status = tp_json_load(&s->scratch, path, &index, s->err);
    TP_TRY(unless_out_of_memory(status));
    const tp_json *weight_map = status == 0 ? tp_json_get(index, "weight_map") : NULL;
    tp_map seen = {0};
    for (size_t i = 0; i < tp_json_count(weight_map); i++) {
        const char *shard = tp_json_text(tp_json_at(weight_map, i));
        if (!shard || !is_shard_of(shard, s->whole) || tp_map_find(&seen, tp_string_of(shard), NULL))
            continue;
        TP_TRY(tp_map_put(&s->scratch, &seen, tp_string_of(shard), 0, s->err));
        TP_TRY(remove_file(s, shard));
    }
    return remove_file(s, name);
}

/* For a format that splits itself, and whose reader so checks that each shard belongs to the first. */
static int remove_split_set(survey *s, const char *name)
{
    const tp_format *format = tp_format_for_extension(tp_path_extension(name));
    tp_shard_name first;
    if (!format || !format->splits_itself || !tp_shard_name_parse(name, &first) || first.number != 1)
        return 0;
    tp_model *model;
    const char *path = tp_path_join(&s->scratch, s->folder, name);
    int status = path ? tp_model_open(&model, path, NULL, NULL, s->err) : tp_fail_memory(s->err);
    if (status < 0)
        return unless_out_of_memory(status);
    bool is_whole = model->format == format && model->inputs->count >= first.total;
    tp_model_free(model);
    for (uint64_t number = 1; is_whole && number <= first.total; number++)
        TP_TRY(remove_file(s, tp_shard_name_format(&s->scratch, &first, number)));
    return 0;
}

/* A job in parts keeps its own records, and leaves the shards of another such job alone. */
static int remove_recorded_shard(survey *s, const char *name)
{
    tp_writer *writer = s->writer;
    tp_shard_record record;
    const char *path = tp_path_join(&s->scratch, s->folder, name);
    TP_TRY(path ? tp_shard_record_read(&s->scratch, path, &record, s->err) : tp_fail_memory(s->err));
    if (!record.shard || !is_form_of(record.shard, s->whole))
        return 0;
    if (!writer->by_shard) {
        TP_TRY(record.is_current ? remove_file(s, record.shard) : 0);
        return remove_file(s, name);
    }
    if (!record.is_current)
        return 0;
    const char *shard = tp_path_join(writer->arena, s->folder, record.shard);
    return shard ? TP_PUSH(writer->arena, &writer->recorded, s->err, shard) : tp_fail_memory(s->err);
}

static int remove_sets(survey *s)
{
    tp_names names;
    TP_TRY(tp_path_list_if_possible(&s->scratch, s->folder, &names, s->err));
    for (size_t i = 0; i < names.count; i++) {
        if (tp_starts_with(names.items[i], TP_RECORD_PREFIX))
            TP_TRY(remove_recorded_shard(s, names.items[i]));
        else if (is_shard_of(names.items[i], s->whole))
            TP_TRY(remove_split_set(s, names.items[i]));
    }
    return remove_file(s, s->whole);
}

static int clear_leftovers(survey *s)
{
    tp_writer *writer = s->writer;
    tp_names claimed = {0};
    if (!writer->context->dry_run)
        TP_TRY(tp_claims_sweep(&s->scratch, s->folder, &claimed, s->err));
    for (size_t i = 0; i < claimed.count; i++) {
        if (!is_form_of(claimed.items[i], s->whole))
            continue;
        const char *path = tp_path_join(writer->arena, s->folder, claimed.items[i]);
        TP_TRY(path ? tp_outputs_clear_rival(writer->outputs, path, s->err) : tp_fail_memory(s->err));
    }
    return 0;
}

static int replace(survey *s, const char *path, bool as_set)
{
    const char *folder = tp_path_parent(&s->scratch, path);
    TP_TRY(folder ? tp_path_resolve(&s->scratch, folder, &s->folder, s->err) : tp_fail_memory(s->err));
    TP_TRY(clear_leftovers(s));
    TP_TRY(as_set ? remove_sets(s) : 0);
    return remove_indexed_set(s);
}

int tp_writer_replace_model(tp_writer *writer, const char *path, bool as_set, tp_error *err)
{
    survey s = {.writer = writer, .whole = tp_path_name(path), .err = err};
    int status = replace(&s, path, as_set);
    tp_arena_free(&s.scratch);
    return status;
}
