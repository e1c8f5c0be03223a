/* What the fuzz targets share. docs/testing.md says how to run them. */
#ifndef TP_FUZZ_FUZZ_H
#define TP_FUZZ_FUZZ_H

#include "base/memory.h"

typedef struct fuzz_target {
    const char *name;
    const char *first_file; /* in the folder "in": gets the input up to its first mark; NULL for no folder */
    void (*parse)(tp_arena *arena, const char *path); /* for every input; `path` is that file or the folder */
    void (*run)(tp_string input); /* whole jobs, for a share of the inputs; for all if there is no `parse` */
} fuzz_target;

/* Ends with an empty one. */
extern const fuzz_target fuzz_targets[];

extern const tp_context fuzz_context;
extern tp_error fuzz_error;

/* Makes the folder "in" hold just the files that `input` packs. Returns the file's path if there is one. */
const char *fuzz_unpack(tp_string input, const char *first_file);
/* Says that a job may have left files behind. */
void fuzz_expect_litter(void);

void fuzz_codecs(tp_string input);
void fuzz_parse_model(tp_arena *arena, const char *path);
void fuzz_parse_imatrix(tp_arena *arena, const char *path);
void fuzz_parse_config(tp_arena *arena, const char *path);
void fuzz_parse_tokenizer(tp_arena *arena, const char *path);
void fuzz_parse_recipe(tp_arena *arena, const char *path);
void fuzz_parse_triton(tp_arena *arena, const char *path);

/* Ends the run if one of our promises is broken. */
void fuzz_require(bool holds, const char *promise);
bool fuzz_succeeded(int status);

#endif
