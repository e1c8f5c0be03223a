/* Samples that have files of their own: one for each input, or one for all. A file is numpy's if its name
 * says so, and else holds nothing but the values. */
#include <inttypes.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text_file.h"
#include "base/words.h"
#include "format/format.h"
#include "run/samples.h"

/* It holds `count` inputs of a sample, from `first` on. */
typedef struct sample_file {
    const char *path;
    size_t first, count;
} sample_file;

typedef struct sample_files {
    tp_arena *arena;
    tp_outputs *outputs;
    tp_samples *samples;
    TP_VECTOR(sample_file) files;
    TP_VECTOR(size_t) starts; /* each sample's first file */
} sample_files;

static int open_numpy(tp_arena *arena, const tp_samples *samples, const sample_file *file,
                      const tp_tensor **tensors, tp_error *err)
{
    const tp_ports inputs = {samples->inputs.items + file->first, file->count, 0};
    tp_model *arrays;
    TP_TRY(tp_model_load(arena, file->path, NULL, samples->context, &arrays, err));
    for (size_t i = 0; i < inputs.count; i++) {
        int status = tp_samples_find_array(arrays, &inputs, i, &tensors[i], err);
        if (status == 0)
            status = tp_samples_check_tensor(tensors[i], &inputs.items[i], err);
        TP_TRY(tp_error_at(err, status, "%s: input %zu '%s'", file->path, file->first + i,
                           inputs.items[i].name));
    }
    return 0;
}

/* Where the model takes any length, the size of a file cannot show that it holds something else. */
static int refuse_other_kinds(const char *path, const tp_port *input, tp_error *err)
{
    static const char *const kinds[] = {"bmp", "csv", "flac",        "jpeg", "jpg",  "json", "jsonl",
                                        "md",  "mp3", "ogg",         "onnx", "opus", "pb",   "pkl",
                                        "png", "pt",  "safetensors", "tsv",  "txt",  "wav"};
    bool takes_any_length = false;
    for (unsigned i = input->rank > 1; i < input->rank; i++)
        takes_any_length |= input->dims[i] == TP_DYNAMIC;
    if (!takes_any_length || !tp_fits_any(tp_path_extension(path), tp_same_name, TP_WORDS(kinds)))
        return 0;
    return tp_fail_input(
        err,
        "%s: a .%s file is no sample; prepare the values as the model takes them, and save them "
        "with numpy.save",
        path, tp_path_extension(path));
}

/* Inputs that share a file have their smallest shapes, since nothing tells where one ends. */
static int open_raw(tp_arena *arena, const tp_samples *samples, const sample_file *file,
                    const tp_tensor **tensors, tp_error *err)
{
    const tp_port *inputs = samples->inputs.items + file->first;
    const tp_source *source;
    uint64_t offset = 0;
    TP_TRY(refuse_other_kinds(file->path, inputs, err));
    TP_TRY(tp_source_open(arena, file->path, &source, err));
    if (file->count > 1 && source->size != samples->bytes)
        return tp_fail_input(err, "%s: its size is %" PRIu64 " bytes, but %s %s with the rest takes %" PRIu64,
                             file->path, source->size, tp_array_type_name(inputs->type),
                             tp_port_shape_text(inputs).text, samples->bytes);
    for (size_t i = 0; i < file->count; offset += tensors[i++]->bytes) {
        tp_shape shape = tp_port_shape(&inputs[i], 1);
        int status = file->count > 1 ? 0 : tp_samples_shape_of_bytes(inputs, source->size, &shape, err);
        TP_TRY(tp_error_at(err, status, "%s: input %zu '%s'", file->path, file->first, inputs->name));
        TP_TRY(tp_tensor_stored(arena, inputs[i].name, inputs[i].type, &shape, source, offset, &tensors[i],
                                err));
    }
    return 0;
}

/* Gives a tensor for each of the file's inputs. */
static int open_file(tp_arena *arena, const tp_samples *samples, const sample_file *file,
                     const tp_tensor ***tensors, tp_error *err)
{
    bool is_numpy = tp_ends_with_nocase(file->path, ".npy") || tp_ends_with_nocase(file->path, ".npz");
    if (!(*tensors = TP_NEW_ARRAY(arena, const tp_tensor *, file->count)))
        return tp_fail_memory(err);
    return (is_numpy ? open_numpy : open_raw)(arena, samples, file, *tensors, err);
}

static int read_files(const tp_samples *samples, uint64_t sample, tp_arena *arena, tp_array *inputs,
                      tp_worker *worker, tp_error *err)
{
    const sample_files *all = samples->state;
    const sample_file *file = &all->files.items[all->starts.items[sample]];
    for (size_t done = 0; done < samples->inputs.count; done += file++->count) {
        const tp_tensor **tensors;
        TP_TRY(open_file(arena, samples, file, &tensors, err));
        for (size_t i = 0; i < file->count; i++)
            TP_TRY(tp_samples_read_tensor(arena, tensors[i], 0, tensors[i]->type, &tensors[i]->shape,
                                          &inputs[done + i], worker, err));
    }
    return 0;
}

static int add_file(sample_files *all, sample_file file, tp_error *err)
{
    tp_samples *samples = all->samples;
    tp_arena scratch = {0};
    const tp_tensor **tensors;
    int status = open_file(&scratch, samples, &file, &tensors, err);
    tp_arena_free(&scratch);
    TP_TRY(tp_error_at(err, status, "sample %" PRIu64, samples->count));
    if (file.first == 0)
        TP_TRY(TP_PUSH(all->arena, &all->starts, err, all->files.count));
    TP_TRY(TP_PUSH(all->arena, &all->files, err, file));
    samples->count += file.first + file.count == samples->inputs.count;
    return tp_outputs_protect(all->outputs, file.path, err);
}

static int add_line(sample_files *all, char *line, tp_error *err)
{
    size_t inputs = all->samples->inputs.count;
    if (inputs == 1 || !strchr(line, ' ') || tp_path_exists(line))
        return add_file(all, (sample_file){line, 0, inputs}, err);
    uint64_t sample = all->samples->count;
    size_t count = 0;
    for (char *rest, *path = strtok_r(line, " ", &rest); path; path = strtok_r(NULL, " ", &rest), count++)
        if (count < inputs)
            TP_TRY(add_file(all, (sample_file){path, count, 1}, err));
    if (count != inputs)
        return tp_fail_input(err, "sample %" PRIu64 " lists %zu files, but the model has %zu inputs", sample,
                             count, inputs);
    return 0;
}

static int begin(tp_arena *arena, tp_outputs *outputs, tp_samples *samples, sample_files **all, tp_error *err)
{
    if (!(*all = TP_NEW(arena, sample_files)))
        return tp_fail_memory(err);
    **all = (sample_files){.arena = arena, .outputs = outputs, .samples = samples};
    samples->read = read_files;
    samples->state = *all;
    return 0;
}

int tp_samples_open_list(tp_arena *arena, tp_outputs *outputs, tp_samples *samples, tp_error *err)
{
    char *rest;
    sample_files *all;
    TP_TRY(begin(arena, outputs, samples, &all, err));
    TP_TRY(tp_text_load(arena, samples->name, &rest, err));
    for (char *line; (line = tp_text_take_line(&rest));) {
        line += strspn(line, " \t");
        for (size_t size = strlen(line); size && strchr(" \t", line[size - 1]);)
            line[--size] = '\0';
        if (*line)
            TP_TRY(add_line(all, line, err));
    }
    return 0;
}

int tp_samples_open_folder(tp_arena *arena, tp_outputs *outputs, tp_samples *samples, tp_error *err)
{
    tp_names names;
    sample_files *all;
    TP_TRY(begin(arena, outputs, samples, &all, err));
    TP_TRY(tp_path_list(arena, samples->name, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = tp_path_join(arena, samples->name, names.items[i]);
        struct stat status;
        if (!path)
            return tp_fail_memory(err);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            TP_TRY(add_file(all, (sample_file){path, 0, samples->inputs.count}, err));
    }
    return 0;
}
