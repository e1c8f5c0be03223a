#include "format/hdf5/datasets.h"

#include <pthread.h>

#include "base/checked.h"
#include "format/hdf5/protocol.h"

typedef struct remote_dataset {
    tp_helper *helper;
    pthread_mutex_t *lock; /* held from a request to its answer */
    const char *path;
} remote_dataset;

static int fetch_values(const remote_dataset *dataset, tp_hdf5_record request, void *dst, size_t size,
                        tp_error *err)
{
    int socket = dataset->helper->socket;
    tp_hdf5_record answer;
    TP_TRY(tp_hdf5_send(socket, request, dataset->path, (tp_string){0}, err));
    TP_TRY(tp_hdf5_receive(socket, &answer, err));
    if (answer.payload_size == size)
        return tp_hdf5_receive_bytes(socket, dst, size, err);
    tp_helper_stop(dataset->helper);
    return tp_fail_input(err, "the file changed while it was being read");
}

static int read_remote(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    (void)worker;
    const remote_dataset *dataset = tensor->state;
    tp_hdf5_record request = {.kind = TP_HDF5_VALUES, .offset = first, .count = count};
    pthread_mutex_lock(dataset->lock);
    int status = fetch_values(dataset, request, dst, tp_type_bytes(tensor->type, count), err);
    pthread_mutex_unlock(dataset->lock);
    return status;
}

typedef struct reading {
    const tp_read_request *request;
    tp_arena *arena;
    tp_hdf5_index *index;
    tp_helper *helper;
    pthread_mutex_t *lock;
    bool needs_helper; /* some dataset is not plain bytes in the file */
    tp_hdf5_record record;
    const char *name;
    const char *payload;
} reading;

enum {
    LARGEST_GRAIN = 1 << 21 /* values; beyond this, the helper has to cope */
};

static int make_remote(reading *job, tp_type type, const tp_shape *shape, const tp_tensor **tensor,
                       tp_error *err)
{
    tp_tensor *made;
    remote_dataset dataset = {job->helper, job->lock, job->name};
    TP_TRY(tp_tensor_new(job->arena, job->name, type, shape, &made, err));
    made->origin = job->request->source->name;
    made->read = read_remote;
    made->state = tp_arena_copy(job->arena, &dataset, sizeof dataset);
    made->grain = job->record.count <= LARGEST_GRAIN ? job->record.count : 0;
    job->needs_helper |= made->count > 0;
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(err);
}

static int make_unreadable(reading *job, tp_type type, const tp_shape *shape, const tp_tensor **tensor,
                           tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(job->arena, job->name, type, shape, &made, err));
    made->origin = job->request->source->name;
    made->problem = job->payload;
    *tensor = made;
    return 0;
}

static int add_dataset(reading *job, tp_error *err)
{
    const tp_hdf5_record *record = &job->record;
    if (record->rank > TP_MAX_RANK || record->type == TP_TYPE_NONE || record->type > TP_TYPE_STRING)
        return tp_fail_input(err, "dataset '%s': the HDF5 file is damaged", job->name);
    tp_shape shape = {.rank = (unsigned)record->rank};
    memcpy(shape.dims, record->dims, sizeof shape.dims);
    tp_type type = (tp_type)record->type;
    const tp_tensor *tensor;
    if (record->payload_size)
        TP_TRY(make_unreadable(job, type, &shape, &tensor, err));
    else if (record->offset == TP_HDF5_NO_OFFSET)
        TP_TRY(make_remote(job, type, &shape, &tensor, err));
    else
        TP_TRY(tp_tensor_stored(job->arena, job->name, type, &shape, job->request->source, record->offset,
                                &tensor, err));
    if (record->big_endian)
        TP_TRY(tp_map_put(job->arena, &job->index->big_endian, tp_string_of(job->name), 0, err));
    return tp_model_add(job->request->model, tensor, err);
}

static int add_attribute(reading *job, tp_error *err)
{
    const tp_hdf5_record *record = &job->record;
    bool is_text = record->type == TP_VALUE_STRING;
    tp_value value = {(tp_value_type)record->type, record->rank > 0, record->count, job->payload};
    if (record->type > TP_VALUE_STRING || record->count > record->payload_size ||
        (!value.is_array && value.count != 1) ||
        (!is_text && value.count * tp_value_size(value.type) != record->payload_size))
        return tp_fail_input(err, "attribute '%s': the HDF5 file is damaged", job->name);
    if (is_text) {
        tp_string *strings = TP_NEW_ARRAY(job->arena, tp_string, value.count);
        if (!strings)
            return tp_fail_memory(err);
        for (size_t i = 0, at = 0; i < value.count; at += strings[i++].size + 1)
            strings[i] = tp_string_of(job->payload + tp_min(at, record->payload_size));
        value.data = strings;
    }
    return tp_metadata_set(&job->request->model->metadata, job->name, value, err);
}

/* A path inside a file may not lead out of it. As a tensor that cannot be read, the link stops whatever would
 * lose it. */
static int add_link(reading *job, tp_error *err)
{
    const tp_read_request *request = job->request;
    if (request->context->allow_mismatch) {
        tp_warn(request->context, "%s: '%s' is left out: it is a link to another file", request->source->name,
                job->name);
        return 0;
    }
    const tp_tensor *tensor;
    job->payload = "it is a link to another file; copy it in with h5copy -f ext, or give --allow-mismatch to "
                   "leave it out";
    TP_TRY(make_unreadable(job, TP_TYPE_STRING, &(tp_shape){0}, &tensor, err));
    return tp_model_add(request->model, tensor, err);
}

static int add_record(reading *job, tp_error *err)
{
    TP_TRY(tp_hdf5_receive_text(job->helper->socket, job->arena, job->record.name_size, &job->name, err));
    TP_TRY(
        tp_hdf5_receive_text(job->helper->socket, job->arena, job->record.payload_size, &job->payload, err));
    if (job->record.kind == TP_HDF5_GROUP)
        return TP_PUSH(job->arena, &job->index->groups, err, job->name);
    if (job->record.kind == TP_HDF5_DATASET)
        return add_dataset(job, err);
    if (job->record.kind == TP_HDF5_LINK)
        return add_link(job, err);
    if (job->record.kind == TP_HDF5_ATTRIBUTE)
        return add_attribute(job, err);
    tp_warn(job->request->context, "%s: '%s' is left out: %s", job->request->source->name, job->name,
            job->payload);
    return 0;
}

int tp_hdf5_read_datasets(const tp_read_request *request, const char *job_name, tp_hdf5_index **index,
                          tp_error *err)
{
    tp_model *model = request->model;
    reading job = {.request = request, .arena = model->arena, .index = TP_NEW(model->arena, tp_hdf5_index)};
    job.lock = TP_NEW(job.arena, pthread_mutex_t);
    if (!job.index || !job.lock)
        return tp_fail_memory(err);
    pthread_mutex_init(job.lock, NULL);
    if (model->native) /* an earlier shard's */
        *job.index = *(const tp_hdf5_index *)model->native;
    model->native = *index = job.index;
    TP_TRY(tp_hdf5_start(job.arena, job_name, request->source->name, &job.helper, err));
    for (;;) {
        TP_TRY(tp_hdf5_receive(job.helper->socket, &job.record, err));
        if (job.record.kind == TP_HDF5_END)
            break;
        TP_TRY(add_record(&job, err));
        TP_TRY(tp_check_cancelled(request->context, err));
    }
    if (!job.needs_helper)
        tp_helper_stop(job.helper);
    return 0;
}
