/* Protocol 2 has no bytes. It pickles text with a character for each byte, and a call that encodes that as
 * Latin-1. In the file's UTF-8 such a character takes one byte or two, so seeking needs an index. */
#include "codec/pickle.h"

#include <string.h>

#include "base/checked.h"

enum {
    STRIDE = 8192
};

typedef struct latin1_source {
    tp_source source;
    const tp_source *pickle;
    uint64_t *starts; /* where every STRIDE-th character is in the pickle; one more gives the end */
} latin1_source;

static bool continues_character(uint8_t byte)
{
    return (byte & 0xC0) == 0x80;
}

static int read_latin1(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    const latin1_source *text = (const latin1_source *)source;
    for (size_t done = 0, taken; done < size; done += taken) {
        uint8_t block[2 * STRIDE + 1] = {0};
        const uint64_t *start = &text->starts[(offset + done) / STRIDE];
        TP_TRY(tp_source_read(text->pickle, start[0], block, start[1] - start[0], err));
        for (size_t in = 0, out = 0; out < STRIDE; out++) {
            uint8_t lead = block[in++];
            block[out] = lead < 0x80 ? lead : (uint8_t)(lead << 6 | (block[in++] & 0x3F));
        }
        size_t skipped = (offset + done) % STRIDE;
        taken = tp_min(size - done, STRIDE - skipped);
        memcpy((char *)dst + done, block + skipped, taken);
    }
    return 0;
}

static int index_text(latin1_source *text, uint64_t begin, uint64_t end, tp_error *err)
{
    uint64_t count = 0;
    bool pending = false, valid = true;
    for (uint64_t at = begin; at < end && valid; at += STRIDE) {
        uint8_t block[STRIDE];
        size_t size = tp_min(end - at, STRIDE);
        TP_TRY(tp_source_read(text->pickle, at, block, size, err));
        for (size_t i = 0; i < size; i++) {
            valid &= continues_character(block[i]) == pending && block[i] <= 0xC3;
            if (count % STRIDE == 0 && !pending)
                text->starts[count / STRIDE] = at + i;
            count += !pending;
            pending = block[i] >= 0xC0;
        }
    }
    if (!valid || pending)
        return tp_fail_input(err, "its pickled bytes are damaged");
    text->starts[tp_divide_up(count, STRIDE)] = end;
    text->source.size = count;
    return 0;
}

int tp_pickle_open_bytes(tp_arena *arena, const tp_source *pickle, const tp_pickle *node,
                         const tp_source **source, uint64_t *offset, uint64_t *size, tp_error *err)
{
    *source = pickle;
    *offset = *size = 0;
    if (strcmp(tp_pickle_callee(node), "__builtin__.bytes") == 0 && !tp_pickle_argument(node, 0))
        return 0;
    if (tp_pickle_is(node, TP_PICKLE_BYTES)) {
        *offset = node->offset;
        *size = node->text.size;
        return 0;
    }
    tp_pickle *encoded = tp_pickle_argument(node, 0);
    if (strcmp(tp_pickle_callee(node), "_codecs.encode") != 0 || !tp_pickle_is(encoded, TP_PICKLE_TEXT))
        return tp_fail_input(err, "its data is not pickled as bytes");

    if (!encoded->note) {
        latin1_source *text = TP_NEW(arena, latin1_source);
        uint64_t *starts = TP_NEW_ARRAY(arena, uint64_t, encoded->text.size / STRIDE + 2);
        if (!text || !starts)
            return tp_fail_memory(err);
        *text = (latin1_source){{pickle->name, 0, read_latin1}, pickle, starts};
        TP_TRY(index_text(text, encoded->offset, encoded->offset + encoded->text.size, err));
        encoded->note = text;
    }
    *source = encoded->note;
    *size = (*source)->size;
    return 0;
}
