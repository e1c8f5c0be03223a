#include "run/onnx/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/text.h"

#if defined(__APPLE__)
#define LIBRARY "libonnxruntime.1.dylib"
#define ANY_VERSION "libonnxruntime.*dylib"
#define OWN_FOLDER "@loader_path"
#else
#define LIBRARY "libonnxruntime.so.1"
#define ANY_VERSION "libonnxruntime.so*"
#define OWN_FOLDER "$ORIGIN"
#endif

enum {
    API_VERSION = 18, /* that of release 1.18, the first to take external data from memory */
    SEVERITY_FATAL = 4
};

_Static_assert(offsetof(tp_ort_api, AddExternalInitializersFromFilesInMemory) == 279 * sizeof(tp_ort_unused),
               "a gap in the table has the wrong length");

typedef struct api_base {
    const tp_ort_api *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} api_base;

typedef struct search {
    tp_ort *ort;
    char obstacle[1024]; /* why the last file that was there is of no use */
} search;

static bool try_library(search *s, const char *name)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "OrtGetApiBase") : NULL;
    if (!symbol) {
        if (tp_path_exists(name))
            (void)snprintf(s->obstacle, sizeof s->obstacle, "%s", dlerror());
        return false;
    }
    const api_base *(*get_base)(void);
    memcpy((void *)&get_base, (const void *)&symbol, sizeof symbol);
    const char *version = get_base()->GetVersionString();
    /* Asking an old library for a newer table makes it print. */
    if (tp_natural_compare(version, "1.18") < 0) {
        (void)snprintf(s->obstacle, sizeof s->obstacle, "%s is version %s, and 1.18 is needed", name,
                       version);
        return false;
    }
    (void)snprintf(s->ort->name, sizeof s->ort->name, "ONNX Runtime %s", version);
    Dl_info file;
    s->ort->path = dladdr(symbol, &file) ? file.dli_fname : LIBRARY;
    s->ort->api = get_base()->GetApi(API_VERSION);
    return s->ort->api != NULL;
}

/* `folder` is taken as it is spelt, and `pattern` as a shell would. */
static bool try_below(search *s, tp_string folder, const char *pattern)
{
    char text[2 * PATH_MAX];
    size_t used = 0;
    for (size_t i = 0; i < folder.size && used < PATH_MAX; i++) {
        if (strchr("*?[\\", folder.data[i]))
            text[used++] = '\\';
        text[used++] = folder.data[i];
    }
    (void)snprintf(text + used, sizeof text - used, "/%s", pattern);
    glob_t found;
    if (glob(text, 0, NULL, &found) != 0)
        return false;
    bool is_loaded = false;
    for (size_t i = found.gl_pathc; !is_loaded && i-- > 0;)
        is_loaded = try_library(s, found.gl_pathv[i]);
    globfree(&found);
    return is_loaded;
}

static bool try_prefix(search *s, tp_string prefix)
{
    return try_below(s, prefix, "lib/" ANY_VERSION) ||
           try_below(s, prefix, "lib*/python3*/*-packages/onnxruntime/capi/" ANY_VERSION);
}

/* An environment of conda or Python is active, or has its programs on PATH. */
static bool try_environments(search *s)
{
    static const char *const variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX"};
    for (size_t i = 0; i < TP_COUNT_OF(variables); i++) {
        const char *prefix = getenv(variables[i]);
        if (prefix && *prefix == '/' && try_prefix(s, tp_string_of(prefix)))
            return true;
    }
    const size_t tail = strlen("/bin");
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        size_t length = strcspn(at, ":");
        bool is_bin = *at == '/' && length >= tail && memcmp(at + length - tail, "/bin", tail) == 0;
        if (is_bin && try_prefix(s, (tp_string){at, length - tail}))
            return true;
        at += length;
    }
    return false;
}

static int find(tp_ort *ort, tp_error *err)
{
    search s = {.ort = ort};
    const char *named = getenv(TP_ORT_VARIABLE);
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    named = "none";
#endif
    bool is_named = named && *named;
    if (is_named && strcmp(named, "none") != 0) {
        if (tp_path_is_folder(named) ? try_below(&s, tp_string_of(named), ANY_VERSION)
                                     : try_library(&s, named))
            return 0;
        return tp_fail(err, TP_ERR_IO, "%s is '%s', but ONNX Runtime cannot be loaded from there: %s",
                       TP_ORT_VARIABLE, named, *s.obstacle ? s.obstacle : "there is no such library");
    }
    if (!is_named &&
        (try_library(&s, LIBRARY) || try_environments(&s) || try_library(&s, OWN_FOLDER "/../lib/" LIBRARY)))
        return 0;
    return tp_fail(
        err, TP_ERR_UNSUPPORTED,
        "running an ONNX model needs ONNX Runtime, which was not found%s%s%s; install it with 'pip "
        "install onnxruntime' or 'conda install -c conda-forge onnxruntime-cpp', or name its library "
        "in " TP_ORT_VARIABLE,
        *s.obstacle ? " (" : "", s.obstacle, *s.obstacle ? ")" : "");
}

/* Whatever matters comes back as a failure too. */
static void ignore_log(void *user, int severity, const char *category, const char *id, const char *place,
                       const char *message)
{
    (void)user, (void)severity, (void)category, (void)id, (void)place, (void)message;
}

static int start(tp_ort *ort, tp_error *err)
{
    /* The first event is sent before any call could forbid it. */
    if (setenv("ORT_DISABLE_TELEMETRY", "1", 1) != 0)
        return tp_fail_memory(err);
    TP_TRY(find(ort, err));
    const tp_ort_api *api = ort->api;
    TP_TRY(tp_ort_check(
        ort,
        api->CreateEnvWithCustomLogger(ignore_log, NULL, SEVERITY_FATAL, "tensorpress", &ort->environment),
        err));
    TP_TRY(tp_ort_check(ort, api->DisableTelemetryEvents(ort->environment), err));
    return tp_ort_check(ort, api->CreateCpuMemoryInfo(0, 0, &ort->memory), err);
}

int tp_ort_load(const tp_ort **ort, tp_error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static tp_ort loaded;
    pthread_mutex_lock(&lock);
    int status = loaded.memory ? 0 : start(&loaded, err);
    pthread_mutex_unlock(&lock);
    *ort = &loaded;
    return status;
}

int tp_ort_check(const tp_ort *ort, tp_ort_status *status, tp_error *err)
{
    if (!status)
        return 0;
    char text[2048];
    (void)snprintf(text, sizeof text, "%s", ort->api->GetErrorMessage(status));
    ort->api->ReleaseStatus(status);
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = ' ';
    for (size_t size = strlen(text); size && strchr(" .", text[size - 1]);)
        text[--size] = '\0';
    return tp_fail_input(err, "%s", text);
}
