/* Samples in files that hold nothing but the tensors' bytes: one file for each input, or one for all. */
#include "run/samples.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text_file.h"
#include "kernel/kernels.h"

typedef struct sample_file {
    const char *path;
    uint64_t offset;
} sample_file;

/* One for each input of each sample. */
typedef TP_VECTOR(sample_file) sample_files;

static int read_piece(tp_arena *arena, sample_file where, void *bytes, size_t size, tp_error *err)
{
    const tp_source *source;
    TP_TRY(tp_source_open(arena, where.path, &source, err));
    return tp_source_read(source, where.offset, bytes, size, err);
}

static int read_raw(const tp_samples *samples, uint64_t sample, size_t input, float *dst, tp_worker *worker,
                    tp_error *err)
{
    const sample_file *all = samples->state;
    const tp_circle_tensor *tensor = samples->inputs->items[input];
    void *bytes = tp_worker_scratch(worker, tp_samples_bytes(tensor));
    if (!bytes)
        return tp_fail_memory(err);
    tp_arena arena = {0};
    int status = read_piece(&arena, all[sample * samples->inputs->count + input], bytes,
                            tp_samples_bytes(tensor), err);
    tp_arena_free(&arena);
    if (status == 0)
        tp_kernels_get()->decode[tensor->type](bytes, dst, tp_samples_values(tensor));
    return status;
}

/* Adds a file that holds `count` inputs of the next sample, from input `first` on. */
static int add_file(tp_arena *arena, tp_samples *samples, sample_files *all, const char *path, size_t first,
                    size_t count, tp_error *err)
{
    tp_circle_tensor *const *inputs = samples->inputs->items;
    struct stat status;
    uint64_t size = 0;
    if (stat(path, &status) != 0)
        return tp_fail_errno(err, "sample %" PRIu64 ", input %zu '%s': cannot open %s", samples->count, first,
                             inputs[first]->name, path);
    for (size_t i = first; i < first + count; i++) {
        TP_TRY(TP_PUSH(arena, all, err, (sample_file){path, size}));
        size += tp_samples_bytes(inputs[i]);
    }
    if ((uint64_t)status.st_size != size)
        return tp_fail_input(err,
                             "sample %" PRIu64 ", input %zu '%s'%s: the size of %s is %" PRIu64
                             " bytes, but %s %s%s takes %" PRIu64,
                             samples->count, first, inputs[first]->name, count > 1 ? " and the rest" : "",
                             path, (uint64_t)status.st_size, tp_circle_type_name(inputs[first]->type),
                             tp_shape_text(&inputs[first]->shape).text, count > 1 ? " with the rest" : "",
                             size);
    samples->count += first + count == samples->inputs->count;
    samples->read = read_raw;
    samples->state = all->items;
    return tp_outputs_protect(samples->outputs, path, err);
}

static int add_line(tp_arena *arena, tp_samples *samples, sample_files *all, char *line, tp_error *err)
{
    size_t inputs = samples->inputs->count;
    if (inputs == 1 || !strchr(line, ' ') || tp_path_exists(line))
        return add_file(arena, samples, all, line, 0, inputs, err);
    uint64_t sample = samples->count;
    size_t count = 0;
    for (char *rest, *path = strtok_r(line, " ", &rest); path; path = strtok_r(NULL, " ", &rest), count++)
        if (count < inputs)
            TP_TRY(add_file(arena, samples, all, path, count, 1, err));
    if (count != inputs)
        return tp_fail_input(err, "sample %" PRIu64 " lists %zu files, but the model has %zu inputs", sample,
                             count, inputs);
    return 0;
}

int tp_samples_open_list(tp_arena *arena, tp_samples *samples, tp_error *err)
{
    char *rest;
    sample_files all = {0};
    TP_TRY(tp_text_load(arena, samples->name, &rest, err));
    for (char *line; (line = tp_text_take_line(&rest));) {
        line += strspn(line, " \t");
        for (size_t size = strlen(line); size && strchr(" \t", line[size - 1]);)
            line[--size] = '\0';
        if (*line)
            TP_TRY(add_line(arena, samples, &all, line, err));
    }
    return 0;
}

int tp_samples_open_folder(tp_arena *arena, tp_samples *samples, tp_error *err)
{
    tp_names names;
    sample_files all = {0};
    TP_TRY(tp_path_list(arena, samples->name, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = tp_path_join(arena, samples->name, names.items[i]);
        struct stat status;
        if (!path)
            return tp_fail_memory(err);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            TP_TRY(add_file(arena, samples, &all, path, 0, samples->inputs->count, err));
    }
    return 0;
}
