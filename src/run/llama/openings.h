/* The first words of the texts that a model writes for itself. */
#ifndef TP_RUN_LLAMA_OPENINGS_H
#define TP_RUN_LLAMA_OPENINGS_H

#include <stdbool.h>
#include <stdint.h>

/* The two share no opening. */
typedef enum tp_text_purpose {
    TP_TEXT_CALIBRATION,
    TP_TEXT_EVALUATION,
} tp_text_purpose;

typedef struct tp_opening {
    const char *text;
    bool is_request; /* a user's turn in a chat, and not a text to go on with */
} tp_opening;

/* Any sixteen in a row cover every subject. They repeat in the end. */
tp_opening tp_opening_at(tp_text_purpose purpose, uint64_t index);

#endif
