#include "format/numpy/numpy.h"

#include "format/numpy_array.h"

static int probe(const tp_probe *probe)
{
    return tp_starts_with((const char *)probe->head, TP_NPY_MAGIC) ? TP_PROBE_CERTAIN : 0;
}

static int read_npy(const tp_read_request *request, tp_error *err)
{
    return tp_npy_add_array(request->model, request->source, TP_LONE_TENSOR_NAME, err);
}

static int write_npy(tp_writer *writer, const tp_model *model, const char *path,
                     const tp_save_options *options, tp_error *err)
{
    if (model->tensors.count != 1)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: an .npy file holds one tensor, not %zu; write an .npz file", path,
                       model->tensors.count);
    if (options->max_shard_size)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: an .npy file cannot be sharded; write an .npz file", path);
    const tp_tensor *tensor = model->tensors.items[0];
    tp_string header;
    tp_output *output;
    TP_TRY(tp_npy_make_header(writer->arena, tensor, &header, err));
    TP_TRY(tp_outputs_add(writer->outputs, path, header.size + tensor->bytes, &output, err));
    TP_TRY(tp_output_write(output, 0, header.data, header.size, err));
    return tp_stream_add(&writer->stream, (tp_stream_entry){tensor, output, header.size, NULL}, err);
}

const tp_format tp_format_npy = {
    .name = "npy",
    .extensions = "npy",
    .probe = probe,
    .read = read_npy,
    .write = write_npy,
};
