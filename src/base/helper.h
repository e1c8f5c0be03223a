/* Helper programs. A library that can crash, spin or abort runs in a small program of ours, which is
 * installed in libexec/tensorpress/ and spoken to over a socket. */
#ifndef TP_BASE_HELPER_H
#define TP_BASE_HELPER_H

#include <sys/types.h>

#include "base/context.h"
#include "base/memory.h"

enum {
    TP_HELPER_SOCKET = 3 /* the helper's end */
};

typedef struct tp_helper {
    pid_t process; /* 0 once it is gone */
    int socket;
} tp_helper;

/* Looks in $TENSORPRESS_HELPERS, near the program or library that holds this code, in the prefix that was
 * configured, and near a tensorpress on PATH. Fails with TP_ERR_UNSUPPORTED. */
int tp_helper_find(tp_arena *arena, const char *name, const char **path, tp_error *err);

/* Starts the program at arguments[0], which ends with the arena at the latest. It gets its socket, `log` or
 * (for -1) nothing to print to, and no other descriptor. SIGINT, SIGTERM and SIGHUP are the parent's
 * business, so a helper must end when its socket closes. */
int tp_helper_start(tp_arena *arena, const char *const *arguments, int log, tp_helper **helper,
                    tp_error *err);

/* Finds and starts the helper that arguments[0] names, and has it greet. Both sides are then of one version,
 * so structs can travel as they are. */
int tp_helper_launch(tp_arena *arena, const char **arguments, tp_helper **helper, tp_error *err);

/* The first thing that such a helper does. False if the library has not started it. */
bool tp_helper_greet(void);

/* Waits until the helper has sent something or is gone. Fails only if the job is cancelled. */
int tp_helper_await(const tp_helper *helper, const tp_context *context, tp_error *err);

/* Ends the helper if it still runs, and returns its status as waitpid() gives it; 0 if that is not known. */
int tp_helper_stop(tp_helper *helper);

/* For either side. False when the other is gone. */
bool tp_helper_send(int socket, const void *data, size_t size);
bool tp_helper_receive(int socket, void *dst, size_t size);

#endif
