/* Writing the config of a model. */
#ifndef TP_PACKAGE_CONFIG_COMPOSE_H
#define TP_PACKAGE_CONFIG_COMPOSE_H

#include "package/interface.h"

/* Chooses how to batch and what to list, says why, and gives the text. */
int tp_config_compose(tp_arena *arena, const char *name, const tp_interface *interface,
                      const tp_package_options *options, tp_remarks *remarks, tp_string *result,
                      tp_error *err);

#endif
