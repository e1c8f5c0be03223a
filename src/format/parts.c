#include "format/parts.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/fingerprint.h"
#include "base/path.h"
#include "format/shard_name.h"
#include "format/shard_record.h"

typedef struct plan {
    tp_writer *writer;
    unsigned part, part_count;
    tp_planned_file *files;
    size_t count, shard_count;
    uint64_t job; /* its fingerprint; 0 if that is not known */
    const tp_planned_file *last_written;
} plan;

/* A shard to hand out, or a part with what it has been given. */
typedef struct load {
    uint64_t values;
    size_t index;
} load;

int tp_parts_check(const tp_context *context, bool is_sharded, tp_error *err)
{
    context = tp_context_or_default(context);
    if (context->part > context->part_count || (context->part_count && !context->part))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "part %u of %u is out of range: in --part K/N, K goes from 1 to N", context->part,
                       context->part_count);
    if (tp_context_works_by_shard(context) && !is_sharded)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "%s needs sharded GGUF or safetensors output, as from --max-shard-size 5GB",
                       context->part_count ? "--part" : "--resume");
    return 0;
}

/* Writers add the tensors of one file before they start the next. */
static int list_files(plan *p, tp_error *err)
{
    const tp_writer *writer = p->writer;
    const tp_stream_entry *entries = writer->stream.entries.items;
    p->count = tp_outputs_count(writer->outputs);
    p->files = TP_NEW_ARRAY(writer->arena, tp_planned_file, p->count);
    if (!p->files)
        return tp_fail_memory(err);
    for (size_t i = 0, next = 0; i < p->count; i++) {
        const tp_output *output = tp_outputs_file(writer->outputs, i);
        tp_planned_file *file = &p->files[i];
        tp_shard_name name;
        *file = (tp_planned_file){output,
                                  tp_output_path(output),
                                  tp_output_size(output),
                                  tp_output_head(output),
                                  .entries = entries ? entries + next : NULL,
                                  .part = 1};
        TP_TRY(strstr(file->path, "..") ? tp_path_locate(writer->arena, file->path, &file->path, err) : 0);
        for (; entries && next < writer->stream.entries.count && entries[next].output == output; next++)
            file->entry_count++;
        file->is_shard =
            tp_shard_name_parse(file->path, &name) || tp_format_for_extension(tp_path_extension(file->path));
        p->shard_count += file->is_shard;
    }
    if (p->shard_count < 2 && p->writer->context->part_count)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--part needs sharded output, but all fits in one file of %s; lower --max-shard-size",
                       tp_size_text(tp_outputs_bytes(writer->outputs)).text);
    return 0;
}

static bool is_lighter(load a, load b)
{
    return a.values != b.values ? a.values < b.values : a.index < b.index;
}

static int heaviest_first(const void *a, const void *b)
{
    const load *x = a, *y = b;
    return (x->values != y->values ? x->values > y->values : x->index < y->index) ? -1 : 1;
}

/* Restores a heap whose top has grown. */
static void sink(load *heap, size_t count)
{
    load top = heap[0];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_lighter(heap[child + 1], heap[child]);
        if (!is_lighter(heap[child], top))
            break;
        heap[at] = heap[child];
    }
    heap[at] = top;
}

/* The heaviest shard that is left goes to the part with the least to do. Work is counted in values, since a
 * shard of a leaner type holds more of them. */
static int share_out(const plan *p, tp_error *err)
{
    size_t busy_parts = tp_min(p->part_count, p->shard_count), count = 0;
    load *shards = TP_NEW_ARRAY(p->writer->arena, load, p->shard_count);
    load *parts = TP_NEW_ARRAY(p->writer->arena, load, busy_parts);
    if (!shards || !parts)
        return tp_fail_memory(err);
    for (size_t i = 0; i < busy_parts; i++)
        parts[i].index = i + 1;
    for (size_t i = 0; i < p->count; i++) {
        if (!p->files[i].is_shard)
            continue;
        shards[count] = (load){1, i};
        for (size_t t = 0; t < p->files[i].entry_count; t++)
            shards[count].values += p->files[i].entries[t].tensor->count;
        count++;
    }
    qsort(shards, count, sizeof *shards, heaviest_first);
    for (size_t i = 0; i < count; i++) {
        p->files[shards[i].index].part = (unsigned)parts[0].index;
        parts[0].values += shards[i].values;
        sink(parts, busy_parts);
    }
    return 0;
}

static bool is_pinned(const tp_writer *writer, const char *path)
{
    for (size_t i = 0; i < writer->pinned.count; i++)
        if (tp_starts_with(path, writer->pinned.items[i]->folder))
            return true;
    return false;
}

/* Of all that the bytes depend on: the program, the options and the inputs. The headers come for free. */
static uint64_t fingerprint_of(const plan *p)
{
    const tp_writer *writer = p->writer;
    uint64_t job = tp_fingerprint_add(writer->context->options_fingerprint, tp_string_of(TP_VERSION));
    size_t count;
    const tp_input *inputs = tp_outputs_inputs(writer->outputs, &count);
    for (size_t i = 0; i < count; i++)
        if (!is_pinned(writer, inputs[i].path))
            job = tp_fingerprint_add_file(job, &inputs[i].stamp);
    for (size_t i = 0; i < writer->pinned.count; i++) {
        const char *path = writer->pinned.items[i]->path, *commit = strstr(path, "/snapshots/");
        job = tp_fingerprint_add(job, tp_string_of(commit ? commit : path));
    }
    for (size_t i = 0; i < p->count; i++)
        if (p->files[i].is_shard)
            job = tp_fingerprint_add(job, p->files[i].head);
    return job;
}

static int refuse_other_sets(const plan *p, tp_error *err)
{
    const tp_writer *writer = p->writer;
    const char *stranger = writer->context->resume ? tp_outputs_first_outdated(writer->outputs) : NULL;
    for (size_t i = 0; !stranger && i < writer->recorded.count; i++)
        if (!tp_outputs_has(writer->outputs, writer->recorded.items[i]))
            stranger = writer->recorded.items[i];
    return stranger ? tp_resume_refuse(writer->context, stranger, "this job makes no file of that name", err)
                    : 0;
}

/* The files that the other parts have finished must be this job's, or ours would complete a mix. */
static int examine_others(const plan *p, tp_error *err)
{
    const tp_context *context = p->writer->context;
    bool first_is_done = true, first_is_in_doubt = false;
    for (tp_planned_file *file = p->files; file < p->files + p->count; file++) {
        if (!file->is_shard || file->part == p->part)
            continue;
        TP_TRY(tp_resume_examine(context, file, p->job, err));
        first_is_done &= file->part != 1 || file->is_done;
        first_is_in_doubt |= file->part == 1 && file->was_compared;
    }
    /* Two jobs can agree in the shards of part 1, and not in its config or its index. */
    for (tp_planned_file *file = p->files; first_is_done && first_is_in_doubt && file < p->files + p->count;
         file++) {
        if (file->is_shard || !tp_path_exists(file->path))
            continue;
        TP_TRY(tp_resume_examine(context, file, p->job, err));
        if (!file->is_done)
            return tp_resume_refuse(context, file->path, "its contents differ", err);
    }
    return 0;
}

static int examine_ours(const plan *p, tp_error *err)
{
    for (tp_planned_file *file = p->files; file < p->files + p->count; file++)
        TP_TRY(file->part == p->part ? tp_resume_examine(p->writer->context, file, p->job, err) : 0);
    return 0;
}

static int write_file(tp_arena *arena, const plan *p, const tp_planned_file *file, tp_error *err)
{
    const tp_context *context = p->writer->context;
    tp_outputs *outputs;
    tp_output *output;
    tp_stream stream = {.arena = arena, .context = context};
    TP_TRY(tp_outputs_new(arena, context, &outputs, err));
    TP_TRY(tp_outputs_add_planned(outputs, file->output, &output, err));
    for (const tp_stream_entry *entry = file->entries; stream.entries.count < file->entry_count; entry++)
        TP_TRY(tp_stream_add(&stream, (tp_stream_entry){entry->tensor, output, entry->offset, NULL}, err));
    TP_TRY(tp_stream_run(&stream, err));
    if (file->is_shard && !context->dry_run) {
        TP_TRY(tp_outputs_finish(outputs, err)); /* which settles its time */
        TP_TRY(
            tp_shard_record_add(arena, outputs, file->path, tp_output_temporary_path(output), p->job, err));
    }
    return tp_outputs_commit(outputs, err);
}

/* Clears what a killed run left of a finished file, and spares the next run the comparison. */
static int keep_file(tp_arena *arena, const plan *p, const tp_planned_file *file, tp_error *err)
{
    tp_outputs *outputs;
    const char *record = tp_shard_record_path(arena, file->path);
    TP_TRY(record ? tp_outputs_new(arena, p->writer->context, &outputs, err) : tp_fail_memory(err));
    TP_TRY(tp_outputs_clear_rival(outputs, file->path, err));
    TP_TRY(tp_outputs_clear_rival(outputs, record, err));
    if (file->is_shard && file->was_compared && p->job)
        TP_TRY(tp_shard_record_add(arena, outputs, file->path, file->path, p->job, err));
    return tp_outputs_commit(outputs, err);
}

static int finish_file(plan *p, const tp_planned_file *file, tp_error *err)
{
    tp_writer *writer = p->writer;
    const tp_context *context = writer->context;
    tp_arena arena = {0};
    int status = file->is_done ? keep_file(&arena, p, file, err) : write_file(&arena, p, file, err);
    tp_arena_free(&arena);
    if (status < 0 || file->is_done)
        return status;
    p->last_written = file;
    writer->written.files++;
    writer->written.bytes += file->size;
    if (file->is_shard) {
        writer->written.tensors += file->entry_count;
        tp_info(context, "%s %s", context->dry_run ? "would write" : "finished", file->path);
    }
    return 0;
}

static int finish_files(plan *p, bool shards, tp_error *err)
{
    for (const tp_planned_file *file = p->files; file < p->files + p->count; file++)
        TP_TRY(file->part == p->part && file->is_shard == shards ? finish_file(p, file, err) : 0);
    return 0;
}

/* Parts of two jobs that start together see nothing of each other. The later to finish does, and takes back a
 * shard, so that the set cannot pass for whole. */
static int examine_others_again(const plan *p, tp_error *err)
{
    if (!p->last_written || p->writer->context->dry_run)
        return 0;
    int status = examine_others(p, err);
    if (status == TP_ERR_INPUT)
        unlink(p->last_written->path);
    return status;
}

static void announce(const plan *p)
{
    size_t ours = 0, done = 0;
    for (const tp_planned_file *file = p->files; file < p->files + p->count; file++) {
        ours += file->is_shard && file->part == p->part;
        done += file->is_shard && file->part == p->part && file->is_done;
    }
    const tp_context *context = p->writer->context;
    if (context->part_count)
        tp_info(context, "part %u of %u has %zu of the %zu shards", p->part, p->part_count, ours,
                p->shard_count);
    if (context->resume)
        tp_info(context, "keeping %zu finished shard%s; %zu left to write", done, tp_plural(done),
                ours - done);
}

int tp_parts_write(tp_writer *writer, tp_error *err)
{
    const tp_context *context = writer->context;
    plan p = {writer, .part = (unsigned)tp_max(context->part, 1),
              .part_count = (unsigned)tp_max(context->part_count, 1)};
    TP_TRY(list_files(&p, err));
    TP_TRY(share_out(&p, err));
    p.job = context->options_fingerprint ? fingerprint_of(&p) : 0;
    TP_TRY(tp_outputs_check_inputs(writer->outputs, err));
    TP_TRY(refuse_other_sets(&p, err));
    TP_TRY(context->resume ? examine_ours(&p, err) : 0);
    TP_TRY(examine_others(&p, err));
    announce(&p);
    TP_TRY(finish_files(&p, true, err));
    TP_TRY(examine_others_again(&p, err));
    /* An index comes last, so that a job of one part does not look whole before it is. */
    return finish_files(&p, false, err);
}
