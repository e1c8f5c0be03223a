/* Deflate can only be read forwards, but a source is read anywhere.
 *
 * A member that is being read has a cursor, which keeps its latest output in a ring. That serves threads
 * whose tiles arrive a little out of order. A read from before the ring starts the member again. Once that
 * has cost two whole passes, as it does for a transposed view, the member is inflated into a nameless
 * temporary file and read from there. So no member is inflated more than four times, whatever the order of
 * the reads. */
#include "codec/zip_inflate.h"

#include <errno.h>
#include <fcntl.h>
#include <isa-l/igzip_lib.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/crc.h"
#include "base/scratch.h"

enum {
    CURSORS = 8,
    RING_BYTES = 8 << 20,
    STEP_BYTES = 256 << 10, /* divides the ring */
    INPUT_BYTES = 128 << 10,
    PASSES_BEFORE_SPILLING = 2,
};

typedef struct deflated_member deflated_member;

typedef struct cursor {
    deflated_member *owner;
    uint64_t last_use;
    uint64_t consumed;
    uint64_t produced; /* byte i of the member is ring[i % RING_BYTES] */
    uint64_t served;
    uint32_t crc;
    struct inflate_state state;
    uint8_t input[INPUT_BYTES];
    uint8_t ring[];
} cursor;

/* What the members of one archive share. The lock guards it and them. */
typedef struct tp_inflater {
    pthread_mutex_t lock;
    cursor *cursors[CURSORS];
    uint64_t clock;
    int spill_file; /* -1 until one is needed */
    uint64_t spill_size;
} tp_inflater;

struct deflated_member {
    tp_source source;
    const tp_source *archive;
    tp_inflater *inflater;
    tp_zip_member entry;
    uint64_t offset;
    uint64_t inflated; /* over all passes */
    bool spilled;
    uint64_t spill_offset;
};

static int fail_damaged(const deflated_member *member, const char *cause, tp_error *err)
{
    return tp_fail_input(err, "%s: the zip member '%s' is damaged: %s; if it was downloaded, fetch it again",
                         member->source.name, member->entry.name, cause);
}

static void drop_cursor(cursor **slot)
{
    tp_free(*slot);
    *slot = NULL;
}

/* The member's own slot, or else a free one, or else the one that has been idle longest. */
static cursor **find_slot(tp_inflater *inflater, const deflated_member *member)
{
    cursor **best = inflater->cursors;
    for (cursor **slot = inflater->cursors; slot < inflater->cursors + CURSORS; slot++) {
        if (*slot && (*slot)->owner == member)
            return slot;
        if (*best && (!*slot || (*slot)->last_use < (*best)->last_use))
            best = slot;
    }
    return best;
}

static int start_cursor(cursor **slot, deflated_member *member, tp_error *err)
{
    drop_cursor(slot);
    cursor *c = *slot = tp_malloc(sizeof *c + tp_min(member->source.size, RING_BYTES));
    if (!c)
        return tp_fail_memory(err);
    memset(c, 0, offsetof(cursor, input));
    c->owner = member;
    isal_inflate_init(&c->state);
    return 0;
}

static int refill(cursor *c, tp_error *err)
{
    const deflated_member *member = c->owner;
    size_t size = tp_min(member->entry.compressed_size - c->consumed, INPUT_BYTES);
    TP_TRY(tp_source_read(member->archive, member->offset + c->consumed, c->input, size, err));
    c->consumed += size;
    c->state.next_in = c->input;
    c->state.avail_in = (uint32_t)size;
    return 0;
}

/* Adds one step to the ring. */
static int advance(cursor *c, tp_error *err)
{
    deflated_member *member = c->owner;
    uint8_t *step = c->ring + c->produced % RING_BYTES;
    size_t size = tp_min(member->source.size - c->produced, STEP_BYTES);
    c->state.next_out = step;
    c->state.avail_out = (uint32_t)size;
    while (c->state.avail_out) {
        if (c->state.avail_in == 0)
            TP_TRY(refill(c, err));
        uint32_t before = c->state.avail_in + c->state.avail_out;
        if (isal_inflate(&c->state) != ISAL_DECOMP_OK)
            return fail_damaged(member, "its data cannot be inflated", err);
        if (c->state.avail_in + c->state.avail_out == before)
            return fail_damaged(member, "its data ends early", err);
    }
    c->crc = tp_crc32(c->crc, step, size);
    c->produced += size;
    member->inflated += size;
    if (c->produced == member->source.size && c->crc != member->entry.crc)
        return fail_damaged(member, "its CRC does not match", err);
    return 0;
}

static int copy_from_ring(cursor *c, uint64_t offset, char *dst, size_t size, tp_error *err)
{
    for (size_t done = 0, taken; done < size; done += taken) {
        uint64_t at = offset + done;
        while (c->produced <= at)
            TP_TRY(advance(c, err));
        taken = tp_min(tp_min(size - done, c->produced - at), RING_BYTES - at % RING_BYTES);
        memcpy(dst + done, c->ring + at % RING_BYTES, taken);
    }
    c->served += size;
    return 0;
}

static int fail_spill(const deflated_member *member, tp_error *err)
{
    return tp_fail_errno(err,
                         "%s: cannot use a temporary file in %s (set TMPDIR to change that) to inflate '%s'",
                         member->source.name, tp_scratch_place(), member->entry.name);
}

static int open_spill_file(void)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/tensorpress-XXXXXX", tp_scratch_place());
    int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
}

static bool transfer(int file, bool writing, uint64_t offset, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        char *at = (char *)data + done;
        ssize_t moved = writing ? pwrite(file, at, size - done, (off_t)(offset + done))
                                : pread(file, at, size - done, (off_t)(offset + done));
        if (moved == 0 || (moved < 0 && errno != EINTR))
            return false;
        done += moved > 0 ? (size_t)moved : 0;
    }
    return true;
}

/* Takes a cursor that is at the start. */
static int spill(tp_inflater *inflater, cursor *c, tp_error *err)
{
    deflated_member *member = c->owner;
    if (inflater->spill_file < 0 && (inflater->spill_file = open_spill_file()) < 0)
        return fail_spill(member, err);
    for (uint64_t at = 0; at < member->source.size; at = c->produced) {
        TP_TRY(advance(c, err));
        if (!transfer(inflater->spill_file, true, inflater->spill_size + at, c->ring + at % RING_BYTES,
                      c->produced - at))
            return fail_spill(member, err);
    }
    member->spilled = true;
    member->spill_offset = inflater->spill_size;
    inflater->spill_size += member->source.size;
    return 0;
}

/* Fills `dst`, unless it spills the member instead. */
static int read_locked(deflated_member *member, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    tp_inflater *inflater = member->inflater;
    cursor **slot = find_slot(inflater, member);
    bool restarts = !*slot || (*slot)->owner != member || offset + RING_BYTES < (*slot)->produced;
    bool spills = restarts && member->inflated / PASSES_BEFORE_SPILLING >= member->source.size;
    if (restarts)
        TP_TRY(start_cursor(slot, member, err));
    (*slot)->last_use = ++inflater->clock;
    int status = spills ? spill(inflater, *slot, err) : copy_from_ring(*slot, offset, dst, size, err);

    /* A member that has been read through is rarely wanted again, and a model can have many archives. */
    bool finished = (*slot)->produced == member->source.size && (*slot)->served >= member->source.size;
    if (status < 0 || spills || finished)
        drop_cursor(slot);
    return status;
}

static int read_deflated(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    deflated_member *member = (deflated_member *)source;
    tp_inflater *inflater = member->inflater;
    pthread_mutex_lock(&inflater->lock);
    int status = member->spilled ? 0 : read_locked(member, offset, dst, size, err);
    bool spilled = member->spilled;
    pthread_mutex_unlock(&inflater->lock);
    if (spilled && !transfer(inflater->spill_file, false, member->spill_offset + offset, dst, size))
        return fail_spill(member, err);
    return status;
}

static void free_inflater(void *object)
{
    tp_inflater *inflater = object;
    for (size_t i = 0; i < CURSORS; i++)
        drop_cursor(&inflater->cursors[i]);
    if (inflater->spill_file >= 0)
        close(inflater->spill_file);
    pthread_mutex_destroy(&inflater->lock);
}

int tp_zip_open_deflated(tp_zip *zip, const tp_zip_member *member, uint64_t offset, const tp_source **source,
                         tp_error *err)
{
    if (!zip->inflater) {
        tp_inflater *inflater = TP_NEW(zip->arena, tp_inflater);
        if (!inflater || pthread_mutex_init(&inflater->lock, NULL) != 0)
            return tp_fail_memory(err);
        inflater->spill_file = -1;
        TP_TRY(tp_arena_defer(zip->arena, free_inflater, inflater, err));
        zip->inflater = inflater;
    }
    deflated_member *made = TP_NEW(zip->arena, deflated_member);
    const char *name = tp_arena_strdup(zip->arena, member->name);
    if (!made || !name)
        return tp_fail_memory(err);
    *made = (deflated_member){.source = {zip->source->name, member->size, read_deflated},
                              .archive = zip->source,
                              .inflater = zip->inflater,
                              .entry = *member,
                              .offset = offset};
    made->entry.name = name;
    *source = &made->source;
    return 0;
}
