/* An ONNX model in ONNX Runtime, on the CPU. The model is a tree in memory, which may have been edited. */
#ifndef TP_RUN_ONNX_SESSION_H
#define TP_RUN_ONNX_SESSION_H

#include "codec/message.h"
#include "run/graph.h"

typedef struct tp_ort_session tp_ort_session;

typedef struct tp_ort_request {
    const char *name; /* of the model, for tp_ort_crash_message() */
    const tp_ports *inputs;
    tp_names results;      /* any values of the main graph, in any order, also twice */
    bool keeps_identities; /* they are not optimized away; see halves.h */
    bool saves_memory;     /* weights are held once, and not repacked, which is a little slower */
    bool observes_at_once; /* several threads call the observer, each with another result */
} tp_ort_request;

/* `root` is a ModelProto. It stays as it is, and is no longer needed afterwards; `request->inputs` is. Every
 * weight is read once, so a meter on a lazy one sees it. The session ends with the arena. Errors do not name
 * the model. */
int tp_ort_open(tp_arena *arena, const tp_message *root, const tp_ort_request *request,
                const tp_context *context, const tp_ort_session **session, tp_error *err);

/* The observer gets each of `results`, with its place there. Any thread may call it. */
int tp_ort_run(const tp_ort_session *session, const tp_array *inputs, tp_graph_observer observe, void *user,
               tp_error *err);

/* ONNX Runtime runs in this process, and some models crash it. While it is at work, this gives the words
 * with which a program's signal handler can explain that; otherwise NULL. */
const char *tp_ort_crash_message(void);

#endif
