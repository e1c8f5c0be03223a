/* LLaMA models in the formats that came before GGUF: ggml, ggmf and ggjt.
 *
 *   u32 magic, u32 version (not in ggml)
 *   i32 n_vocab, n_embd, n_mult, n_head, n_layer, n_rot, ftype
 *   each token:   u32 length, bytes, f32 score (not in ggml)
 *   each tensor:  i32 rank, name length, type, sizes (innermost first); name; in ggjt zeros up to a multiple
 *                 of 32; data
 *
 * A large model is cut into parts NAME, NAME.1, NAME.2 and so on. Each has the whole header and a slice of
 * every matrix. The model that is read has the slices joined. */
#ifndef TP_FORMAT_GGML_GGML_H
#define TP_FORMAT_GGML_GGML_H

#include "format/format.h"

#define TP_GGML_MAGIC "lmgg"
#define TP_GGMF_MAGIC "fmgg"
#define TP_GGJT_MAGIC "tjgg"
#define TP_GGML_EMBEDDING "tok_embeddings.weight"

typedef struct tp_ggml_sizes {
    uint32_t n_vocab, n_embd, n_mult, n_head, n_layer, n_rot, ftype;
} tp_ggml_sizes;

typedef struct tp_ggml_header {
    uint32_t version; /* 0 in ggml, which has no scores either */
    unsigned alignment;
    tp_ggml_sizes sizes;
    tp_string bytes;     /* all of the file before its first tensor */
    size_t tokens_start; /* in `bytes` */
} tp_ggml_header;

typedef struct tp_ggml_part {
    const char *path;
    const tp_model *slices;
} tp_ggml_part;

/* What tp_model.native points to. */
typedef struct tp_ggml_model {
    tp_ggml_header header;
    TP_VECTOR(tp_ggml_part) parts;
} tp_ggml_model;

bool tp_ggml_is_legacy(const tp_model *model);

/* Describes a legacy model, just as it was opened, as the llama GGUF that holds the same weights. Old blocks
 * are repacked, not requantized. */
int tp_ggml_to_llama(tp_arena *arena, const tp_model *legacy, const tp_context *context, tp_model **llama,
                     tp_error *err);

/* The name of part `number` of `first`. NULL when memory runs out. */
const char *tp_ggml_part_path(tp_arena *arena, const char *first, size_t number);

/* N for a name that ends in ".N", and otherwise 0. */
uint64_t tp_ggml_part_number(const char *path);

/* The type that a number means in a file with this header. TP_TYPE_NONE if there is none. */
tp_type tp_ggml_type_of(const tp_ggml_header *header, uint32_t number);

/* Whether we can encode this version's counterpart of `type`, which is one of today's. */
bool tp_ggml_can_write(const tp_ggml_header *header, tp_type type);

/* Writes one part as the quantizer of its day did: every matrix in that version's blocks of `type`, and all
 * else as it is. */
int tp_ggml_add_quantized_part(tp_writer *writer, const tp_ggml_header *header, const tp_ggml_part *part,
                               tp_type type, const char *path, tp_error *err);

#endif
