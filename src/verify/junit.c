#include "verify/junit.h"

#include "base/buffer.h"
#include "base/text.h"

/* XML cannot hold control characters or invalid UTF-8 in any spelling, so they become U+FFFD. */
static void add_escaped(tp_buffer *xml, const char *text)
{
    for (tp_string rest = tp_string_of(text); rest.size;) {
        uint32_t c = 0;
        size_t length = tp_utf8_decode(rest, &c);
        if (length == 0 || (c < ' ' && c != '\n' && c != '\t') || c == 0xFFFE || c == 0xFFFF)
            tp_buffer_add_text(xml, "\xEF\xBF\xBD");
        else if (length == 1 && strchr("<>&\"\n\t", (int)c))
            tp_buffer_printf(xml, "&#%u;", c);
        else
            tp_buffer_add(xml, rest.data, length);
        length += length == 0;
        rest = (tp_string){rest.data + length, rest.size - length};
    }
}

static void add_lines(tp_buffer *xml, const tp_names *lines)
{
    for (size_t i = 0; i < lines->count; i++) {
        add_escaped(xml, lines->items[i]);
        tp_buffer_add_text(xml, "\n");
    }
}

static void add_case(tp_buffer *xml, const char *suite, const tp_junit_case *test)
{
    tp_buffer_printf(xml, "    <testcase classname=\"%s\" name=\"", suite);
    add_escaped(xml, test->name);
    tp_buffer_add_text(xml, "\">");
    if (test->failures.count) {
        tp_buffer_add_text(xml, "<failure message=\"");
        add_escaped(xml, test->failures.items[0]);
        tp_buffer_add_text(xml, "\">");
        add_lines(xml, &test->failures);
        tp_buffer_add_text(xml, "</failure>");
    }
    if (test->warnings.count) {
        tp_buffer_add_text(xml, "<system-err>");
        add_lines(xml, &test->warnings);
        tp_buffer_add_text(xml, "</system-err>");
    }
    tp_buffer_add_text(xml, "</testcase>\n");
}

int tp_junit_write(tp_output *output, const char *suite, const tp_junit_case *cases, size_t count,
                   tp_error *err)
{
    size_t failed = 0;
    for (size_t i = 0; i < count; i++)
        failed += cases[i].failures.count > 0;
    tp_buffer xml = {0};
    tp_buffer_add_text(&xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    tp_buffer_printf(&xml, "  <testsuite name=\"%s\" tests=\"%zu\" failures=\"%zu\" errors=\"0\">\n", suite,
                     count, failed);
    for (size_t i = 0; i < count; i++)
        add_case(&xml, suite, &cases[i]);
    tp_buffer_add_text(&xml, "  </testsuite>\n</testsuites>\n");
    int status = xml.failed ? tp_fail_memory(err) : tp_output_write(output, 0, xml.data, xml.size, err);
    tp_buffer_free(&xml);
    return status;
}
