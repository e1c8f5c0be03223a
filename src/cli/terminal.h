/* Standard error and signals: diagnostics, the progress bar, Ctrl-C, and a crash of ONNX Runtime. */
#ifndef TP_CLI_TERMINAL_H
#define TP_CLI_TERMINAL_H

#include "cli/command.h"

/* Points the call's context at the terminal, and turns the usual signals into a clean cancellation. */
void cli_terminal_attach(cli_line *line);

/* Clears the bar. If a signal cancelled the job, ends the program by it, as the shell expects. */
void cli_terminal_detach(bool cancelled);

/* For a command that goes on after a failure. Others return the error. */
void cli_report_error(const tp_error *err);

/* Clears the bar before something else is printed. */
void cli_clear_progress(void);

/* Seconds since the program started. */
double cli_elapsed(void);

#endif
