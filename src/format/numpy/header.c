#include "format/numpy/numpy.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "format/numpy_array.h"
#include "format/refuse.h"

enum {
    MAGIC_BYTES = sizeof TP_NPY_MAGIC - 1,
    ALIGNMENT = 64,
};

typedef struct header {
    tp_numpy_array array;
    char descr[32]; /* empty for a record type, which is a list */
    uint64_t data_offset;
} header;

static bool take(const char **at, const char *token)
{
    *at += strspn(*at, " \t\r\n");
    if (!tp_starts_with(*at, token))
        return false;
    *at += strlen(token);
    return true;
}

static bool take_string(const char **at, tp_string *text)
{
    if (!take(at, "'") && !take(at, "\""))
        return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end)
        return false;
    *text = (tp_string){*at, (size_t)(end - *at)};
    *at = end + 1;
    return true;
}

static bool take_descr(const char **at, header *h)
{
    tp_string text;
    if (take(at, "[")) {
        for (size_t depth = 1; depth;) {
            if (take_string(at, &text))
                continue;
            if (!**at)
                return false;
            depth += **at == '[';
            depth -= *(*at)++ == ']';
        }
        return true;
    }
    if (!take_string(at, &text) || text.size >= sizeof h->descr)
        return false;
    memcpy(h->descr, text.data, text.size);
    h->descr[text.size] = '\0';
    return true;
}

static int fail_header(tp_error *err)
{
    return tp_fail_input(err, "damaged: its header is not a dict of 'descr', 'fortran_order' and 'shape'");
}

static int take_shape(const char **at, tp_shape *shape, tp_error *err)
{
    if (!take(at, "("))
        return fail_header(err);
    while (!take(at, ")")) {
        uint64_t dim;
        size_t digits = strspn(*at, "0123456789");
        if (!tp_parse_u64((tp_string){*at, digits}, &dim))
            return fail_header(err);
        TP_TRY(tp_shape_push(shape, dim, err));
        *at += digits;
        take(at, "L"); /* from Python 2 */
        take(at, ",");
    }
    return 0;
}

static int parse_header(const char *at, header *h, tp_error *err)
{
    bool has_descr = false, has_order = false, has_shape = false;
    if (!take(&at, "{"))
        return fail_header(err);
    for (tp_string key; take_string(&at, &key) && take(&at, ":"); take(&at, ",")) {
        if (tp_string_is(key, "descr") && !has_descr) {
            has_descr = take_descr(&at, h);
        } else if (tp_string_is(key, "fortran_order") && !has_order) {
            h->array.fortran_order = take(&at, "True");
            has_order = h->array.fortran_order || take(&at, "False");
        } else if (tp_string_is(key, "shape") && !has_shape) {
            TP_TRY(take_shape(&at, &h->array.shape, err));
            has_shape = true;
        } else {
            return fail_header(err);
        }
    }
    if (!take(&at, "}") || !has_descr || !has_order || !has_shape)
        return fail_header(err);
    h->array.big_endian = h->descr[0] == '>';
    h->array.type = tp_numpy_type(h->descr + strspn(h->descr, "<>|="));
    return 0;
}

static int read_header(const tp_source *source, header *h, tp_error *err)
{
    uint8_t start[MAGIC_BYTES + 6];
    TP_TRY(tp_source_read(source, 0, start, sizeof start, err));
    unsigned version = start[MAGIC_BYTES];
    if (memcmp(start, TP_NPY_MAGIC, MAGIC_BYTES) != 0)
        return tp_fail_input(err, "damaged: it does not start as an .npy file does");
    if (version < 1 || version > 3)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "version %u of the .npy format is not supported", version);
    size_t length_bytes = version == 1 ? 2 : 4, offset = MAGIC_BYTES + 2 + length_bytes;
    uint64_t length = tp_load_le(start + MAGIC_BYTES + 2, length_bytes);
    h->data_offset = offset + length;

    tp_arena scratch = {0};
    char *text;
    int status = tp_source_load(&scratch, source, offset, length, &text, err);
    if (status == 0)
        status = parse_header(text, h, err);
    tp_arena_free(&scratch);
    return status;
}

static const char *why_unreadable(tp_arena *arena, const char *descr)
{
    const char *code = descr + strspn(descr, "<>|="), *cause = "is not supported; save it with another dtype";
    if (*code == '\0')
        return "an array of records is not supported; save each field as an array of its own";
    if (*code == 'O')
        cause = "means pickled Python objects, not numbers; save plain arrays with numpy.savez";
    else if (*code == 'U' || *code == 'S')
        cause = "is text, not numbers; drop it with a recipe";
    else if (*code == 'V' || strcmp(code, "f1") == 0)
        cause =
            "is what numpy leaves of bfloat16 or fp8, and does not say which type it was; save it as float32";
    return tp_arena_printf(arena, "its dtype '%s' %s", descr, cause);
}

static int make_tensor(tp_arena *arena, const tp_source *source, const char *name, const tp_tensor **tensor,
                       tp_error *err)
{
    header h = {0};
    TP_TRY(read_header(source, &h, err));
    if (h.array.type != TP_TYPE_NONE)
        return tp_numpy_tensor(arena, name, &h.array, source, h.data_offset, tensor, err);
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, strpbrk(h.descr, "US") ? TP_TYPE_STRING : TP_TYPE_NONE, &h.array.shape,
                         &made, err));
    made->origin = source->name;
    made->problem = why_unreadable(arena, h.descr);
    *tensor = made;
    return made->problem ? tp_tensor_attach_text(arena, source, (tp_extent){0, source->size}, tensor, err)
                         : tp_fail_memory(err);
}

int tp_npy_add_array(tp_model *model, const tp_source *source, const char *name, tp_error *err)
{
    const tp_tensor *tensor;
    int status = make_tensor(model->arena, source, name, &tensor, err);
    TP_TRY(tp_tensor_blame(&(tp_tensor){.name = name, .origin = source->name}, status, err));
    return tp_model_add(model, tensor, err);
}

int tp_npy_make_header(tp_arena *arena, const tp_tensor *tensor, tp_string *text, tp_error *err)
{
    const char *code = tp_numpy_code(tensor->type);
    TP_TRY(tp_check_storable(tensor, "numpy", code != NULL, err));
    tp_buffer out = {0};
    tp_buffer_add(&out, TP_NPY_MAGIC "\1\0\0\0", MAGIC_BYTES + 4);
    tp_buffer_printf(&out, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                     tp_type_block_bytes(tensor->type) == 1 ? '|' : '<', code);
    for (unsigned i = 0; i < tensor->shape.rank; i++)
        tp_buffer_printf(&out, "%s%" PRIu64, i ? ", " : "", tensor->shape.dims[i]);
    tp_buffer_add_text(&out, tensor->shape.rank == 1 ? ",), } " : "), } ");
    tp_buffer_pad(&out, ALIGNMENT, ' ');

    char *copy = out.failed ? NULL : tp_arena_copy(arena, out.data, out.size);
    *text = (tp_string){copy, out.size};
    tp_buffer_free(&out);
    if (!copy)
        return tp_fail_memory(err);
    uint16_t length = (uint16_t)(text->size - MAGIC_BYTES - 4);
    memcpy(copy + MAGIC_BYTES + 2, &length, sizeof length);
    copy[text->size - 1] = '\n';
    return 0;
}
