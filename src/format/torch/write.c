/* Writes a flat dict of contiguous tensors, using only what torch.load(weights_only=True) accepts. */
#include "format/torch/torch.h"

#include "codec/pickle_opcodes.h"
#include "format/refuse.h"
#include "format/zip_archive.h"

#define FOLDER "archive/"
#define STORAGE_FOLDER FOLDER "data/"

static void put_opcode(tp_buffer *out, tp_pickle_opcode opcode)
{
    tp_buffer_add_le(out, opcode, 1);
}

static void put_integer(tp_buffer *out, uint64_t value)
{
    bool wide = value > INT32_MAX;
    put_opcode(out, wide ? OP_LONG1 : OP_BININT);
    if (wide)
        tp_buffer_add_le(out, 8, 1);
    tp_buffer_add_le(out, value, wide ? 8 : 4);
}

static void put_text(tp_buffer *out, const char *text)
{
    put_opcode(out, OP_BINUNICODE);
    tp_buffer_add_le(out, strlen(text), 4);
    tp_buffer_add_text(out, text);
}

static void put_global(tp_buffer *out, const char *module, const char *name)
{
    tp_buffer_printf(out, "%c%s\n%s\n", OP_GLOBAL, module, name);
}

static void put_tuple(tp_buffer *out, const uint64_t *values, unsigned count)
{
    put_opcode(out, OP_MARK);
    for (unsigned i = 0; i < count; i++)
        put_integer(out, values[i]);
    put_opcode(out, OP_TUPLE);
}

static void put_storage(tp_buffer *out, const tp_torch_dtype *dtype, const char *key, uint64_t bytes)
{
    put_opcode(out, OP_MARK);
    put_text(out, "storage");
    put_global(out, dtype->storage ? "torch" : "torch.storage",
               dtype->storage ? dtype->storage : "UntypedStorage");
    put_text(out, key);
    put_text(out, "cpu");
    put_integer(out, dtype->storage ? bytes / dtype->bytes : bytes);
    put_opcode(out, OP_TUPLE);
    put_opcode(out, OP_BINPERSID);
}

static int put_tensor(tp_buffer *out, const tp_tensor *tensor, const char *key, tp_error *err)
{
    const tp_torch_dtype *dtype = tp_torch_dtype_of_type(tensor->type);
    tp_shape shape;
    uint64_t strides[TP_MAX_RANK] = {0};
    TP_TRY(tp_check_storable(tensor, "a torch file", dtype != NULL, err));
    TP_TRY(tp_shape_in_blocks(tensor, &shape, err));
    tp_shape_strides(&shape, strides);
    if (strlen(tensor->name) > TP_PICKLE_MAX_LOADED)
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "the name '%.60s...' is over the limit of %d bytes for a torch file; shorten it with a recipe",
            tensor->name, TP_PICKLE_MAX_LOADED);

    put_text(out, tensor->name);
    put_global(out, "torch._utils", dtype->storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    put_opcode(out, OP_MARK);
    put_storage(out, dtype, key, tensor->bytes);
    put_integer(out, 0);
    put_tuple(out, shape.dims, shape.rank);
    put_tuple(out, strides, shape.rank);
    put_opcode(out, OP_NEWFALSE);                  /* requires_grad */
    put_global(out, "collections", "OrderedDict"); /* no hooks */
    put_opcode(out, OP_EMPTY_TUPLE);
    put_opcode(out, OP_REDUCE);
    if (!dtype->storage)
        put_global(out, "torch", dtype->name + strlen("torch."));
    put_opcode(out, OP_TUPLE);
    put_opcode(out, OP_REDUCE);
    put_opcode(out, OP_SETITEM);
    return 0;
}

/* We write nothing that we would refuse to read. The costs are those of the parsed nodes, if no two shapes
 * agree. */
static int check_readable(const tp_model *model, const char *path, tp_error *err)
{
    enum {
        BYTES_PER_TENSOR = 900,
        BYTES_PER_AXIS = 150
    };
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const tp_tensor *tensor = model->tensors.items[i];
        bytes += BYTES_PER_TENSOR + strlen(tensor->name) + (uint64_t)BYTES_PER_AXIS * tensor->shape.rank;
    }
    if (bytes > TP_PICKLE_MAX_MEMORY)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: too many tensors for one torch file; give --max-shard-size", path);
    return 0;
}

static int write_file(tp_writer *writer, const tp_model *model, const char *path, tp_buffer *pickle,
                      tp_error *err)
{
    enum {
        FIXED_MEMBERS = 3
    };
    TP_TRY(check_readable(model, path, err));
    size_t count = FIXED_MEMBERS + model->tensors.count;
    tp_archive_member *members = TP_NEW_ARRAY(writer->arena, tp_archive_member, count);
    if (!members)
        return tp_fail_memory(err);
    tp_buffer_add(pickle, (uint8_t[]){OP_PROTO, 2, OP_EMPTY_DICT}, 3);
    for (size_t i = 0; i < model->tensors.count; i++) {
        const char *name = tp_arena_printf(writer->arena, STORAGE_FOLDER "%zu", i);
        if (!name)
            return tp_fail_memory(err);
        members[FIXED_MEMBERS + i] = (tp_archive_member){name, {"", 0}, model->tensors.items[i]};
        TP_TRY(put_tensor(pickle, model->tensors.items[i], name + strlen(STORAGE_FOLDER), err));
    }
    put_opcode(pickle, OP_STOP);
    TP_TRY(tp_buffer_check(pickle, err));
    members[0] = (tp_archive_member){FOLDER "data.pkl", {pickle->data, pickle->size}, NULL};
    members[1] = (tp_archive_member){FOLDER "byteorder", tp_string_of("little"), NULL};
    members[2] = (tp_archive_member){FOLDER "version", tp_string_of("3\n"), NULL};
    return tp_write_zip_archive(writer, path, members, count, err);
}

int tp_torch_write(tp_writer *writer, const tp_model *model, const char *path, const tp_save_options *options,
                   tp_error *err)
{
    (void)options;
    tp_buffer pickle = {0};
    int status = write_file(writer, model, path, &pickle, err);
    tp_buffer_free(&pickle);
    return status;
}
