#include "run/llama/runnable.h"

#include "format/gguf/gguf.h"
#include "format/shard_name.h"

bool tp_runnable_needs_copy(const tp_model *source, const tp_model *gguf)
{
    return gguf != source || source->format != &tp_format_gguf || source->remote;
}

/* llama.cpp opens a split model by its first shard alone. */
static const char *first_file(tp_arena *arena, const tp_model *source)
{
    const tp_gguf_files *files = source->native;
    const char *path = source->inputs->items[0];
    tp_shard_name name;
    bool is_split = files->split.count > 1 && tp_shard_name_parse(path, &name);
    return is_split ? tp_shard_name_format(arena, &name, 1) : path;
}

static int write_copy(tp_arena *arena, const tp_model *gguf, const char *scratch_path,
                      const tp_context *context, const char **path, tp_error *err)
{
    tp_context *real = tp_arena_copy(arena, tp_context_or_default(context), sizeof *real);
    tp_writer writer;
    tp_gguf_split split;
    if (!real)
        return tp_fail_memory(err);
    real->dry_run = false;
    real->no_sync = true;
    TP_TRY(tp_writer_init(&writer, arena, real, err));
    TP_TRY(tp_gguf_split_by_size(arena, gguf, 0, &split, err));
    TP_TRY(tp_gguf_write_split(&writer, gguf, scratch_path, &split, false, err));
    TP_TRY(tp_writer_run(&writer, err));
    *path = tp_output_temporary_path(tp_outputs_file(writer.outputs, 0));
    return 0;
}

static double setting(const tp_model *gguf, const char *key, double fallback)
{
    double number;
    return tp_value_double(tp_gguf_setting(gguf, key), 0, &number) ? number : fallback;
}

bool tp_runnable_is_embedder(const tp_model *gguf)
{
    return setting(gguf, "pooling_type", 0) > 0 || setting(gguf, "attention.causal", 1) == 0 ||
           tp_string_is(tp_gguf_architecture(gguf), "t5encoder");
}

int tp_runnable_prepare(tp_arena *arena, const tp_model *source, const tp_model *gguf,
                        const char *scratch_path, const tp_context *context, tp_runnable *runnable,
                        tp_error *err)
{
    if (tp_string_is(tp_value_string(tp_metadata_find(&gguf->metadata, "general.type")), "imatrix"))
        return tp_fail_input(err, "%s: a statistics file, not a model", gguf->location);
    if (tp_gguf_architecture(gguf).size == 0)
        return tp_fail_input(err, "%s: names no architecture, so llama.cpp cannot run it", gguf->location);
    *runnable = (tp_runnable){.gguf = gguf, .embeds = tp_runnable_is_embedder(gguf)};
    for (size_t i = 0; i < gguf->tensors.count; i++)
        runnable->has_f16 |= gguf->tensors.items[i]->type == TP_TYPE_F16;
    if (tp_runnable_needs_copy(source, gguf))
        return write_copy(arena, gguf, scratch_path, context, &runnable->path, err);
    runnable->path = first_file(arena, source);
    return runnable->path ? 0 : tp_fail_memory(err);
}
