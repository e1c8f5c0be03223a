#ifndef TP_API_CONVERT_H
#define TP_API_CONVERT_H

#include "api/job.h"
#include "tensorpress/convert.h"

typedef struct tp_convert_call {
    tp_call call;
    const char *model, *out;
    tp_open_options open;
    tp_save_options save;
    tp_convert_options options;
    tp_convert_summary summary;
} tp_convert_call;

extern const tp_job tp_job_convert;

/* Rows for a `call` whose `open` and `options` have these fields too. */
/* clang-format off */
#define TP_KEY_OPTION(call) \
    {"key", TP_OPTION_TEXT, .field = TP_MEMBER(call, open.key), "KEY", \
     "where the weights are in a training checkpoint"}, \
    {"with-optimizer", TP_OPTION_FLAG, .field = TP_MEMBER(call, open.with_optimizer), NULL, \
     "take the optimizer's state of a Keras file too"}
#define TP_LORA_OPTIONS(call, only) \
    {"lora", TP_OPTION_LIST, .field = TP_MEMBER(call, options.loras), "ADAPTER", \
     "merge this PEFT adapter on the way; repeatable", .targets = (only), .is_common = true}, \
    {"base", TP_OPTION_TEXT, .field = TP_MEMBER(call, options.base), "MODEL", \
     "the base, where MODEL is an adapter (default: the one that it names)", .targets = (only)}
#define TP_RECIPE_OPTIONS(call, purpose) \
    {"recipe", TP_OPTION_TEXT, .field = TP_MEMBER(call, options.recipe), "NAME|FILE", purpose}, \
    {"set", TP_OPTION_LIST, .field = TP_MEMBER(call, options.settings), "KEY=VALUE", \
     "set a variable of the recipe; repeatable", .count = TP_MEMBER(call, options.setting_count)}, \
    {"reverse", TP_OPTION_FLAG, .field = TP_MEMBER(call, options.reverse), NULL, \
     "apply the recipe from side b to side a"}
/* clang-format on */

#endif
