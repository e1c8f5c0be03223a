#include "base/pages.h"

#include <sys/mman.h>

typedef struct mapping {
    void *start;
    size_t bytes;
} mapping;

static void unmap(void *object)
{
    const mapping *pages = object;
    (void)munmap(pages->start, pages->bytes);
}

void *tp_arena_pages(tp_arena *arena, size_t bytes)
{
    mapping *pages = TP_NEW(arena, mapping);
    tp_error ignored;
    if (!pages)
        return NULL;
    *pages = (mapping){mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes};
    if (pages->start == MAP_FAILED || tp_arena_defer(arena, unmap, pages, &ignored) < 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    (void)madvise(pages->start, bytes, MADV_HUGEPAGE);
#endif
    return pages->start;
}
