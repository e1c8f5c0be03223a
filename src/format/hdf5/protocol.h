/* libhdf5 runs in the helper program tensorpress-hdf5, and only there. It can crash or spin on a damaged
 * file, is not thread-safe and has global settings that belong to the host program; apart from us, none of
 * that matters.
 *
 * To read, the helper sends the index, then answers requests for values. To write, it is sent the index,
 * answers each record, a dataset's with its offset, and leaves the values to us. */
#ifndef TP_FORMAT_HDF5_PROTOCOL_H
#define TP_FORMAT_HDF5_PROTOCOL_H

#include "base/helper.h"
#include "base/limits.h"
#include "tensorpress/model.h"

typedef enum tp_hdf5_kind {
    TP_HDF5_END,     /* of the index or the layout */
    TP_HDF5_ERROR,   /* the payload is the message */
    TP_HDF5_WARNING, /* the same, but more follows */
    TP_HDF5_LINK,    /* to another file */
    TP_HDF5_GROUP,
    TP_HDF5_DATASET,   /* a payload says why it cannot be read */
    TP_HDF5_ATTRIBUTE, /* the payload is `count` numbers, or strings that each end with a NUL */
    TP_HDF5_VALUES, /* asks for `count` values of a dataset from `offset` on; the answer's payload has them */
} tp_hdf5_kind;

#define TP_HDF5_NO_OFFSET UINT64_MAX

/* The member of a .keras zip that is an HDF5 file. */
#define TP_KERAS_WEIGHTS "model.weights.h5"

/* Followed by the name and the payload. */
typedef struct tp_hdf5_record {
    uint64_t kind;
    uint64_t name_size;
    uint64_t payload_size;
    uint64_t type; /* a tp_type; a tp_value_type for an attribute */
    /* Of a dataset whose bytes lie in one piece, or else TP_HDF5_NO_OFFSET. For an attribute to write, the
     * length of its owner's path. */
    uint64_t offset;
    uint64_t count; /* for a chunked dataset, the values in one layer of chunks */
    uint64_t big_endian;
    uint64_t rank;
    uint64_t dims[TP_MAX_RANK];
} tp_hdf5_record;

/* `job` is "read", "write", or "read-keras" for that member. */
int tp_hdf5_start(tp_arena *arena, const char *job, const char *path, tp_helper **helper, tp_error *err);

/* Either side. `name` may be NULL. Losing the other side is reported as a damaged file. */
int tp_hdf5_send(int socket, tp_hdf5_record record, const char *name, tp_string payload, tp_error *err);
int tp_hdf5_receive_bytes(int socket, void *dst, size_t size, tp_error *err);

/* The next record, up to its name. An error record becomes a failure. */
int tp_hdf5_receive(int socket, tp_hdf5_record *record, tp_error *err);

/* The next `size` bytes, with a NUL after them. */
int tp_hdf5_receive_text(int socket, tp_arena *arena, uint64_t size, const char **text, tp_error *err);

#endif
