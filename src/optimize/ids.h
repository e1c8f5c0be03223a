/* What is known of a tensor of ids before it is computed. */
#ifndef TP_OPTIMIZE_IDS_H
#define TP_OPTIMIZE_IDS_H

#include "format/savedmodel/graphs.h"

/* Whether all of them are known to be in [0, end). */
bool tp_ids_are_below(tp_edge ids, int64_t end);

#endif
