/* Makes the Nth call of one kind fail. */
#ifndef TP_TESTS_FAULTS_INJECT_H
#define TP_TESTS_FAULTS_INJECT_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum fault_kind {
    FAULT_ALLOCATION,
    FAULT_OPEN,
    FAULT_READ,
    FAULT_SHRINK, /* a read finds the file's end too early */
    FAULT_WRITE,
    FAULT_SYNC,
    FAULT_RENAME,
    FAULT_SIGNAL, /* arrives before any of the calls above but an allocation */
    FAULT_KIND_COUNT
} fault_kind;

/* Lies in memory that the server shares with its runs. */
typedef struct fault_plan {
    fault_kind kind;
    long number; /* from 1; 0 only counts the calls */
    bool lasts;  /* all later calls of the kind fail too */
    int signal;
    atomic_long calls;
    atomic_long live_blocks;
} fault_plan;

extern fault_plan *plan;

#endif
