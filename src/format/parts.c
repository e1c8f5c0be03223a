#include "format/parts.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/staging.h"
#include "format/shard_name.h"

typedef struct plan {
    tp_writer *writer;
    unsigned part, part_count;
    tp_planned_file *files;
    size_t count, shard_count;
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
        *file = (tp_planned_file){tp_output_path(output), tp_output_size(output), tp_output_head(output),
                                  .entries = entries ? entries + next : NULL, .part = 1};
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

static int examine_all(const plan *p, tp_error *err)
{
    const tp_writer *writer = p->writer;
    const char *stranger = tp_outputs_first_outdated(writer->outputs);
    if (stranger)
        return tp_resume_refuse(stranger, "this job makes no file of that name", err);
    for (tp_planned_file *file = p->files; file < p->files + p->count; file++)
        TP_TRY(tp_resume_examine(writer->context, file, file->part == p->part, writer->inputs_changed, err));
    return 0;
}

static int write_file(tp_arena *arena, const tp_context *context, const tp_planned_file *file, tp_error *err)
{
    tp_outputs *outputs;
    tp_output *output;
    tp_stream stream = {.arena = arena, .context = context};
    TP_TRY(tp_outputs_new(arena, context, &outputs, err));
    TP_TRY(tp_outputs_add(outputs, file->path, file->size, &output, err));
    TP_TRY(tp_output_write(output, 0, file->head.data, file->head.size, err));
    for (const tp_stream_entry *entry = file->entries; stream.entries.count < file->entry_count; entry++)
        TP_TRY(tp_stream_add(&stream, (tp_stream_entry){entry->tensor, output, entry->offset, NULL}, err));
    TP_TRY(tp_stream_run(&stream, err));
    return tp_outputs_commit(outputs, err);
}

static int finish_file(const plan *p, const tp_planned_file *file, tp_error *err)
{
    tp_writer *writer = p->writer;
    const tp_context *context = writer->context;
    tp_arena arena = {0};
    int status = 0;
    if (!file->is_done)
        status = write_file(&arena, context, file, err);
    else if (!context->dry_run)
        status = tp_staged_clear(&arena, file->path, err);
    tp_arena_free(&arena);
    TP_TRY(status);
    if (file->is_done)
        return 0;
    writer->written.files++;
    writer->written.bytes += file->size;
    if (file->is_shard) {
        writer->written.tensors += file->entry_count;
        tp_info(context, "%s %s", context->dry_run ? "would write" : "finished", file->path);
    }
    return 0;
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
    TP_TRY(context->resume ? examine_all(&p, err) : 0);
    announce(&p);
    /* An index comes last, so that a job of one part does not look whole before it is. */
    for (int shards = 1; shards >= 0; shards--)
        for (const tp_planned_file *file = p.files; file < p.files + p.count; file++)
            if (file->part == p.part && file->is_shard == shards)
                TP_TRY(finish_file(&p, file, err));
    return 0;
}
