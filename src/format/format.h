/* A format is a descriptor. To add one, define `const tp_format tp_format_NAME = {...}` in a folder of its
 * own, and list it in registry.c. */
#ifndef TP_FORMAT_FORMAT_H
#define TP_FORMAT_FORMAT_H

#include "tensor/model.h"
#include "tensor/stream.h"

typedef struct tp_probe {
    const tp_source *source; /* for a closer look */
    const uint8_t *head;     /* the first TP_PROBE_BYTES bytes, padded with zeros */
} tp_probe;

enum {
    TP_PROBE_BYTES = 1024,
    TP_PROBE_POSSIBLE = 25, /* nothing speaks against it */
    TP_PROBE_LIKELY = 60,   /* the structure fits */
    TP_PROBE_CERTAIN = 100, /* a magic number */
};

typedef struct tp_read_request {
    tp_model *model; /* to fill; allocate from its arena */
    const tp_source *source;
    const tp_open_options *options; /* never NULL */
    const tp_context *context;
} tp_read_request;

/* All that one job writes. */
typedef struct tp_writer {
    tp_arena *arena;
    const tp_context *context; /* never NULL */
    tp_outputs *outputs;
    tp_stream stream;
    bool replaces_model; /* the output's folder holds one, whose side files go with it */

    /* With --part or --resume */
    bool by_shard, has_run;
    TP_VECTOR(const tp_model *) pinned; /* inputs from the hub, which their commit stands for */
    tp_names recorded;                  /* shards of the output's name that a job in parts has left */
    struct {
        size_t files, tensors;
        uint64_t bytes;
    } written;
} tp_writer;

typedef struct tp_format {
    const char *name;
    const char *extensions; /* lower case, separated by spaces, the usual one first */

    /* Its file in a Hugging Face folder, such as "model.safetensors", if it has one. */
    const char *folder_file;

    /* Reads and writes its own kind of shards. Other formats are sharded around them, with a JSON index. */
    bool splits_itself;

    /* Its files are a header and then tensors, with no checksums, so that a job can be done in parts. */
    bool allows_parts;

    /* Confidence, 0 to 100, from the bytes. Claim a cut-off file too, so that `read` can name the fault. */
    int (*probe)(const tp_probe *probe);

    /* Builds the index and reads no payload. The caller puts the file's name before an error. */
    int (*read)(const tp_read_request *request, tp_error *err);

    /* Refuses what it cannot store, adds its files to writer->outputs, writes their headers and adds the
     * payloads to writer->stream. If a header needs checksums, it runs the stream itself. May be NULL. */
    int (*write)(tp_writer *writer, const tp_model *model, const char *path, const tp_save_options *options,
                 tp_error *err);

    /* Adds members to the object of tp_model_details(), from model->native. May be NULL. */
    int (*describe)(const tp_model *model, tp_json_writer *json, tp_error *err);

    /* For a format that keeps scales beside its integer tensors: a model in `arena` with the real values,
     * under the names that the float model had. May be NULL. */
    int (*dequantize)(tp_arena *arena, const tp_model *model, tp_model **floats, tp_error *err);
} tp_format;

/* Ends with NULL. */
extern const tp_format *const tp_formats[];

/* By its name or one of its extensions. The error lists the formats. */
int tp_format_find(const char *name, const tp_format **format, tp_error *err);
const tp_format *tp_format_for_extension(const char *extension);

/* By the bytes; the extension only breaks a tie. The error says what the file is instead, where it can. */
int tp_format_detect(const tp_source *source, const tp_format **format, tp_error *err);

/* tp_model_open() for use inside a job: the model lives as long as `arena`. */
int tp_model_load(tp_arena *arena, const char *location, const tp_open_options *options,
                  const tp_context *context, tp_model **model, tp_error *err);

/* A job writes in three steps: init, one add for each model, commit. Freeing the arena first abandons it. */
int tp_writer_init(tp_writer *writer, tp_arena *arena, const tp_context *context, tp_error *err);

/* A job that honours the context's `part` and `resume` checks them before it opens anything, and has its
 * writer allow them before it adds anything. */
int tp_parts_check(const tp_context *context, bool is_sharded, tp_error *err);
void tp_writer_allow_parts(tp_writer *writer);

/* Keeps the model's files from being overwritten. tp_writer_add_model() does this itself. */
int tp_writer_protect(tp_writer *writer, const tp_model *model, tp_error *err);

/* Plans one model as tp_model_save() would write it. `options` may be NULL. */
int tp_writer_add_model(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_save_options *options, tp_error *err);

/* For a job that adds a model's files itself, before it does. Clears what killed runs left, and has the
 * commit remove an index of `path` with its shards. With `as_set`, for output in shards or to a folder, every
 * other earlier form of `path` goes too. */
int tp_writer_replace_model(tp_writer *writer, const char *path, bool as_set, tp_error *err);

/* These plan a copy. */
int tp_writer_copy_file(tp_writer *writer, const char *from, const char *to, tp_error *err);
int tp_writer_copy_source(tp_writer *writer, const tp_source *source, const char *to, tp_output **output,
                          tp_error *err);

/* The same for a config, a tokenizer or their like, in the folder of tp_writer_add_model(). It replaces only
 * the side file of an earlier model. Any other file in the way stays, and fails the job if it matters. */
int tp_writer_add_side_file(tp_writer *writer, const tp_source *source, const char *path, tp_error *err);

/* Streams the payloads now, for a job that has more to do before its commit. */
int tp_writer_run(tp_writer *writer, tp_error *err);

/* Streams the payloads, then makes every output visible. */
int tp_writer_commit(tp_writer *writer, tp_error *err);

/* What saving to `path` means. `folder` is NULL unless `path` names one, and `file` is then inside it. */
typedef struct tp_destination {
    const tp_format *format;
    const char *file;
    const char *folder;
} tp_destination;

int tp_destination_resolve(tp_arena *arena, const char *path, const tp_save_options *options,
                           tp_destination *destination, tp_error *err);

#endif
