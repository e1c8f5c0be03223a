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

typedef struct packed_file {
    char path[LONGEST_NAME + 8];
    tp_string contents;
    int descriptor;
} packed_file;

typedef struct folder {
    packed_file files[MOST_FILES];
    size_t count;
} folder;

/* Most inputs have the names of the one before. Its files stay open, and are only written again. */
static folder current;
static bool has_litter = true;

void fuzz_expect_litter(void)
{
    has_litter = true;
}

static void split(tp_string input, const char *first_file, folder *packed)
{
    const char *at = input.data, *end = at + input.size;
    tp_string name = tp_string_of(first_file);
    packed->count = 0;
    while (packed->count < MOST_FILES && name.size <= LONGEST_NAME && at < end) {
        const char *next = memmem(at, (size_t)(end - at), mark, MARK_BYTES);
        packed_file *file = &packed->files[packed->count];
        (void)snprintf(file->path, sizeof file->path, "in/%.*s", (int)name.size, name.data);
        file->contents = (tp_string){at, (size_t)((next ? next : end) - at)};
        packed->count += file->contents.size && !strstr(file->path, "..");
        at = next ? memchr(next + MARK_BYTES, '\n', (size_t)(end - next) - MARK_BYTES) : NULL;
        if (!at)
            return;
        name = (tp_string){next + MARK_BYTES, (size_t)(at++ - next) - MARK_BYTES};
    }
}

static bool has_current_names(const folder *packed)
{
    bool same = !has_litter && packed->count == current.count;
    for (size_t i = 0; same && i < packed->count; i++)
        same = strcmp(packed->files[i].path, current.files[i].path) == 0;
    return same;
}

static void clear(void)
{
    for (size_t i = 0; i < current.count; i++) {
        close(current.files[i].descriptor);
        unlink(current.files[i].path);
        has_litter |= strchr(current.files[i].path + sizeof "in/" - 1, '/') != NULL;
    }
    if (has_litter) {
        tp_path_remove_tree("in");
        tp_path_remove_tree("out");
        mkdir("in", 0777);
    }
    has_litter = false;
}

static void create(packed_file *file)
{
    for (char *slash = file->path + sizeof "in/" - 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = 0;
        mkdir(file->path, 0777);
    }
    file->descriptor = open(file->path, O_WRONLY | O_CREAT, 0666);
}

const char *fuzz_unpack(tp_string input, const char *first_file)
{
    folder packed;
    split(input, first_file, &packed);
    if (!has_current_names(&packed)) {
        clear();
        current = packed;
        for (size_t i = 0; i < current.count; i++)
            create(&current.files[i]);
    }
    for (size_t i = 0; i < current.count; i++) {
        int file = current.files[i].descriptor;
        tp_string contents = packed.files[i].contents;
        fuzz_require(file < 0 || (pwrite(file, contents.data, contents.size, 0) == (ssize_t)contents.size &&
                                  ftruncate(file, (off_t)contents.size) == 0),
                     "there is room to work");
    }
    return current.count == 1 ? current.files[0].path : "in";
}
