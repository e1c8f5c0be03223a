/* The conditions under which Triton loads a model. Each one that is broken becomes a problem. */
#ifndef TP_PACKAGE_RULES_H
#define TP_PACKAGE_RULES_H

#include "package/config.h"
#include "package/interface.h"

typedef struct tp_inspection {
    tp_arena *arena;
    const char *folder;       /* the model's */
    const tp_message *config; /* NULL if it has none */
    tp_remarks *remarks;
} tp_inspection;

/* What the server's core asks of any model's config. */
void tp_rules_of_core(const tp_inspection *in);

/* What the ONNX Runtime backend asks of its parameters. */
void tp_rules_of_parameters(const tp_inspection *in);

/* What it asks of a config and one version of the model together. `version` starts each problem. */
void tp_rules_of_model(const tp_inspection *in, const tp_interface *interface, const char *version);

/* Whether `relative` names a file below `folder`, and its size. */
bool tp_rules_find_file(const tp_inspection *in, const char *folder, const char *relative, uint64_t *size);

#endif
