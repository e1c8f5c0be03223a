/* Results in the XML that CI systems read. */
#ifndef TP_VERIFY_JUNIT_H
#define TP_VERIFY_JUNIT_H

#include "base/output.h"

typedef struct tp_junit_case {
    const char *name;
    tp_names failures;
    tp_names warnings;
} tp_junit_case;

int tp_junit_write(tp_output *output, const char *suite, const tp_junit_case *cases, size_t count,
                   tp_error *err);

#endif
