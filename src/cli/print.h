/* Standard output. Whatever may come from a file is escaped on its way. */
#ifndef TP_CLI_PRINT_H
#define TP_CLI_PRINT_H

#include "base/text.h"
#include "cli/command.h"
#include "codec/json_writer.h"

/* One line. Control characters in it are escaped, newlines too. */
void cli_print(const char *format, ...) TP_PRINTF(1);
void cli_print_blank_line(void);

int cli_print_json(const tp_json_writer *json, tp_error *err);

/* "134,515,008" */
tp_label cli_count_text(uint64_t count);

/* "99.6%", or nothing for NaN. */
tp_label cli_share_text(double share);

/* Columns that line up. Start from `{.arena = ..., .alignment = "llr"}`, with 'l' or 'r' for each column. */
typedef struct cli_table {
    tp_arena *arena;
    const char *alignment;
    const char *indent; /* may be NULL */
    tp_names cells;
    bool failed;
} cli_table;

/* Adds the next cell, row by row. */
void cli_cell(cli_table *table, const char *format, ...) TP_PRINTF(2);
int cli_print_table(const cli_table *table, tp_error *err);

#endif
