/* What tensorpress and tensorpress-llama say to each other over a socket.
 *
 * The runner loads one model, sends its facts, and then answers one request at a time. A message is a header
 * and `size` bytes. The runner has no way to report an error but to print it and exit. */
#ifndef TP_RUN_LLAMA_PROTOCOL_H
#define TP_RUN_LLAMA_PROTOCOL_H

#include <stdint.h>

/* With this argument alone, the runner sends an empty answer and ends. */
#define TP_LLAMA_CHECK "--check"

enum {
    TP_LLAMA_PROTOCOL = 1,
    TP_LLAMA_SOCKET = 3,
    TP_LLAMA_NAME_BYTES = 64,
};

typedef enum tp_llama_kind {
    /* Requests, each with its answer */
    TP_LLAMA_RESERVE,    /* tp_llama_room -> tp_llama_buffers */
    TP_LLAMA_TOKENIZE,   /* uint32 tp_llama_tokenizing, text -> int32 tokens */
    TP_LLAMA_DETOKENIZE, /* int32 tokens -> text */
    TP_LLAMA_CHAT,       /* uint32 "begin an answer", then roles and contents, each with a NUL -> text, which
                            is empty if llama.cpp does not know the model's template */
    TP_LLAMA_DECODE,     /* tp_llama_decoding, its slots, its taps -> events, then the rows of outputs */

    TP_LLAMA_ANSWER,
    TP_LLAMA_EVENT, /* tp_llama_event; the runner then waits for one byte */
} tp_llama_kind;

typedef struct tp_llama_header {
    uint32_t protocol;
    uint32_t kind;
    uint64_t size;
} tp_llama_header;

typedef struct tp_llama_facts {
    uint32_t vocabulary;
    uint32_t embedding; /* the length of one */
    uint32_t trained_length;
    int32_t bos, eos; /* -1 if there is none */
    uint32_t adds_bos;
    uint32_t has_blas, has_gpu;
    uint32_t end_count;
    int32_t ends[16]; /* tokens that end a generation */
    char build[64];
    char backend[448];
} tp_llama_facts;

typedef enum tp_llama_tokenizing {
    TP_LLAMA_ADD_SPECIAL = 1,
    TP_LLAMA_PARSE_SPECIAL = 2,
} tp_llama_tokenizing;

/* Replaces the context. */
typedef struct tp_llama_room {
    uint32_t sequences;
    uint32_t length; /* of each */
    uint32_t batch;  /* the most slots in one request */
    uint32_t embeds; /* the output is one pooled vector for sequence 0, and not logits */
} tp_llama_room;

/* Bytes of the host's memory. */
typedef struct tp_llama_buffers {
    uint64_t weights; /* those that are copied out of the mapping */
    uint64_t cache;   /* grows with the tokens */
    uint64_t state;   /* grows with the sequences */
    uint64_t compute;
} tp_llama_buffers;

/* Position 0 starts its sequence afresh. */
typedef struct tp_llama_slot {
    int32_t token, position, sequence;
    uint32_t is_output;
} tp_llama_slot;

/* What happens at each product with a tapped weight. Each gives an event. */
typedef enum tp_llama_action {
    TP_LLAMA_TRACE,   /* nothing else */
    TP_LLAMA_COLLECT, /* the event is followed by its uses and its rows */
    TP_LLAMA_PERTURB, /* noise is added to the product */
} tp_llama_action;

typedef struct tp_llama_decoding {
    uint32_t slot_count, tap_count;
    uint32_t action;
    uint32_t sends_outputs;
    uint32_t last_event; /* counted from 1; nothing is computed beyond that one's input. 0 for none */
    float noise;         /* its deviation, as a share of the product's typical magnitude */
    uint64_t seed;
    uint64_t sequence_length; /* of each of the sequences that get noise */
} tp_llama_decoding;

typedef struct tp_llama_tap {
    char weight[TP_LLAMA_NAME_BYTES];
} tp_llama_tap;

/* One expert, or one slice of a stack of matrices, multiplies one row. */
typedef struct tp_llama_use {
    uint32_t row, expert;
} tp_llama_use;

typedef struct tp_llama_event {
    uint32_t tap;
    uint32_t length, row_count; /* of the input, in floats */
    uint32_t use_count;         /* 0 for a plain matrix, which multiplies every row */
    uint64_t identity;          /* equal within a request for products with the same input and uses */
    double noise_energy;        /* the expected squared norm of the noise in one row of the product */
} tp_llama_event;

#endif
