/* An input stands for a folder. A mark, a name and a newline start each file after the first. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "fuzz.h"

static const char mark[] = "\n@@FILE ";

enum {
    MARK_BYTES = sizeof mark - 1,
    LONGEST_NAME = 80,
    MOST_FILES = 12
};

static void write_file(tp_string name, tp_string contents)
{
    char path[LONGEST_NAME + 8];
    (void)snprintf(path, sizeof path, "in/%.*s", (int)name.size, name.data);
    if (contents.size == 0 || strstr(path, ".."))
        return;
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (file < 0)
        return;
    fuzz_require(write(file, contents.data, contents.size) == (ssize_t)contents.size,
                 "there is room to work");
    close(file);
}

void fuzz_unpack(tp_string input, const char *first_file)
{
    tp_path_remove_tree("in");
    tp_path_remove_tree("out");
    const char *at = input.data, *end = at + input.size;
    tp_string name = tp_string_of(first_file);
    for (int files = 0; files < MOST_FILES && name.size <= LONGEST_NAME && at < end; files++) {
        const char *next = memmem(at, (size_t)(end - at), mark, MARK_BYTES);
        write_file(name, (tp_string){at, (size_t)((next ? next : end) - at)});
        at = next ? memchr(next + MARK_BYTES, '\n', (size_t)(end - next) - MARK_BYTES) : NULL;
        if (!at)
            return;
        name = (tp_string){next + MARK_BYTES, (size_t)(at++ - next) - MARK_BYTES};
    }
}
