/* What the parts of the hub client share: one model repository, at one commit. */
#ifndef TP_REMOTE_HUB_REPOSITORY_H
#define TP_REMOTE_HUB_REPOSITORY_H

#include "base/context.h"
#include "base/fetcher.h"
#include "base/map.h"
#include "remote/files.h"
#include "remote/http.h"
#include "remote/hub/access.h"

enum {
    HUB_SHA1_DIGITS = 40,  /* a commit, or a file kept in Git */
    HUB_SHA256_DIGITS = 64 /* a file kept in large-file storage */
};

#define HUB_RENEW_TOKEN "run `hf auth login`, or set HF_TOKEN to a new one"

typedef struct hub_file {
    const char *path; /* relative, and known to stay inside */
    const char *hash; /* names the blob; NULL until the hub has told us */
    uint64_t size;
    bool wanted;
    bool is_side_file; /* of a checkpoint, such as its tokenizer */
} hub_file;

typedef struct hub_repository {
    tp_arena *arena;
    const tp_context *context;
    tp_error *err;
    tp_hub_access access;

    /* From the name */
    const char *id; /* OWNER/NAME */
    const char *revision;
    const char *inner; /* the file or folder asked for; "" for the top */

    /* From the environment */
    const char *endpoint;
    const char *token; /* or NULL */
    const char *cache;
    bool offline;
    unsigned lookup_timeout, download_timeout;

    const char *folder; /* CACHE/models--OWNER--NAME */
    const char *commit;
    const char *snapshot; /* FOLDER/snapshots/COMMIT */
    TP_VECTOR(hub_file) files;
    tp_map file_index;
    tp_http *http;     /* NULL while we work from the cache alone */
    tp_remote *remote; /* NULL until a file is left on the server */
    tp_fetcher *fetcher;
} hub_repository;

/* settings.c */
int hub_parse_name(hub_repository *repository, const char *name);
int hub_read_environment(hub_repository *repository);
bool hub_is_safe_path(const char *path);
bool hub_is_hash(const char *text, size_t digits);

/* cache.c */
/* Starts an empty list of files. */
int hub_set_commit(hub_repository *repository, const char *commit);
/* Passes over a path that would leave the snapshot. */
int hub_add_file(hub_repository *repository, hub_file file);
hub_file *hub_find_file(const hub_repository *repository, const char *path);
const char *hub_blob_path(const hub_repository *repository, tp_arena *arena, const hub_file *file);
/* Whether a file is there, and whole. */
bool hub_has_size(const char *path, uint64_t size);
/* The commit that the cache holds for the revision, or NULL. */
const char *hub_cached_commit(const hub_repository *repository);
/* Lists what the cache holds of the commit. */
int hub_list_snapshot(hub_repository *repository);
void hub_record_revision(const hub_repository *repository);

/* requests.c */
/* Asks the hub for the revision's commit and files. `impatient` gives up at the first failure. */
int hub_list_remote(hub_repository *repository, bool impatient);
/* Asks for a hash and size that the list left out. */
int hub_describe_file(const hub_repository *repository, hub_file *file);
/* Fills in the address and the patience of `request`, and sends it. */
int hub_request_file(const hub_repository *repository, const hub_file *file, tp_http_request request);

/* download.c */
/* Brings every wanted file into the snapshot. */
int hub_download_wanted(hub_repository *repository);

/* stream.c */
/* Adds the wanted weights that the cache lacks to `remote`, and wants them no more. */
int hub_stream_wanted(hub_repository *repository);

/* select.c */
/* Decides which files make up the model, has them downloaded, and gives the path to open. */
int hub_fetch_model(hub_repository *repository, const char *extension, const char **path);

/* onnx_data.c */
/* The files that hold an ONNX model's weights. A damaged one gives those found before the damage. */
int hub_onnx_data_files(tp_arena *arena, const tp_source *source, tp_names *locations, tp_error *err);

#endif
