/* Passes over the text, each of which sums as many of the inputs as fit in memory. */
#ifndef TP_RUN_LLAMA_COLLECT_H
#define TP_RUN_LLAMA_COLLECT_H

#include "run/llama/chunks.h"
#include "run/llama/survey.h"

typedef struct tp_collection {
    tp_llama *llama; /* with room for one chunk */
    const tp_survey *survey;
    const tp_chunks *chunks;
    TP_VECTOR(size_t) pass_ends; /* the input before which each pass ends, last pass first */
    uint64_t bytes;              /* of the largest pass */
    size_t borrowed_experts;
} tp_collection;

/* Both of these leave out the engine. */
uint64_t tp_collection_least_bytes(const tp_survey *survey, uint32_t chunk_length);
int tp_collection_plan(tp_collection *collection, tp_arena *arena, uint64_t limit, tp_error *err);

/* Seconds for one token. */
typedef struct tp_speed {
    double reading;    /* in a whole chunk, through the whole model */
    double writing;    /* in a batch of the model's own text */
    double collecting; /* all passes */
} tp_speed;

/* Times a small part of the work. */
int tp_collection_time(const tp_collection *collection, tp_speed *speed, tp_error *err);

int tp_collection_run(tp_collection *collection, tp_statistics_writer *file, tp_error *err);

#endif
