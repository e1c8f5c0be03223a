/* release.json: what has been made, and what was measured. It is published with the files, and a later run
 * reads it to know which files are ours and which are still missing. */
#ifndef TP_RELEASE_RECORD_H
#define TP_RELEASE_RECORD_H

#include "base/memory.h"
#include "codec/json_writer.h"
#include "tensorpress/release.h"

#define TP_RELEASE_RECORD "release.json"

/* The parts beside the models. */
#define TP_PART_PROJECTOR "projector"
#define TP_PART_IMATRIX "imatrix"
#define TP_PART_DOCUMENT "document"

typedef struct tp_release_record {
    /* Fingerprints of all that decides the files, and of what else decides the figures. Empty if there is no
     * record. */
    const char *job, *evaluation;
    uint64_t text_tokens, own_tokens; /* of the calibration */
    uint64_t scored_tokens;
    const char *engine, *backend; /* that scored them */
    TP_VECTOR(tp_released_model) models;
    TP_VECTOR(tp_released_file) files;
} tp_release_record;

/* The record is empty if there is no such file. */
int tp_release_record_read(tp_arena *arena, const char *path, tp_release_record *record, tp_error *err);

void tp_json_put_release_record(tp_json_writer *json, const tp_release_record *record);

/* The members "models" and "files". */
void tp_json_put_released(tp_json_writer *json, const tp_release_result *result);

/* NULL if there is none. */
const tp_released_file *tp_release_record_file(const tp_release_record *record, const char *name);
const tp_released_file *tp_release_record_part(const tp_release_record *record, const char *part);

/* Forgets the part's files, and its model. */
void tp_release_record_drop(tp_release_record *record, const char *part);

/* Puts the models in order of size. */
void tp_release_record_sort(tp_release_record *record);

static inline tp_release_result tp_release_record_result(const tp_release_record *record)
{
    return (tp_release_result){record->models.items, record->models.count, record->files.items,
                               record->files.count, 0};
}

#endif
