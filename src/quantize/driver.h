/* The one driver of `quantize`, for every target. */
#ifndef TP_QUANTIZE_DRIVER_H
#define TP_QUANTIZE_DRIVER_H

#include "quantize/target.h"

/* The arguments of tp_quantize(). `options` and `context` are not NULL. */
typedef struct tp_quantize_request {
    const char *model, *out;
    const tp_quantize_options *options;
    const tp_context *context;
    /* May refuse the target, before that has begun. May be NULL. */
    int (*check_target)(const void *user, const tp_quantize_target *target, tp_error *err);
    const void *user;
} tp_quantize_request;

int tp_quantize_drive(const tp_quantize_request *request, tp_quantize_result **result, tp_error *err);

/* Whether the word, up to any comma, is a TYPE of some target. */
bool tp_quantize_is_type(const char *word);

#endif
