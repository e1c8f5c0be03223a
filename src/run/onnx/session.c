#include "run/onnx/session.h"

#include <stdatomic.h>

#include "base/checked.h"
#include "base/map.h"
#include "base/parallel.h"
#include "base/words.h"
#include "format/onnx/graph.h"
#include "run/onnx/image.h"
#include "run/onnx/library.h"

enum {
    NO_NEW_LAYOUTS = 2 /* the highest level of optimization copies every convolution's weights */
};

struct tp_ort_session {
    const tp_ort *ort;
    void *session;
    tp_names inputs;
    tp_names fetched;         /* each name once */
    TP_VECTOR(size_t) places; /* there, of each result */
    tp_context observers;     /* has the number of threads for them */
    tp_error crash;
};

static const char *_Atomic crash_message;

/* For a call of the library's, where `ort` and `err` are at hand. */
#define ORT_TRY(call) TP_TRY(tp_ort_check(ort, ort->api->call, err))

const char *tp_ort_crash_message(void)
{
    return crash_message;
}

static void prepare_for_crash(tp_ort_session *s, const char *name, const char *activity)
{
    tp_error_set(&s->crash, TP_ERR_INPUT,
                 "%s: %s crashed while %s it, and nothing was written; another release of it may not "
                 "(see " TP_ORT_VARIABLE ")",
                 name, s->ort->name, activity);
}

static int list_names(tp_arena *arena, const tp_ort_request *request, tp_ort_session *s, tp_error *err)
{
    tp_map seen = {0};
    for (size_t i = 0; i < request->inputs->count; i++)
        TP_TRY(TP_PUSH(arena, &s->inputs, err, request->inputs->items[i].name));
    for (size_t i = 0; i < request->results.count; i++) {
        size_t place = s->fetched.count;
        if (!tp_map_find(&seen, tp_string_of(request->results.items[i]), &place)) {
            const char *name = tp_arena_strdup(arena, request->results.items[i]);
            TP_TRY(name ? TP_PUSH(arena, &s->fetched, err, name) : tp_fail_memory(err));
            TP_TRY(tp_map_put(arena, &seen, tp_string_of(name), place, err));
        }
        TP_TRY(TP_PUSH(arena, &s->places, err, place));
    }
    return 0;
}

/* Only an output can be fetched. One that has just a name gets its type from the engine. */
static int expose(tp_arena *arena, tp_message *graph, const tp_names *names, tp_error *err)
{
    tp_map outputs = {0};
    tp_message *output;
    for (size_t at = 0; (output = tp_message_next(graph, ONNX_GRAPH_OUTPUT, &at));)
        TP_TRY(tp_map_put(arena, &outputs, tp_message_string(output, ONNX_VALUE_NAME), 0, err));
    for (size_t i = 0; i < names->count; i++) {
        if (tp_map_find(&outputs, tp_string_of(names->items[i]), NULL))
            continue;
        TP_TRY(tp_message_add_child(arena, graph, ONNX_GRAPH_OUTPUT, &output, err));
        TP_TRY(tp_message_add_string(arena, output, ONNX_VALUE_NAME, tp_string_of(names->items[i]), err));
    }
    return 0;
}

/* So that two forms of a model draw the same noise, and differ only by what was done to them. */
static int seed_noise(tp_arena *arena, tp_message *root, tp_error *err)
{
    static const char *const drawing[] = {"Random", "Bernoulli", "Multinomial"};
    tp_messages nodes = {0};
    unsigned seed = 0;
    TP_TRY(tp_onnx_collect(arena, root, tp_onnx_node_schema, &nodes, err));
    for (size_t i = 0; i < nodes.count; i++) {
        tp_message *node = nodes.items[i];
        if (!*tp_onnx_domain(node) &&
            tp_fits_any(tp_onnx_operator(node), tp_starts_with, TP_WORDS(drawing)) &&
            !tp_onnx_attribute(node, "seed"))
            TP_TRY(tp_onnx_set_attribute_float(arena, node, "seed", (float)++seed, err));
    }
    return 0;
}

static int configure(const tp_ort *ort, void *options, const tp_ort_request *request,
                     const tp_context *context, tp_error *err)
{
    ORT_TRY(SetIntraOpNumThreads(options, (int)tp_context_threads(context)));
    /* Spinning gains next to nothing on idle cores, and costs a third beside another program. */
    ORT_TRY(AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
    if (request->keeps_identities)
        ORT_TRY(
            AddSessionConfigEntry(options, "optimization.disable_specified_optimizers", "EliminateIdentity"));
    if (request->saves_memory) {
        ORT_TRY(SetSessionGraphOptimizationLevel(options, NO_NEW_LAYOUTS));
        ORT_TRY(
            AddSessionConfigEntry(options, "session.use_external_initializer_file_buffers_directly", "1"));
        ORT_TRY(AddSessionConfigEntry(options, "session.disable_prepacking", "1"));
        ORT_TRY(DisableMemPattern(options));
    }
    return 0;
}

static bool holds(const char *text, const char *part)
{
    return strstr(text, part) != NULL;
}

static int explain_refusal(const tp_ort *ort, int status, tp_error *err)
{
    static const char *const lacks[] = {"Could not find an implementation", "is not a registered function/op",
                                        "No Op registered for"};
    if (status < 0 && tp_fits_any(err->message, holds, TP_WORDS(lacks)))
        return tp_error_at(err, status, "%s lacks one of its operators", ort->name);
    return tp_error_at(err, status, "%s cannot load it", ort->name);
}

static int create(tp_arena *scratch, const tp_message *root, const tp_ort_request *request,
                  const tp_context *context, tp_ort_session *s, tp_error *err)
{
    const tp_ort *ort = s->ort;
    tp_message *copy = tp_message_copy(scratch, root);
    tp_onnx_image image;
    void *options;
    TP_TRY(copy ? expose(scratch, tp_message_child(copy, ONNX_MODEL_GRAPH), &s->fetched, err)
                : tp_fail_memory(err));
    TP_TRY(seed_noise(scratch, copy, err));
    TP_TRY(tp_onnx_image_make(scratch, copy, context, &image, err));
    ORT_TRY(CreateSessionOptions(&options));
    TP_TRY(tp_arena_defer(scratch, ort->api->ReleaseSessionOptions, options, err));
    TP_TRY(configure(ort, options, request, context, err));
    if (image.data_size)
        ORT_TRY(AddExternalInitializersFromFilesInMemory(options, (const char *[]){TP_ONNX_IMAGE_DATA},
                                                         &image.data, &image.data_size, 1));
    prepare_for_crash(s, request->name, "loading");
    crash_message = s->crash.message;
    tp_ort_status *failure = ort->api->CreateSessionFromArray(ort->environment, image.model, image.model_size,
                                                              options, &s->session);
    crash_message = NULL;
    prepare_for_crash(s, request->name, "running");
    return explain_refusal(ort, tp_ort_check(ort, failure, err), err);
}

int tp_ort_open(tp_arena *arena, const tp_message *root, const tp_ort_request *request,
                const tp_context *context, const tp_ort_session **session, tp_error *err)
{
    tp_ort_session *s = TP_NEW(arena, tp_ort_session);
    *session = s;
    TP_TRY(s ? tp_ort_load(&s->ort, err) : tp_fail_memory(err));
    TP_TRY(list_names(arena, request, s, err));
    s->observers.threads = request->observes_at_once ? tp_context_threads(context) : 1;
    tp_arena scratch = {0};
    int status = create(request->saves_memory ? arena : &scratch, root, request, context, s, err);
    tp_arena_free(&scratch);
    return status < 0 ? status : tp_arena_defer(arena, s->ort->api->ReleaseSession, s->session, err);
}

static int wrap(const tp_ort *ort, const tp_array *array, void **value, tp_error *err)
{
    int64_t dims[TP_MAX_RANK];
    for (unsigned i = 0; i < array->shape.rank; i++)
        dims[i] = (int64_t)array->shape.dims[i];
    ORT_TRY(CreateTensorWithDataAsOrtValue(ort->memory, array->data, tp_type_bytes(array->type, array->count),
                                           dims, array->shape.rank, (int)tp_onnx_element_code(array->type),
                                           value));
    return 0;
}

static int read_layout(const tp_ort *ort, const void *layout, tp_array *array, tp_error *err)
{
    int element;
    size_t rank;
    int64_t dims[TP_MAX_RANK];
    ORT_TRY(GetTensorElementType(layout, &element));
    ORT_TRY(GetDimensionsCount(layout, &rank));
    if (rank > TP_MAX_RANK || tp_onnx_element_of(element)->bits < 8)
        return 0;
    ORT_TRY(GetDimensions(layout, dims, rank));
    array->type = tp_onnx_element_of(element)->type;
    for (size_t i = 0; i < rank; i++)
        array->shape.dims[array->shape.rank++] = (uint64_t)dims[i];
    array->count = tp_shape_product(&array->shape, 0, array->shape.rank);
    return 0;
}

static int unwrap(const tp_ort *ort, void *value, tp_array *array, tp_error *err)
{
    int is_tensor = 0;
    void *layout, *data = NULL;
    *array = (tp_array){.type = TP_TYPE_NONE};
    if (value)
        ORT_TRY(IsTensor(value, &is_tensor));
    if (!is_tensor)
        return 0;
    ORT_TRY(GetTensorTypeAndShape(value, &layout));
    int status = read_layout(ort, layout, array, err);
    ort->api->ReleaseTensorTypeAndShapeInfo(layout);
    if (status == 0 && array->count)
        ORT_TRY(GetTensorMutableData(value, &data));
    array->data = data ? data : "";
    return status;
}

typedef struct observation {
    const tp_ort_session *session;
    void **results;
    tp_graph_observer observe;
    void *user;
} observation;

static int observe_result(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    (void)worker;
    const observation *o = job;
    tp_array result;
    TP_TRY(unwrap(o->session->ort, o->results[o->session->places.items[index]], &result, err));
    return o->observe(o->user, index, &result, err);
}

/* `values` has room for the inputs, and then for all that is fetched. */
static int run(const tp_ort_session *s, const tp_array *inputs, void **values, tp_graph_observer observe,
               void *user, tp_error *err)
{
    const tp_ort *ort = s->ort;
    void **results = values + s->inputs.count;
    for (size_t i = 0; i < s->inputs.count; i++)
        TP_TRY(wrap(ort, &inputs[i], &values[i], err));
    crash_message = s->crash.message;
    tp_ort_status *failure = ort->api->Run(s->session, NULL, s->inputs.items, values, s->inputs.count,
                                           s->fetched.items, s->fetched.count, results);
    crash_message = NULL;
    int status = tp_ort_check(ort, failure, err);
    TP_TRY(tp_error_at(err, status, "%s cannot run it", ort->name));
    observation job = {s, results, observe, user};
    return tp_parallel_for(&s->observers, s->places.count, observe_result, &job, err);
}

int tp_ort_run(const tp_ort_session *session, const tp_array *inputs, tp_graph_observer observe, void *user,
               tp_error *err)
{
    size_t count = session->inputs.count + session->fetched.count;
    void **values = (void **)tp_calloc(count, sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    int status = run(session, inputs, values, observe, user, err);
    for (size_t i = 0; i < count; i++)
        if (values[i])
            session->ort->api->ReleaseValue(values[i]);
    tp_free((void *)values);
    return status;
}
