/* A language model as a file that llama.cpp can load. */
#ifndef TP_RUN_LLAMA_RUNNABLE_H
#define TP_RUN_LLAMA_RUNNABLE_H

#include "tensor/model.h"

typedef struct tp_runnable {
    const tp_model *gguf; /* lazy, under GGUF's names */
    const char *path;
    bool embeds; /* it gives a vector for a text, and cannot write */
    bool has_f16;
} tp_runnable;

/* `gguf` is `source` itself or what tp_checkpoint_to_gguf() made of it. Unless it is a local GGUF already, it
 * is written under a hidden name beside `scratch_path`, and removed with the arena. */
int tp_runnable_prepare(tp_arena *arena, const tp_model *source, const tp_model *gguf,
                        const char *scratch_path, const tp_context *context, tp_runnable *runnable,
                        tp_error *err);

/* Whether tp_runnable_prepare() is going to write a file. */
bool tp_runnable_needs_copy(const tp_model *source, const tp_model *gguf);

bool tp_runnable_is_embedder(const tp_model *gguf);

#endif
