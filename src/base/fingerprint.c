#include "base/fingerprint.h"

#include "base/crc.h"
#include "base/path.h"
#include "base/text.h"

/* Two polynomials with no common factor are one of 64 bits. */
static uint64_t add_bytes(uint64_t fingerprint, const void *data, size_t size)
{
    return (uint64_t)tp_crc32((uint32_t)(fingerprint >> 32), data, size) << 32 |
           tp_crc32c((uint32_t)fingerprint, data, size);
}

uint64_t tp_fingerprint_add(uint64_t fingerprint, tp_string bytes)
{
    uint64_t size = bytes.size;
    fingerprint = add_bytes(fingerprint, &size, sizeof size);
    return size ? add_bytes(fingerprint, bytes.data, bytes.size) : fingerprint;
}

uint64_t tp_fingerprint_add_file(uint64_t fingerprint, const tp_stamp *stamp)
{
    /* Each machine numbers its devices for itself. */
    const uint64_t facts[] = {stamp->inode, stamp->size, stamp->modified, stamp->changed};
    return add_bytes(fingerprint, facts, sizeof facts);
}

static void add_if_file(uint64_t *fingerprint, const char *path)
{
    tp_stamp stamp;
    if (tp_stamp_of_path(path, &stamp) && !tp_path_is_folder(path))
        *fingerprint = tp_fingerprint_add_file(*fingerprint, &stamp);
}

static int add_path(tp_arena *scratch, uint64_t *fingerprint, const char *path, tp_error *err)
{
    tp_names names;
    add_if_file(fingerprint, path);
    TP_TRY(tp_path_list_if_possible(scratch, path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *inner = tp_path_join(scratch, path, names.items[i]);
        if (!inner)
            return tp_fail_memory(err);
        add_if_file(fingerprint, inner);
    }
    return 0;
}

int tp_fingerprint_add_value(uint64_t *fingerprint, const char *value, tp_error *err)
{
    tp_arena scratch = {0};
    const char *equals = strchr(value, '=');
    *fingerprint = tp_fingerprint_add(*fingerprint, tp_string_of(value));
    int status = add_path(&scratch, fingerprint, value, err);
    if (status == 0 && equals)
        status = add_path(&scratch, fingerprint, equals + 1, err);
    tp_arena_free(&scratch);
    return status;
}
