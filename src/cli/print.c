#include "cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"
#include "cli/terminal.h"

enum {
    LINE_BYTES = 16384,
    MOST_COLUMNS = 16,
    WIDEST_COLUMN = 80 /* one odd cell should not push every row aside */
};

__attribute__((format(printf, 2, 0))) static void format_escaped(char out[LINE_BYTES], const char *format,
                                                                 va_list args)
{
    char raw[LINE_BYTES];
    (void)vsnprintf(raw, sizeof raw, format, args);
    tp_escape_for_terminal(tp_string_of(raw), out, LINE_BYTES);
}

void cli_print(const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    format_escaped(line, format, args);
    va_end(args);
    cli_clear_progress();
    (void)puts(line);
}

void cli_print_blank_line(void)
{
    cli_print("%s", "");
}

int cli_print_json(const tp_json_writer *json, tp_error *err)
{
    TP_TRY(tp_buffer_check(&json->text, err));
    cli_clear_progress();
    (void)puts(json->text.data);
    return 0;
}

tp_label cli_count_text(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    tp_label label = {""};
    char *out = label.text;
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return label;
}

tp_label cli_share_text(double share)
{
    tp_label label = {""};
    if (!isnan(share))
        (void)snprintf(label.text, sizeof label.text, "%.1f%%", 100 * share);
    return label;
}

void cli_cell(cli_table *table, const char *format, ...)
{
    char text[LINE_BYTES];
    va_list args;
    va_start(args, format);
    format_escaped(text, format, args);
    va_end(args);
    tp_error ignored;
    const char *cell = tp_arena_strdup(table->arena, text);
    table->failed |= !cell || TP_PUSH(table->arena, &table->cells, &ignored, cell) < 0;
}

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xC0) != 0x80;
    return width;
}

int cli_print_table(const cli_table *table, tp_error *err)
{
    if (table->failed)
        return tp_fail_memory(err);
    size_t columns = tp_min(strlen(table->alignment), MOST_COLUMNS), widths[MOST_COLUMNS] = {0};
    if (columns == 0)
        return 0;
    for (size_t i = 0; i < table->cells.count; i++)
        widths[i % columns] =
            tp_max(widths[i % columns], tp_min(width_of(table->cells.items[i]), WIDEST_COLUMN));

    cli_clear_progress();
    size_t owed = 0; /* spaces wait for more text, so that no line ends in them */
    for (size_t i = 0; i < table->cells.count; i++) {
        const char *cell = table->cells.items[i];
        size_t column = i % columns, padding = widths[column] - tp_min(width_of(cell), widths[column]);
        bool right = table->alignment[column] == 'r', ends_row = column + 1 == columns;
        if (column == 0 && table->indent)
            (void)fputs(table->indent, stdout);
        if (*cell)
            (void)printf("%*s%s", (int)(owed + (right ? padding : 0)), "", cell);
        owed = (*cell ? 0 : owed) + (right && *cell ? 0 : padding) + 2;
        if (ends_row) {
            (void)putchar('\n');
            owed = 0;
        }
    }
    return 0;
}
