#include "channel.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    _exit(1);
}

void *resize(void *block, size_t size)
{
    void *resized = realloc(block, size ? size : 1);
    if (!resized)
        fail("out of memory");
    return resized;
}

/* The socket closes when tensorpress is done or dead. */
static size_t moved_or_exit(ssize_t count)
{
    if (count == 0 || (count < 0 && errno != EINTR))
        _exit(0);
    return count > 0 ? (size_t)count : 0;
}

void receive_bytes(void *data, size_t size)
{
    for (size_t done = 0; done < size;)
        done += moved_or_exit(read(TP_LLAMA_SOCKET, (char *)data + done, size - done));
}

void send_bytes(const void *data, size_t size)
{
    for (size_t done = 0; done < size;)
        done += moved_or_exit(write(TP_LLAMA_SOCKET, (const char *)data + done, size - done));
}

void send_header(tp_llama_kind kind, size_t size)
{
    send_bytes(&(tp_llama_header){TP_LLAMA_PROTOCOL, kind, size}, sizeof(tp_llama_header));
}

void send_answer(const void *data, size_t size)
{
    send_header(TP_LLAMA_ANSWER, size);
    send_bytes(data, size);
}
