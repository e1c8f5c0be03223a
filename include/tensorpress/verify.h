/* Checking an HDF5 dump of a model's tensors against a folder of golden values. */
#ifndef TENSORPRESS_VERIFY_H
#define TENSORPRESS_VERIFY_H

#include "tensorpress/core.h"

typedef enum tp_verify_mode {
    TP_VERIFY_FAKE_QUANTIZATION,
    TP_VERIFY_RECORD_MINMAX,
    TP_VERIFY_QUANTIZATION,
    TP_VERIFY_WEIGHTS_ONLY_QUANTIZATION,
} tp_verify_mode;

typedef enum tp_verify_event {
    TP_VERIFY_TENSOR,   /* the text is the name of the tensor that is checked next */
    TP_VERIFY_MISMATCH, /* a failure: values differ */
    TP_VERIFY_PROBLEM,  /* a failure: something is missing, malformed or, if strict, doubtful */
} tp_verify_event;

typedef struct tp_verify_options {
    tp_verify_mode mode;
    bool strict;       /* what is doubtful fails, and is not just a warning in the context's log */
    bool relative;     /* no absolute tolerance for real numbers, where it would swamp small scales */
    const char *junit; /* where to write the results as JUnit XML; may be NULL */
    void (*report)(void *user, tp_verify_event event, const char *text); /* may be NULL */
    void *user;
} tp_verify_options;

typedef struct tp_verify_summary {
    size_t tensors;
    uint64_t values;
    size_t failures;
    size_t warnings;
} tp_verify_summary;

/* Failures are a result, in `summary`. An error means that the dump or the folder cannot be read at all. */
TP_API int tp_verify(const char *dump, const char *golden_folder, const tp_verify_options *options,
                     const tp_context *context, tp_verify_summary *summary, tp_error *err);

#endif
