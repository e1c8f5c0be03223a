/* All that a CONCATENATION or a PACK joins gets one scale, so a wide part leaves a narrow one few levels. */
#ifndef TP_QUANTIZE_TFLITE_JOINS_H
#define TP_QUANTIZE_TFLITE_JOINS_H

#include "quantize/tflite/config.h"
#include "quantize/tflite/edit.h"

typedef struct tp_join {
    const tp_circle_operator *op;
    const tp_circle_tensor *narrowest; /* of the parts; NULL for a tensor that holds no join */
    double part_width;
    double spread; /* the width of the tensor's range, over that of the part */
} tp_join;

/* By tensor index: the join that each tensor holds, directly or rearranged. A layer that the config gives the
 * usual type by name is taken as meant. NULL when memory runs out. */
tp_join *tp_joins_trace(const tp_edit *edit, const tp_range *ranges, const tp_edge_config *config);

/* Whether a tensor of `type` would leave the narrowest part 4 bits or fewer. */
bool tp_join_is_crushed(const tp_join *join, tp_type type);

/* The mismatch for such a tensor. */
int tp_join_refuse(const tp_join *join, tp_type type, const char *way_on, const tp_context *context,
                   tp_error *err);

#endif
