/* The zip container, with ZIP64: reading members as sources, and building the records that writers need.
 *
 *   local header, data | local header, data | ... | central directory | [ZIP64 end, locator] | end record */
#ifndef TP_CODEC_ZIP_H
#define TP_CODEC_ZIP_H

#include "base/buffer.h"
#include "base/map.h"
#include "base/source.h"

enum {
    TP_ZIP_STORED = 0,
    TP_ZIP_DEFLATED = 8,
};

typedef struct tp_zip_member {
    const char *name; /* a folder's ends in '/' */
    uint64_t size;
    uint64_t compressed_size; /* equal to `size` if it is stored */
    uint64_t header_offset;
    uint32_t crc;
    uint16_t method;
    bool encrypted; /* only ever read */
} tp_zip_member;

typedef struct tp_zip {
    tp_arena *arena; /* for opened members. They need nothing of the directory, so it may be changed to a
                        longer-lived one */
    const tp_source *source;
    TP_VECTOR(tp_zip_member) members; /* in the directory's order */
    tp_map index;
    struct tp_inflater *inflater; /* made for the first deflated member that is opened */
} tp_zip;

/* Whether a file that starts with these four bytes is a zip. */
bool tp_zip_has_magic(const void *head);

/* Reads the central directory. */
int tp_zip_open(tp_arena *arena, const tp_source *source, tp_zip **zip, tp_error *err);

/* NULL if absent. Of two members with one name, the later one counts. */
const tp_zip_member *tp_zip_find(const tp_zip *zip, const char *name);

/* A member's plain bytes, under the archive's name. A deflated one's CRC is checked at its end. */
int tp_zip_open_member(tp_zip *zip, const tp_zip_member *member, const tp_source **source, tp_error *err);

/* Where a member's bytes start in the archive. */
int tp_zip_find_data(const tp_source *source, const tp_zip_member *member, uint64_t *offset, tp_error *err);

/* The records carry no date and no owner, so equal members give equal archives. */
#define TP_ZIP_MAX_NAME_BYTES 65535

/* The data starts this far after `header_offset`, on a multiple of `alignment` (1 to 4096). The size does not
 * depend on `crc` or `compressed_size`, so the data can be written before its header. */
uint64_t tp_zip_local_header_size(const tp_zip_member *member, unsigned alignment);
void tp_zip_add_local_header(tp_buffer *buffer, const tp_zip_member *member, unsigned alignment);

/* All that follows the last member's data, which ends at `offset`. */
void tp_zip_add_directory(tp_buffer *buffer, const tp_zip_member *members, size_t count, uint64_t offset);

#endif
