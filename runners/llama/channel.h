/* The runner's end of the socket, and its way out. Nothing here returns from a failure. */
#ifndef TP_LLAMA_CHANNEL_H
#define TP_LLAMA_CHANNEL_H

#include <stddef.h>

#include "protocol.h"

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* realloc(). */
void *resize(void *block, size_t size);

void receive_bytes(void *data, size_t size);
void send_bytes(const void *data, size_t size);

/* The caller sends the `size` bytes after it. */
void send_header(tp_llama_kind kind, size_t size);
void send_answer(const void *data, size_t size);

#endif
