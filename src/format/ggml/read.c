#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/reader.h"
#include "format/ggml/ggml.h"
#include "kernel/half.h"
#include "tensor/layout.h"

enum {
    MAX_TOKENS = 1 << 22,
    MAX_PARTS = 256,
    MAX_NAME_BYTES = 4096,
    MAX_FILE_RANK = 4,
    CHUNK_VALUES = 8 * TP_BLOCK_MULTIPLE,
    GGJT_ALIGNMENT = 32,
    LAST_GGJT_VERSION = 3,
};

const char *tp_ggml_part_path(tp_arena *arena, const char *first, size_t number)
{
    return number ? tp_arena_printf(arena, "%s.%zu", first, number) : first;
}

uint64_t tp_ggml_part_number(const char *path)
{
    const char *extension = tp_path_extension(path);
    uint64_t number;
    return *extension != '0' && tp_parse_u64(tp_string_of(extension), &number) ? number : 0;
}

static int read_version(tp_reader *reader, tp_ggml_header *header)
{
    char magic[5] = "";
    TP_TRY(tp_reader_read(reader, magic, 4));
    bool is_ggjt = strcmp(magic, TP_GGJT_MAGIC) == 0;
    header->alignment = is_ggjt ? GGJT_ALIGNMENT : 1;
    header->version = 0;
    if (strcmp(magic, TP_GGML_MAGIC) == 0)
        return 0;
    if (!is_ggjt && strcmp(magic, TP_GGMF_MAGIC) != 0)
        return tp_fail_input(reader->err, "not a ggml, ggmf or ggjt file");
    header->version = (uint32_t)tp_reader_le(reader, 4);
    TP_TRY(reader->status);
    if (header->version < 1 || header->version > (is_ggjt ? LAST_GGJT_VERSION : 1))
        return tp_fail_input(reader->err, "there is no version %" PRIu32 " of %s; the file is damaged",
                             header->version, is_ggjt ? "ggjt" : "ggmf");
    return 0;
}

static int read_header(tp_arena *arena, tp_reader *reader, tp_ggml_header *header)
{
    const tp_ggml_sizes *sizes = &header->sizes;
    TP_TRY(read_version(reader, header));
    TP_TRY(tp_reader_read(reader, &header->sizes, sizeof header->sizes));
    /* GPT-2, Whisper and others put headers of their own after the same magic. */
    if (!sizes->n_head || !sizes->n_rot || sizes->n_rot != sizes->n_embd / sizes->n_head)
        return tp_fail(reader->err, TP_ERR_UNSUPPORTED,
                       "not a LLaMA model, or a damaged one: n_rot (%" PRIu32 ") is not n_embd (%" PRIu32
                       ") / n_head (%" PRIu32 ")",
                       sizes->n_rot, sizes->n_embd, sizes->n_head);
    if (sizes->n_vocab > MAX_TOKENS)
        return tp_fail_input(reader->err, "%" PRIu32 " tokens are over the limit of %d", sizes->n_vocab,
                             MAX_TOKENS);

    header->tokens_start = reader->position;
    for (uint32_t i = 0; i < sizes->n_vocab; i++)
        TP_TRY(tp_reader_skip(reader, tp_reader_le(reader, 4) + (header->version ? sizeof(float) : 0)));
    char *bytes;
    TP_TRY(tp_source_load(arena, reader->source, 0, reader->position, &bytes, reader->err));
    header->bytes = (tp_string){bytes, reader->position};
    return 0;
}

static int read_tensor(tp_reader *reader, const tp_ggml_header *header, tp_model *slices)
{
    tp_error *err = reader->err;
    uint64_t start = reader->position;
    tp_shape shape = {.rank = (unsigned)tp_reader_le(reader, 4)};
    uint64_t name_size = tp_reader_le(reader, 4);
    uint32_t number = (uint32_t)tp_reader_le(reader, 4);
    TP_TRY(reader->status);
    if (shape.rank < 1 || shape.rank > MAX_FILE_RANK || name_size < 1 || name_size > MAX_NAME_BYTES)
        return tp_fail_input(err, "the file is damaged: no tensor starts at byte %" PRIu64, start);
    for (unsigned axis = shape.rank; axis-- > 0;)
        shape.dims[axis] = tp_reader_le(reader, 4);
    tp_string name = tp_reader_string(reader, slices->arena, name_size);
    TP_TRY(tp_reader_skip(reader, tp_round_up(reader->position, header->alignment) - reader->position));
    if (strlen(name.data) != name.size)
        return tp_fail_input(err, "the file is damaged: the name of tensor '%s' holds a NUL", name.data);

    tp_type type = tp_ggml_type_of(header, number);
    if (type == TP_TYPE_NONE && (number == 4 || number == 5))
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "tensor '%s': the withdrawn type Q4_%" PRIu32
                       " is not supported; start from the f16 model",
                       name.data, number - 2);
    if (type == TP_TYPE_NONE)
        return tp_fail_input(err, "tensor '%s': unknown type %" PRIu32, name.data, number);
    const tp_tensor *tensor;
    TP_TRY(tp_tensor_stored(slices->arena, name.data, type, &shape, reader->source, reader->position, &tensor,
                            err));
    reader->position += tensor->bytes;
    return tp_model_add(slices, tensor, err);
}

static int read_tensors(tp_arena *arena, tp_reader *reader, tp_ggml_model *legacy)
{
    tp_model *slices;
    TP_TRY(tp_model_new(arena, &slices, reader->err));
    while (tp_reader_remaining(reader))
        TP_TRY(read_tensor(reader, &legacy->header, slices));
    return TP_PUSH(arena, &legacy->parts, reader->err, (tp_ggml_part){reader->source->name, slices});
}

static int compare_headers(const tp_ggml_header *first, const tp_ggml_header *other, tp_error *err)
{
    if (tp_string_equal(first->bytes, other->bytes))
        return 0;
    bool same_start = first->tokens_start == other->tokens_start &&
                      memcmp(first->bytes.data, other->bytes.data, first->tokens_start) == 0;
    return tp_fail_input(err, "the parts disagree: its %s differs from that of the first part",
                         same_start ? "vocabulary" : "header");
}

/* Each part has its own copy of the norms, which is the only sign that two parts are of one training run. */
static int compare_copies(const tp_tensor *first, const tp_tensor *other, tp_error *err)
{
    char expected[CHUNK_VALUES * sizeof(float)], found[sizeof expected];
    tp_worker worker = {0}; /* a stored tensor takes no scratch */
    for (uint64_t at = 0; at < first->count; at += CHUNK_VALUES) {
        size_t count = tp_min(CHUNK_VALUES, first->count - at);
        TP_TRY(tp_tensor_read(first, at, count, expected, &worker, err));
        TP_TRY(tp_tensor_read(other, at, count, found, &worker, err));
        if (memcmp(expected, found, tp_type_bytes(first->type, count)) != 0)
            return tp_fail_input(err,
                                 "the parts disagree: tensor '%s' has other values than in the first part; "
                                 "they may be of different models",
                                 other->name);
    }
    return 0;
}

static int compare_slices(const tp_model *first, const tp_model *other, tp_error *err)
{
    for (size_t i = 0; i < first->tensors.count; i++) {
        const tp_tensor *expected = first->tensors.items[i], *found = tp_model_find(other, expected->name);
        if (!found)
            return tp_fail_input(err, "the parts disagree: it lacks the tensor '%s'", expected->name);
        if (found->type != expected->type || !tp_shape_equal(&found->shape, &expected->shape))
            return tp_fail_input(err, "the parts disagree: tensor '%s' is %s %s, but %s %s in the first part",
                                 found->name, tp_type_name(found->type), tp_shape_text(&found->shape).text,
                                 tp_type_name(expected->type), tp_shape_text(&expected->shape).text);
        if (found->shape.rank == 1)
            TP_TRY(compare_copies(expected, found, err));
    }
    if (other->tensors.count != first->tensors.count)
        return tp_fail_input(err, "the parts disagree: it has %zu tensors, and the first part %zu",
                             other->tensors.count, first->tensors.count);
    return 0;
}

static int read_later_part(tp_model *model, tp_ggml_model *legacy, const char *path, tp_error *err)
{
    const tp_source *source;
    TP_TRY(tp_model_open_source(model, path, &source, err));
    TP_TRY(tp_source_refuse_impostor(source, err));
    tp_reader reader;
    tp_reader_init(&reader, source, 0, err);
    tp_arena scratch = {0};
    tp_ggml_header header;
    int status = read_header(&scratch, &reader, &header);
    if (status == 0)
        status = compare_headers(&legacy->header, &header, err);
    tp_arena_free(&scratch);
    TP_TRY(status);
    TP_TRY(read_tensors(model->arena, &reader, legacy));
    return compare_slices(legacy->parts.items[0].slices, legacy->parts.items[legacy->parts.count - 1].slices,
                          err);
}

/* No field says how many parts there are, but each holds an equal share of the embedding's width. */
static int count_parts(const tp_ggml_model *legacy, size_t *count, tp_error *err)
{
    const tp_tensor *embedding = tp_model_find(legacy->parts.items[0].slices, TP_GGML_EMBEDDING);
    if (!embedding)
        return tp_fail_input(err, "not a LLaMA model, or a truncated one: it has no " TP_GGML_EMBEDDING);
    uint64_t share = tp_tensor_row_length(embedding), width = legacy->header.sizes.n_embd;
    if (!share || width % share || width / share > MAX_PARTS)
        return tp_fail_input(err, "the shape %s of " TP_GGML_EMBEDDING " does not fit n_embd = %" PRIu64,
                             tp_shape_text(&embedding->shape).text, width);
    *count = width / share;
    return 0;
}

static int read_later_parts(tp_model *model, tp_ggml_model *legacy, size_t count, tp_error *err)
{
    for (size_t number = 1; number < count; number++) {
        const char *path = tp_ggml_part_path(model->arena, legacy->parts.items[0].path, number);
        if (!path)
            return tp_fail_memory(err);
        if (!tp_path_exists(path))
            return tp_fail_input(err, "the model has %zu parts, and %s is missing", count,
                                 tp_path_name(path));
        int status = read_later_part(model, legacy, path, err);
        TP_TRY(tp_error_at(err, status, "%s", path));
    }
    return 0;
}

static bool is_cut_along_rows(const char *name)
{
    return strcmp(name, TP_GGML_EMBEDDING) == 0 || tp_ends_with(name, ".attention.wo.weight") ||
           tp_ends_with(name, ".feed_forward.w2.weight");
}

static int join_slices(tp_model *model, const tp_ggml_model *legacy, tp_error *err)
{
    const tp_model *first = legacy->parts.items[0].slices;
    for (size_t i = 0; i < first->tensors.count; i++) {
        const tp_tensor *tensor = first->tensors.items[i];
        if (legacy->parts.count > 1 && tensor->shape.rank == 2) {
            const tp_tensor **slices = TP_NEW_ARRAY(model->arena, const tp_tensor *, legacy->parts.count);
            if (!slices)
                return tp_fail_memory(err);
            for (size_t part = 0; part < legacy->parts.count; part++)
                slices[part] = tp_model_find(legacy->parts.items[part].slices, tensor->name);
            TP_TRY(tp_tensor_concat(model->arena, slices, legacy->parts.count,
                                    is_cut_along_rows(tensor->name) ? 1 : 0, &tensor, err));
        }
        TP_TRY(tp_model_add(model, tensor, err));
    }
    return 0;
}

/* On its first days llama.cpp put the scales of a row before all of its codes, under the same header. Read
 * block by block, codes then pass for scales, of which half are negative, as no real one is. */
static int refuse_earliest_blocks(const tp_ggml_model *legacy, tp_error *err)
{
    const tp_tensor *tensor = tp_model_find(legacy->parts.items[0].slices, TP_GGML_EMBEDDING);
    if (legacy->header.version > 0 || !tp_type_is_quantized(tensor->type) || tensor->count == 0)
        return 0;
    uint8_t blocks[CHUNK_VALUES * sizeof(float)];
    size_t count = tp_min(CHUNK_VALUES, tensor->count);
    TP_TRY(tp_tensor_read(tensor, 0, count, blocks, &(tp_worker){0}, err));
    bool has_float_scale = tensor->type == TP_TYPE_Q4_0_V1 || tensor->type == TP_TYPE_Q4_1_V1;
    for (size_t at = 0; has_float_scale && at < tp_type_bytes(tensor->type, count);
         at += tp_type_block_bytes(tensor->type))
        if (!(tp_f32_from_bits((uint32_t)tp_load_le(blocks + at, sizeof(float))) >= 0))
            return tp_fail(err, TP_ERR_UNSUPPORTED,
                           "its blocks are damaged, or in the layout of llama.cpp's first days; start from "
                           "the f16 file");
    return 0;
}

static int set_metadata(tp_metadata *metadata, const tp_ggml_model *legacy, tp_error *err)
{
    const tp_ggml_sizes *sizes = &legacy->header.sizes;
    const struct {
        const char *key;
        uint32_t value;
    } items[] = {
        {"version", legacy->header.version},
        {"parts", (uint32_t)legacy->parts.count},
        {"n_vocab", sizes->n_vocab},
        {"n_embd", sizes->n_embd},
        {"n_mult", sizes->n_mult},
        {"n_head", sizes->n_head},
        {"n_layer", sizes->n_layer},
        {"n_rot", sizes->n_rot},
        {"ftype", sizes->ftype},
    };
    for (size_t i = 0; i < TP_COUNT_OF(items); i++)
        TP_TRY(tp_metadata_set_u32(metadata, items[i].key, items[i].value, err));
    return 0;
}

static int read_model(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_ggml_model *legacy = TP_NEW(model->arena, tp_ggml_model);
    if (!legacy)
        return tp_fail_memory(err);
    tp_reader reader;
    size_t count;
    tp_reader_init(&reader, request->source, 0, err);
    TP_TRY(read_header(model->arena, &reader, &legacy->header));
    TP_TRY(read_tensors(model->arena, &reader, legacy));
    TP_TRY(count_parts(legacy, &count, err));
    if (count > 1 && tp_ggml_part_number(request->source->name))
        return tp_fail_input(
            err, "this is a later part of a model in %zu; name the first, which has no number", count);
    TP_TRY(refuse_earliest_blocks(legacy, err));
    TP_TRY(read_later_parts(model, legacy, count, err));
    TP_TRY(join_slices(model, legacy, err));
    model->native = legacy;
    return set_metadata(&model->metadata, legacy, err);
}

static int probe_magic(const tp_probe *probe, const char *magic)
{
    return memcmp(probe->head, magic, 4) == 0 ? TP_PROBE_CERTAIN : 0;
}

static int probe_ggml(const tp_probe *probe)
{
    return probe_magic(probe, TP_GGML_MAGIC);
}

static int probe_ggmf(const tp_probe *probe)
{
    return probe_magic(probe, TP_GGMF_MAGIC);
}

static int probe_ggjt(const tp_probe *probe)
{
    return probe_magic(probe, TP_GGJT_MAGIC);
}

const tp_format tp_format_ggml = {
    .name = "ggml", .extensions = "ggml", .splits_itself = true, .probe = probe_ggml, .read = read_model};
const tp_format tp_format_ggmf = {
    .name = "ggmf", .extensions = "ggmf", .splits_itself = true, .probe = probe_ggmf, .read = read_model};
const tp_format tp_format_ggjt = {
    .name = "ggjt", .extensions = "ggjt", .splits_itself = true, .probe = probe_ggjt, .read = read_model};

bool tp_ggml_is_legacy(const tp_model *model)
{
    return model->native && model->format && model->format->read == read_model;
}
