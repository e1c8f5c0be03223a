/* What the three files behind output.h share: output_add.c decides where things go, output_file.c writes one
 * file, and output_commit.c moves them all into place. */
#ifndef TP_BASE_OUTPUT_STATE_H
#define TP_BASE_OUTPUT_STATE_H

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/output.h"

typedef struct tp_output_folder {
    const char *path;   /* as the user spelt it */
    const char *target; /* resolved */
    tp_staged *staged;  /* NULL unless it is new */
} tp_output_folder;

struct tp_output {
    const tp_outputs *outputs;
    const char *path;   /* as the caller spelt it */
    const char *target; /* resolved */
    const char *temporary;
    const tp_staged *new_folder; /* if not NULL, the file moves with that */
    tp_staged staged;            /* otherwise with this */
    int descriptor;              /* -1 if it could not be spared: each write then opens the file */
    bool is_finished;
    atomic_uint_fast64_t size;
    atomic_uint_fast64_t written;
    tp_buffer head;
};

typedef struct tp_disk_use {
    uint64_t device, bytes;
} tp_disk_use;

struct tp_outputs {
    tp_arena *arena;
    const tp_context *context;
    TP_VECTOR(tp_input) inputs;
    tp_map input_identities;
    tp_map destinations; /* by their absolute, resolved names */
    TP_VECTOR(tp_output *) files;
    TP_VECTOR(tp_output_folder) folders;
    TP_VECTOR(tp_staged *) moves;
    TP_VECTOR(tp_input) outdated;
    TP_VECTOR(tp_disk_use) disks; /* what a dry run would have taken */
    tp_names rivals;              /* of a plan */
    tp_names made_folders;
    bool is_plan, is_trial;
    bool makes_files; /* neither a plan nor a dry run */
    bool committed;
};

int tp_outputs_refuse_input(const tp_outputs *outputs, const tp_output *file, tp_error *err);
bool tp_outputs_is_input(const tp_outputs *outputs, const char *path);

/* Gives a new file its size. */
int tp_output_reserve(tp_output *file, tp_error *err);

/* In a dry run: fails where making the file and giving it its size would. */
int tp_output_rehearse(tp_outputs *outputs, const tp_output *file, tp_error *err);

/* Hands on the old file's mode, syncs and closes. */
int tp_output_finish(tp_output *file, tp_error *err);

#endif
