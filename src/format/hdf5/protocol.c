#include "format/hdf5/protocol.h"

#include <string.h>

#include "base/checked.h"

static int fail_lost(tp_error *err)
{
    return tp_fail_input(err, "the HDF5 file is damaged: libhdf5 crashed or got stuck on it");
}

int tp_hdf5_start(tp_arena *arena, const char *job, const char *path, tp_helper **helper, tp_error *err)
{
    if (!TP_WITH_HDF5)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "this build has no HDF5; configure it with -DTP_WITH_HDF5=ON");
    return tp_helper_launch(arena, (const char *[]){"tensorpress-hdf5", job, path, NULL}, helper, err);
}

int tp_hdf5_send(int socket, tp_hdf5_record record, const char *name, tp_string payload, tp_error *err)
{
    record.name_size = name ? strlen(name) : 0;
    record.payload_size = payload.size;
    bool sent = tp_helper_send(socket, &record, sizeof record) &&
                tp_helper_send(socket, name, record.name_size) &&
                tp_helper_send(socket, payload.data, payload.size);
    return sent ? 0 : fail_lost(err);
}

int tp_hdf5_receive_bytes(int socket, void *dst, size_t size, tp_error *err)
{
    return tp_helper_receive(socket, dst, size) ? 0 : fail_lost(err);
}

int tp_hdf5_receive(int socket, tp_hdf5_record *record, tp_error *err)
{
    TP_TRY(tp_hdf5_receive_bytes(socket, record, sizeof *record, err));
    if (record->kind != TP_HDF5_ERROR)
        return 0;
    char message[sizeof err->message] = "";
    TP_TRY(tp_hdf5_receive_bytes(socket, message, tp_min(record->payload_size, sizeof message - 1), err));
    bool is_ours =
        record->type == -TP_ERR_IO || record->type == -TP_ERR_MEMORY; /* and not the file's fault */
    return tp_fail(err, is_ours ? -(int)record->type : TP_ERR_INPUT, "%s", message);
}

int tp_hdf5_receive_text(int socket, tp_arena *arena, uint64_t size, const char **text, tp_error *err)
{
    if (size > TP_MAX_TEXT_BYTES)
        return fail_lost(err);
    char *bytes = tp_arena_alloc(arena, size + 1, 1);
    *text = bytes;
    return bytes ? tp_hdf5_receive_bytes(socket, bytes, size, err) : tp_fail_memory(err);
}
