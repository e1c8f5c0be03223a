/* Watching and disturbing the matrix products of llama.cpp's graph, through its eval callback. */
#ifndef TP_LLAMA_TAPS_H
#define TP_LLAMA_TAPS_H

#include <ggml-backend.h>

#include "protocol.h"

/* Set `decoding` and `taps`, and zero the rest, before each llama_decode(). */
typedef struct tapping {
    tp_llama_decoding decoding;
    const tp_llama_tap *taps;
    uint32_t events;
    uint32_t tap;            /* of the node that was accepted last */
    enum ggml_op skipped_op; /* and its operation, while it is made to do nothing */
} tapping;

bool on_node(struct ggml_tensor *node, bool ask, void *user);

#endif
