/* The user's text: plain files, JSON Lines with "text" or "messages", and folders of them. */
#ifndef TP_RUN_LLAMA_CORPUS_H
#define TP_RUN_LLAMA_CORPUS_H

#include "base/output.h"
#include "run/llama/chunks.h"

/* In a record of text that a model wrote for a calibration, with the version of that form. */
#define TP_OWN_TEXT_KEY "tensorpress"
/* Stands for all such text among the marks. */
#define TP_OWN_TEXT_MARK "[own text]"

enum {
    TP_OWN_TEXT_VERSION = 1
};

typedef struct tp_corpus_file {
    const char *path;
    uint64_t size;
    /* Once it has been read: "[CRC]" of its first few thousand characters, by which it is known again. */
    const char *mark;
    tp_tokens tokens;
} tp_corpus_file;

typedef struct tp_corpus {
    const char *const *paths; /* as they were given */
    TP_VECTOR(tp_corpus_file) files;
} tp_corpus;

/* Finds the files, and needs no model. `paths` ends with NULL, and may be NULL. */
int tp_corpus_open(tp_arena *arena, const char *const *paths, tp_corpus *corpus, tp_error *err);

int tp_corpus_protect(const tp_corpus *corpus, tp_outputs *outputs, tp_error *err);

/* Appends at least one chunk and at most `count`. Each file gives an equal share, from its start. */
int tp_corpus_read(tp_corpus *corpus, tp_llama *llama, tp_arena *arena, size_t count, tp_chunks *chunks,
                   tp_error *err);

#endif
