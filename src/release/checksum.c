#include "release/checksum.h"

#if TP_WITH_CURL

#include <openssl/evp.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/source.h"

enum {
    CHUNK_BYTES = 1 << 20
};

int tp_checksum_require(tp_error *err)
{
    (void)err;
    return 0;
}

static int digest_file(tp_arena *arena, EVP_MD_CTX *digest, const char *path, const tp_context *context,
                       tp_error *err)
{
    const tp_source *source;
    char *chunk = tp_arena_alloc(arena, 1, CHUNK_BYTES);
    if (!chunk || !digest || !EVP_DigestInit_ex(digest, EVP_sha256(), NULL))
        return tp_fail_memory(err);
    TP_TRY(tp_source_open(arena, path, &source, err));
    tp_progress progress = {context, "checksum", source->size, 0};
    for (uint64_t offset = 0; offset < source->size; offset += CHUNK_BYTES) {
        size_t size = tp_min(CHUNK_BYTES, source->size - offset);
        TP_TRY(tp_source_read(source, offset, chunk, size, err));
        EVP_DigestUpdate(digest, chunk, size);
        TP_TRY(tp_progress_advance(&progress, size, err));
    }
    return 0;
}

int tp_checksum_file(const char *path, const tp_context *context, tp_label *sha256, tp_error *err)
{
    tp_arena arena = {0};
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    int status = digest_file(&arena, digest, path, context, err);
    if (status == 0)
        EVP_DigestFinal_ex(digest, bytes, &count);
    for (size_t i = 0; i < count; i++)
        (void)snprintf(sha256->text + 2 * i, 3, "%02x", bytes[i]);
    EVP_MD_CTX_free(digest);
    tp_arena_free(&arena);
    return status;
}

#else

int tp_checksum_require(tp_error *err)
{
    return tp_fail(err, TP_ERR_UNSUPPORTED, "checksums need libcrypto; build with -DTP_WITH_CURL=ON");
}

int tp_checksum_file(const char *path, const tp_context *context, tp_label *sha256, tp_error *err)
{
    (void)path, (void)context, (void)sha256;
    return tp_checksum_require(err);
}

#endif
