/* A Hugging Face folder before it is written: lazy weights, and text files in memory. */
#ifndef TP_MODEL_BACK_FILES_H
#define TP_MODEL_BACK_FILES_H

#include "tensor/model.h"

typedef struct tp_hf_file {
    const char *name; /* its path inside the folder */
    tp_string text;
} tp_hf_file;

typedef TP_VECTOR(tp_hf_file) tp_hf_files;

/* The job sets the fields down to `type`. */
typedef struct tp_hf_export {
    tp_arena *arena;
    const tp_context *context;
    tp_model *gguf;
    tp_type type; /* that the weights will have; TP_TYPE_NONE if they keep theirs */

    tp_model *model;   /* lazy, with quantized tensors decoded to F32 */
    tp_hf_files files; /* the config, the tokenizer and their like */
} tp_hf_export;

/* Borrows `name` and `text`. A NULL name is a failure to allocate it. */
int tp_hf_add_file(tp_arena *arena, tp_hf_files *files, const char *name, tp_string text, tp_error *err);

/* A writer whose text lives as long as the arena. */
int tp_hf_new_json(tp_arena *arena, unsigned indented_levels, tp_json_writer **json, tp_error *err);

/* Ends the outermost object of such a writer, and adds the text as a file. */
int tp_hf_add_json(tp_arena *arena, tp_hf_files *files, const char *name, tp_json_writer *json,
                   tp_error *err);

/* Parses a copy of what has been written. */
int tp_hf_parse_json(tp_arena *arena, const tp_json_writer *json, const tp_json **parsed, tp_error *err);

/* 2 as 2.0, since transformers checks that a real number is not an integer. */
void tp_hf_put_real(tp_json_writer *json, double number);

#endif
