/* Differences in words, the same on the terminal and on the page. */
#ifndef TP_COMPARE_DESCRIBE_H
#define TP_COMPARE_DESCRIBE_H

#include "base/text.h"
#include "tensor/tensor.h"
#include "tensorpress/compare.h"

/* What the figures do not tell, such as "transposed: [2, 3] -> [3, 2]". Often empty. */
tp_label tp_describe_relation(const tp_difference *difference);

/* Such as "1 -> 15", or "only in B: \"llama\"". */
tp_label tp_describe_metadata(const tp_metadata_difference *difference);

/* Such as "3 of 272 tensors differ, 1 only in A". */
tp_label tp_describe_verdict(const tp_comparison *comparison);

/* The two differ, and nobody knows by how much. */
static inline bool tp_difference_is_unread(const tp_difference *difference)
{
    return difference->relation == TP_RELATION_ENCODED &&
           (difference->changed || difference->a->type != difference->b->type);
}

#endif
