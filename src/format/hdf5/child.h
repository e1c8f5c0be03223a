/* libhdf5 runs in a child process, and only there. It can crash or spin on a damaged file, is not thread-safe
 * and has global settings that belong to the host program; apart from us, none of that matters.
 *
 * The two sides exchange records over a socket. Both are the same program, so structs travel as they are. */
#ifndef TP_FORMAT_HDF5_CHILD_H
#define TP_FORMAT_HDF5_CHILD_H

#include <pthread.h>
#include <sys/types.h>

#include "format/hdf5/hdf5.h"

typedef enum tp_hdf5_kind {
    TP_HDF5_END,     /* of the index or the layout */
    TP_HDF5_ERROR,   /* the payload is the message */
    TP_HDF5_WARNING, /* the same, but more follows */
    TP_HDF5_GROUP,
    TP_HDF5_DATASET,   /* a payload says why it cannot be read */
    TP_HDF5_ATTRIBUTE, /* the payload is `count` numbers, or strings that each end with a NUL */
    TP_HDF5_VALUES, /* asks for `count` values of a dataset from `offset` on; the answer's payload has them */
} tp_hdf5_kind;

#define TP_HDF5_NO_OFFSET UINT64_MAX

/* Followed by the name and the payload. */
typedef struct tp_hdf5_record {
    uint64_t kind;
    uint64_t name_size;
    uint64_t payload_size;
    uint64_t type;   /* a tp_type; a tp_value_type for an attribute */
    uint64_t offset; /* of a dataset whose bytes lie in one piece, or TP_HDF5_NO_OFFSET */
    uint64_t count;  /* for a chunked dataset, the values in one layer of chunks */
    uint64_t big_endian;
    uint64_t rank;
    uint64_t dims[TP_MAX_RANK];
} tp_hdf5_record;

typedef struct tp_hdf5_child {
    pid_t process; /* 0 once it is gone */
    int socket;
    pthread_mutex_t lock; /* held from a request to its answer */
} tp_hdf5_child;

/* Runs `work` in a copy of this process, which ends with the arena at the latest. If `work` fails, its error
 * is the last record. */
int tp_hdf5_child_start(tp_arena *arena, int (*work)(int socket, const void *job, tp_error *err),
                        const void *job, tp_hdf5_child **child, tp_error *err);
void tp_hdf5_child_stop(tp_hdf5_child *child);

/* For the child: it is ended if it now computes for much longer than `bytes` of data can need. */
void tp_hdf5_expect_progress(uint64_t bytes);

/* Either side. `name` may be NULL. Losing the other side is reported as a damaged file. */
int tp_hdf5_send(int socket, tp_hdf5_record record, const char *name, tp_string payload, tp_error *err);
int tp_hdf5_receive_bytes(int socket, void *dst, size_t size, tp_error *err);

/* The next record, up to its name. An error record becomes a failure. */
int tp_hdf5_receive(int socket, tp_hdf5_record *record, tp_error *err);

/* The next `size` bytes, with a NUL after them. */
int tp_hdf5_receive_text(int socket, tp_arena *arena, uint64_t size, const char **text, tp_error *err);

/* What a child is started for. The first takes a path: it sends the index, then answers requests for values.
 * The second takes a tp_hdf5_plan: it writes all but the values, and sends the offset of each tensor. */
int tp_hdf5_serve(int socket, const void *path, tp_error *err);
int tp_hdf5_lay_out(int socket, const void *plan, tp_error *err);

typedef struct tp_hdf5_plan {
    const tp_model *model;
    const tp_names *groups;
    const tp_map *objects; /* the path of every group and dataset */
    bool with_metadata;
    const char *path;
} tp_hdf5_plan;

#endif
