/* ONNX Runtime's shared library, found and loaded on first use, and the part of its C API that we call. */
#ifndef TP_RUN_ONNX_LIBRARY_H
#define TP_RUN_ONNX_LIBRARY_H

#include "base/error.h"

/* Names the library's file or its folder. "none" stands for a machine without it. */
#define TP_ORT_VARIABLE "TENSORPRESS_ONNXRUNTIME"

/* What a call returns: NULL, or a failure for tp_ort_check(). */
typedef struct tp_ort_status tp_ort_status;

typedef void (*tp_ort_unused)(void);
typedef void (*tp_ort_logger)(void *user, int severity, const char *category, const char *id,
                              const char *place, const char *message);

/* The library's table of functions, which only ever grows at its end. Each has the library's own name, and
 * its place where it follows a gap. The library's objects are opaque, and its enums are ints. */
typedef struct tp_ort_api {
    tp_ort_unused before_2[2];
    const char *(*GetErrorMessage)(const tp_ort_status *status);
    tp_ort_unused before_4[1];
    tp_ort_status *(*CreateEnvWithCustomLogger)(tp_ort_logger log, void *user, int severity, const char *id,
                                                void **environment);
    tp_ort_unused before_6[1];
    tp_ort_status *(*DisableTelemetryEvents)(const void *environment);
    tp_ort_unused before_8[1];
    tp_ort_status *(*CreateSessionFromArray)(const void *environment, const void *model, size_t size,
                                             const void *options, void **session);
    tp_ort_status *(*Run)(void *session, const void *run_options, const char *const *input_names,
                          void *const *inputs, size_t input_count, const char *const *output_names,
                          size_t output_count, void **outputs);
    tp_ort_status *(*CreateSessionOptions)(void **options);
    tp_ort_unused before_17[6];
    tp_ort_status *(*DisableMemPattern)(void *options);
    tp_ort_unused before_19[1];
    tp_ort_status *(*DisableCpuMemArena)(void *options);
    tp_ort_unused before_23[3];
    tp_ort_status *(*SetSessionGraphOptimizationLevel)(void *options, int level);
    tp_ort_status *(*SetIntraOpNumThreads)(void *options, int count);
    tp_ort_unused before_49[24];
    tp_ort_status *(*CreateTensorWithDataAsOrtValue)(const void *memory, const void *data, size_t size,
                                                     const int64_t *dims, size_t rank, int element,
                                                     void **value);
    tp_ort_status *(*IsTensor)(const void *value, int *is_tensor);
    tp_ort_status *(*GetTensorMutableData)(void *value, void **data);
    tp_ort_unused before_60[8];
    tp_ort_status *(*GetTensorElementType)(const void *layout, int *element);
    tp_ort_status *(*GetDimensionsCount)(const void *layout, size_t *rank);
    tp_ort_status *(*GetDimensions)(const void *layout, int64_t *dims, size_t rank);
    tp_ort_unused before_65[2];
    tp_ort_status *(*GetTensorTypeAndShape)(const void *value, void **layout);
    tp_ort_unused before_69[3];
    tp_ort_status *(*CreateCpuMemoryInfo)(int allocator, int kind, void **memory);
    tp_ort_unused before_93[23];
    void (*ReleaseStatus)(tp_ort_status *status);
    tp_ort_unused before_95[1];
    void (*ReleaseSession)(void *session);
    void (*ReleaseValue)(void *value);
    tp_ort_unused before_99[2];
    void (*ReleaseTensorTypeAndShapeInfo)(void *layout);
    void (*ReleaseSessionOptions)(void *options);
    tp_ort_unused before_130[29];
    tp_ort_status *(*AddSessionConfigEntry)(void *options, const char *key, const char *value);
    tp_ort_unused before_279[148];
    tp_ort_status *(*AddExternalInitializersFromFilesInMemory)(void *options, const char *const *names,
                                                               char *const *contents, const size_t *sizes,
                                                               size_t count);
} tp_ort_api;

/* There is one for the whole process, and it is never unloaded. */
typedef struct tp_ort {
    const tp_ort_api *api;
    void *environment;
    void *memory;  /* stands for the caller's own */
    char name[64]; /* "ONNX Runtime 1.24.2" */
    const char *path;
} tp_ort;

/* Fails with TP_ERR_UNSUPPORTED, and says how to install it, where there is none. Any other failure means
 * that the user has named one that does not work. */
int tp_ort_load(const tp_ort **ort, tp_error *err);

/* Turns what a call returned into a status of ours, with the library's message. */
int tp_ort_check(const tp_ort *ort, tp_ort_status *status, tp_error *err);

#endif
