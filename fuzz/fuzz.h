/* What the fuzz targets share. docs/testing.md says how to run them. */
#ifndef TP_FUZZ_FUZZ_H
#define TP_FUZZ_FUZZ_H

#include "tensorpress/core.h"

typedef struct fuzz_target {
    const char *name;
    const char *first_file; /* in the folder "in": gets the input up to its first mark; NULL for no folder */
    void (*run)(tp_string input);
} fuzz_target;

/* Ends with an empty one. */
extern const fuzz_target fuzz_targets[];

/* Makes the current folder hold nothing but "in", with the files that `input` packs. */
void fuzz_unpack(tp_string input, const char *first_file);

void fuzz_codecs(tp_string input);

/* Ends the run if one of our promises is broken. */
void fuzz_require(bool holds, const char *promise);

#endif
