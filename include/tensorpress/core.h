/* What every call shares: errors, and the context that a job runs in.
 *
 * Conventions of the whole API:
 * - A call that can fail returns 0 or a negative tp_status, and fills its tp_error.
 * - What comes through an out-parameter is the caller's to free. What a getter returns is borrowed.
 * - In an options struct zero means the default, so start from `= {0}`. NULL stands for all defaults.
 * - The library never prints and never exits. */
#ifndef TENSORPRESS_CORE_H
#define TENSORPRESS_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TP_VERSION "0.2.0" /* CMake and the wheel read it here */

/* The shared library exports the functions that have this mark, and nothing else. */
#ifdef __cplusplus
#define TP_API extern "C" __attribute__((visibility("default")))
#else
#define TP_API __attribute__((visibility("default")))
#endif

typedef enum tp_status {
    TP_OK = 0,
    TP_ERR_ARGUMENT = -1,    /* the request itself is wrong, whatever the files hold */
    TP_ERR_INPUT = -2,       /* an input is damaged, incomplete or does not fit the request */
    TP_ERR_UNSUPPORTED = -3, /* an input is sound, but needs something that we do not do */
    TP_ERR_IO = -4,          /* the system or the network refused */
    TP_ERR_MEMORY = -5,
    TP_ERR_CANCELLED = -6,
} tp_status;

typedef struct tp_error {
    tp_status status;
    /* Names the file, the tensor and the cause. Safe to print: text from files is already escaped. */
    char message[16384];
} tp_error;

/* Bytes that may hold a NUL, as a token of a vocabulary can. */
typedef struct tp_string {
    const char *data;
    size_t size;
} tp_string;

typedef enum tp_log_level {
    TP_LOG_WARNING,
    TP_LOG_INFO,
} tp_log_level;

/* How a job runs. Callbacks may be NULL. A job calls them from any of its threads, but never two at once. */
typedef struct tp_context {
    unsigned threads; /* 0: every core */
    bool no_sync;     /* do not wait for outputs to reach the disk */
    bool dry_run;     /* check and plan everything, write nothing */
    void (*log)(void *user, tp_log_level level, const char *message);
    /* `done` and `total` count bytes, or tokens while a language model runs ("generating", "calibrating",
     * "probing" and "evaluating"); a total of 0 only asks whether to go on. Returning false cancels the
     * job and removes its unfinished output. */
    bool (*progress)(void *user, const char *stage, uint64_t done, uint64_t total);
    void *user;

    /* Read hf: weights by ranges, and never store them. `user` must then outlive the model. */
    bool stream;

    /* For sharded GGUF and safetensors from tp_quantize(), tp_convert() and tp_model_save(). With either,
     * each shard appears as soon as it is complete. */
    unsigned part, part_count; /* write only share `part`, from 1, of the shards; 0 of 0 for all */
    bool resume;               /* keep the shards that this same job has finished */
    /* Stands for every option that decides the output, and for the files that those name. It lets a record
     * beside a shard vouch for it. With 0, a shard is made again and compared before it is kept or joined. */
    uint64_t options_fingerprint;

    bool allow_mismatch; /* write a model even if its runtime will run it differently from the original */
} tp_context;

/* The version of the library in use, which can be newer than TP_VERSION. */
TP_API const char *tp_version(void);

/* The kernels in use: "c", "avx2", "avx512" or "neon". The variable TENSORPRESS_CPU caps the choice. */
TP_API const char *tp_kernel_level(void);

#endif
