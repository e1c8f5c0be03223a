/* Writing a self-contained HTML page from the templates of src/report/page/. */
#ifndef TP_REPORT_PAGE_H
#define TP_REPORT_PAGE_H

#include "base/output.h"
#include "codec/json_writer.h"

typedef struct tp_page {
    tp_output *output;
    tp_json_writer json; /* what is not in the output yet */
} tp_page;

/* In the template, {{NAME}} stands for a file beside it, and {{data}} for the JSON that `put_data` writes. */
int tp_page_write(tp_output *output, const char *template_name,
                  int (*put_data)(const void *data, tp_page *page, tp_error *err), const void *data,
                  tp_error *err);

/* For `put_data` to call now and then, if there is much of it. */
int tp_page_flush(tp_page *page, tp_error *err);

/* A page is for sharing, so it keeps the folders above a model to itself. NULL when memory runs out. */
const char *tp_page_model_name(tp_arena *arena, const char *location);

#endif
