/* torch.save: a pickle in which each tensor is a strided view of a storage that lies outside it.
 *
 * Reading takes four steps, each in a file of its own:
 *   container.c  parses the pickle and finds the storages, in a zip or in the legacy stream
 *   tree.c       reduces the pickled objects to a tree of named tensors
 *   choose.c     picks the branch that holds the weights
 *   tensor.c     turns each leaf of that branch into a lazy tensor */
#ifndef TP_FORMAT_TORCH_TORCH_H
#define TP_FORMAT_TORCH_TORCH_H

#include "codec/pickle.h"
#include "codec/zip.h"
#include "format/format.h"

typedef struct tp_torch_dtype {
    const char *name;    /* "torch.float32" */
    const char *storage; /* "FloatStorage"; NULL for the newer types, which use an untyped storage */
    tp_type type;        /* TP_TYPE_NONE for torch's quantized types */
    unsigned bytes;
} tp_torch_dtype;

/* Each gives NULL if there is none. */
const tp_torch_dtype *tp_torch_dtype_named(const char *name);
const tp_torch_dtype *tp_torch_dtype_of_storage(const char *class_name);
const tp_torch_dtype *tp_torch_dtype_of_type(tp_type type);

typedef struct tp_torch_storage {
    const tp_torch_dtype *dtype;
    const tp_source *source;
    uint64_t offset;
    uint64_t size; /* in bytes */
} tp_torch_storage;

typedef struct tp_torch_file {
    const tp_read_request *request;
    tp_arena *scratch; /* for all that is not needed once the file is open */
    const tp_source *pickle;
    tp_pickle *root;
    bool big_endian;

    tp_zip *zip;                /* NULL for the legacy stream */
    const char *folder;         /* of every member, with its slash */
    const char *storage_folder; /* below that: "data/", or "constants/" */
    bool has_constants;         /* tensors that TorchScript has folded into its code */

    TP_VECTOR(tp_torch_storage) storages;
    tp_map storage_index; /* by key */
} tp_torch_file;

bool tp_torch_is_legacy(const uint8_t *head);
bool tp_torch_is_tar(const tp_source *source);
/* The member data.pkl, or NULL. */
const tp_zip_member *tp_torch_find_pickle(const tp_zip *zip);

/* Fills a file of which `request` and `scratch` are set. */
int tp_torch_open(tp_torch_file *file, tp_error *err);
/* The list of those constants, as a file of its own. */
int tp_torch_open_constants(const tp_torch_file *file, tp_torch_file *constants, tp_error *err);
/* Follows a persistent id. */
int tp_torch_find_storage(tp_torch_file *file, const tp_pickle *reference, tp_torch_storage *storage,
                          tp_error *err);

/* Whether the node stands for a tensor or an array of numbers, readable or not. */
bool tp_torch_is_tensor(const tp_pickle *node);
int tp_torch_make_tensor(tp_torch_file *file, const tp_pickle *node, const char *name,
                         const tp_tensor **tensor, tp_error *err);

/* Views that torch marks as negated or conjugated, instead of changing their storage. */
int tp_torch_apply_signs(tp_arena *arena, bool negate, bool conjugate, const tp_tensor **tensor,
                         tp_error *err);

typedef struct tp_torch_tree tp_torch_tree;

typedef struct tp_torch_branch {
    const char *key;
    const tp_torch_tree *tree;
    bool loops; /* it leads back to a node above */
} tp_torch_branch;

/* Only branches that hold tensors are kept. Subtrees may be shared. */
struct tp_torch_tree {
    const tp_pickle *node;
    bool is_tensor;
    bool is_module;
    bool is_optimizer;
    bool finished;
    uint64_t tensor_count; /* stops growing just above TP_MAX_TENSORS */
    TP_VECTOR(tp_torch_branch) branches;
};

int tp_torch_build_tree(tp_arena *arena, tp_pickle *root, const tp_torch_tree **tree, tp_error *err);

/* The branch that the request's key names, or else the one that clearly holds the weights. */
int tp_torch_choose(const tp_torch_file *file, const tp_torch_tree *root, tp_torch_branch *chosen,
                    tp_error *err);

int tp_torch_read(const tp_read_request *request, tp_error *err);
int tp_torch_write(tp_writer *writer, const tp_model *model, const char *path, const tp_save_options *options,
                   tp_error *err);

#endif
