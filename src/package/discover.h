/* Which models a location holds, and what each is to be called. */
#ifndef TP_PACKAGE_DISCOVER_H
#define TP_PACKAGE_DISCOVER_H

#include "base/context.h"
#include "base/memory.h"
#include "tensorpress/package.h"

typedef struct tp_candidate {
    const char *path;
    const char *name;
    const char *repository;
    const char *twin;    /* the path of another model of the same name; NULL if there is none */
    const char *problem; /* set if `path` is a folder that could not be searched */
} tp_candidate;

typedef TP_VECTOR(tp_candidate) tp_candidates;

int tp_discover(tp_arena *arena, const char *location, const tp_package_options *options,
                const tp_context *context, tp_candidates *found, tp_error *err);

/* Whether Triton can have a model of this name. */
bool tp_is_model_name(const char *name);

#endif
