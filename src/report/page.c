#include "report/page.h"

#include <stdio.h>

#include "base/embedded.h"
#include "base/path.h"
#include "base/text.h"

static const tp_embedded_file *find_part(const char *name)
{
    tp_label path;
    (void)snprintf(path.text, sizeof path.text, "src/report/page/%.*s", (int)strcspn(name, "}"), name);
    return tp_embedded_find(path.text);
}

int tp_page_flush(tp_page *page, tp_error *err)
{
    tp_buffer *text = &page->json.text;
    TP_TRY(tp_buffer_check(text, err));
    size_t size = text->size;
    text->size = 0;
    return tp_output_write(page->output, tp_output_size(page->output), text->data, size, err);
}

int tp_page_write(tp_output *output, const char *template_name,
                  int (*put_data)(const void *data, tp_page *page, tp_error *err), const void *data,
                  tp_error *err)
{
    tp_page page = {output, {.for_html = true}};
    const char *rest = find_part(template_name)->text;
    int status = 0;
    for (const char *mark; status == 0 && (mark = strstr(rest, "{{")); rest = strstr(mark, "}}") + 2) {
        const tp_embedded_file *part = find_part(mark + 2);
        tp_buffer_add(&page.json.text, rest, (size_t)(mark - rest));
        if (part)
            tp_buffer_add(&page.json.text, part->text, part->size);
        else
            status = put_data(data, &page, err);
    }
    tp_buffer_add_text(&page.json.text, rest);
    if (status == 0)
        status = tp_page_flush(&page, err);
    tp_buffer_free(&page.json.text);
    return status;
}

const char *tp_page_model_name(tp_arena *arena, const char *location)
{
    if (!location || tp_starts_with(location, "hf:"))
        return tp_arena_strdup(arena, location ? location : "");
    const char *trimmed = tp_path_trim(arena, location);
    return trimmed ? tp_path_name(trimmed) : NULL;
}
