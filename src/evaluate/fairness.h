/* What would make a candidate's figures meaningless, or better than they are. */
#ifndef TP_EVALUATE_FAIRNESS_H
#define TP_EVALUATE_FAIRNESS_H

#include "run/llama/corpus.h"

/* Special tokens may be spelt differently, as converters differ there. */
int tp_check_same_vocabulary(const tp_model *original, const tp_model *candidate, tp_error *err);

/* Refuses a text that the candidate was calibrated on. The corpus has been read. */
int tp_check_unseen_text(const tp_corpus *corpus, const tp_model *candidate, const tp_context *context,
                         tp_error *err);

#endif
