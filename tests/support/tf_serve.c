/* Serves SavedModels through TensorFlow's C API, on one thread. tf_loaders.py speaks to it.
 *
 *   tf_serve [PLUG-IN]
 *   load SIZE:FOLDER                            -> ok
 *   feed TENSOR TYPE RANK DIM... SIZE:BYTES...  -> ok; each string has a SIZE:BYTES, other types have one
 *   run TENSOR COUNT                            -> ok MEDIAN-SECONDS TYPE BYTES DIM..., then the bytes
 *
 * A failure is answered with "error MESSAGE". */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tensorflow/c/c_api.h"

enum {
    MOST_FEEDS = 1024,
    MOST_AXES = 8
};

static TF_Status *status;
static TF_Graph *graph;
static TF_Session *session;
static TF_Output ports[MOST_FEEDS];
static TF_Tensor *feeds[MOST_FEEDS];
static int feed_count;

static void insist(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "tf_serve: %s\n", what);
        exit(1);
    }
}

static int64_t read_number(void)
{
    int64_t number;
    insist(scanf("%" SCNd64, &number) == 1, "expected a number");
    return number;
}

static char *read_bytes(size_t *size)
{
    *size = (size_t)read_number();
    char *bytes = calloc(*size + 1, 1);
    insist(bytes && getchar() == ':' && fread(bytes, 1, *size, stdin) == *size, "expected bytes");
    return bytes;
}

static TF_Output read_port(void)
{
    char name[512];
    insist(scanf(" %511[^:]:", name) == 1 && TF_GraphOperationByName(graph, name), "no such tensor");
    return (TF_Output){TF_GraphOperationByName(graph, name), (int)read_number()};
}

static int complain(void)
{
    if (TF_GetCode(status) == TF_OK)
        return 0;
    printf("error %.*s\n", (int)strcspn(TF_Message(status), "\n"), TF_Message(status));
    return 1;
}

static void load(void)
{
    static const char one_thread[] = {0x10, 1, 0x28, 1}; /* a ConfigProto */
    size_t size;
    char *folder = read_bytes(&size);
    while (feed_count)
        TF_DeleteTensor(feeds[--feed_count]);
    if (session)
        TF_DeleteSession(session, status);
    TF_DeleteGraph(graph);
    graph = TF_NewGraph();
    TF_SessionOptions *options = TF_NewSessionOptions();
    TF_SetConfig(options, one_thread, sizeof one_thread, status);
    session = TF_LoadSessionFromSavedModel(options, NULL, folder, (const char *[]){"serve"}, 1, graph, NULL,
                                           status);
    TF_DeleteSessionOptions(options);
    free(folder);
    if (!complain())
        puts("ok");
}

static void feed(void)
{
    TF_Output port = read_port();
    TF_DataType type = (TF_DataType)read_number();
    int rank = (int)read_number(), slot = 0;
    int64_t dims[MOST_AXES];
    size_t count = 1, size;
    while (slot < feed_count && (ports[slot].oper != port.oper || ports[slot].index != port.index))
        slot++;
    insist(rank <= MOST_AXES && slot < MOST_FEEDS, "too much input");
    for (int axis = 0; axis < rank; axis++)
        count *= (size_t)(dims[axis] = read_number());
    size_t width = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
    TF_Tensor *tensor = TF_AllocateTensor(type, dims, rank, count * width);
    TF_TString *data = TF_TensorData(tensor);
    for (size_t i = 0; i < (type == TF_STRING ? count : 1); i++) {
        char *bytes = read_bytes(&size);
        if (type == TF_STRING) {
            TF_StringInit(&data[i]);
            TF_StringCopy(&data[i], bytes, size);
        } else if (size) {
            memcpy(data, bytes, size);
        }
        free(bytes);
    }
    TF_DeleteTensor(slot < feed_count ? feeds[slot] : NULL);
    feed_count += slot == feed_count;
    ports[slot] = port;
    feeds[slot] = tensor;
    puts("ok");
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void run(void)
{
    TF_Output port = read_port();
    size_t count = (size_t)read_number();
    double *times = calloc(count, sizeof *times);
    TF_Tensor *result = NULL;
    for (size_t i = 0; i < count; i++) {
        TF_DeleteTensor(result);
        double start = now();
        TF_SessionRun(session, NULL, ports, feeds, feed_count, &port, &result, 1, NULL, 0, NULL, status);
        times[i] = now() - start;
    }
    qsort(times, count, sizeof *times, compare_times);
    if (!complain()) {
        printf("ok %.9f %d %zu", times[count / 2], TF_TensorType(result), TF_TensorByteSize(result));
        for (int axis = 0; axis < TF_NumDims(result); axis++)
            printf(" %" PRId64, TF_Dim(result, axis));
        putchar('\n');
        fwrite(TF_TensorData(result), 1, TF_TensorByteSize(result), stdout);
    }
    TF_DeleteTensor(result);
    free(times);
}

int main(int argc, char **argv)
{
    status = TF_NewStatus();
    if (argc > 1)
        TF_LoadLibrary(argv[1], status);
    insist(TF_GetCode(status) == TF_OK, TF_Message(status));
    for (char word[8]; scanf("%7s", word) == 1; fflush(stdout))
        (strcmp(word, "load") == 0 ? load : strcmp(word, "feed") == 0 ? feed : run)();
    return 0;
}
