#include "cli/terminal.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/words.h"
#include "run/onnx/session.h"

enum {
    TEXT_COLUMNS = 56, /* of a bar's line, beside the bar itself */
    WIDEST_BAR = 40
};

static const double redraw_seconds = 0.1;

static atomic_int caught_signal;

static struct {
    double program_start;
    int failure_status;
    bool draws_bar;
    bool bar_visible;
    double stage_start;
    double drawn_at;
    uint64_t first_done; /* a resumed download does not start at 0 */
    uint64_t done;
    uint64_t total;
} terminal;

double cli_elapsed(void)
{
    return tp_now() - terminal.program_start;
}

static bool is_capable_terminal(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

void cli_clear_progress(void)
{
    if (terminal.bar_visible)
        (void)fputs("\r\033[K", stderr);
    terminal.bar_visible = false;
}

static void print_diagnostic(const char *label, const char *colour, const char *message)
{
    const char *no_colour = getenv("NO_COLOR");
    bool coloured = is_capable_terminal() && !(no_colour && *no_colour);
    cli_clear_progress();
    (void)fflush(stdout);
    (void)fprintf(stderr, "tensorpress: %s%s:%s %s\n", coloured ? colour : "", label,
                  coloured ? "\033[0m" : "", message);
}

void cli_report_error(const tp_error *err)
{
    print_diagnostic("error", "\033[1;31m", err->message);
}

static void on_log(void *user, tp_log_level level, const char *message)
{
    const cli_line *line = user;
    if (level == TP_LOG_WARNING)
        print_diagnostic("warning", "\033[1;33m", message);
    else if (!line->quiet)
        print_diagnostic("note", "\033[1m", message);
}

static int bar_width(void)
{
    struct winsize window;
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    int room = columns > TEXT_COLUMNS ? columns - TEXT_COLUMNS : 0;
    return room < WIDEST_BAR ? room : WIDEST_BAR;
}

static bool counts_tokens(const char *stage)
{
    static const char *const stages[] = {"generating", "calibrating", "probing", "evaluating"};
    return tp_is_among(stage, TP_WORDS(stages));
}

static void draw_bar(const char *stage, double seconds)
{
    char bar[WIDEST_BAR + 1] = "";
    double share = terminal.done < terminal.total ? (double)terminal.done / (double)terminal.total : 1;
    for (int i = 0, width = bar_width(); i < width; i++)
        bar[i] = i < share * width ? '#' : '-';
    (void)fprintf(stderr, "\r%.12s [%s] %3.0f%%", stage, bar, 100 * share);

    double rate = seconds > 0 ? (double)(terminal.done - terminal.first_done) / seconds : 0;
    if (rate >= 1) {
        uint64_t left = (uint64_t)((1 - share) * (double)terminal.total / rate + 0.5);
        if (counts_tokens(stage))
            (void)fprintf(stderr, "  %.0f tokens/s", rate);
        else
            (void)fprintf(stderr, "  %s/s", tp_size_text((uint64_t)rate).text);
        (void)fprintf(stderr, "  %u:%02u left", (unsigned)(left / 60), (unsigned)(left % 60));
    }
    (void)fputs("\033[K", stderr);
    terminal.bar_visible = true;
}

static bool on_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user;
    if (terminal.draws_bar && total) {
        double time = tp_now();
        bool new_stage = total != terminal.total || done < terminal.done;
        if (new_stage) {
            terminal.stage_start = time;
            terminal.first_done = done;
        }
        terminal.done = done;
        terminal.total = total;
        if (new_stage || done == total || time - terminal.drawn_at >= redraw_seconds) {
            terminal.drawn_at = time;
            draw_bar(stage, time - terminal.stage_start);
        }
    }
    return atomic_load(&caught_signal) == 0;
}

static void on_signal(int number)
{
    atomic_store(&caught_signal, number);
}

/* The handler lasts for one signal, so a second Ctrl-C ends the program at once. */
static void catch_signal(int number)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)},
                     previous;
    sigemptyset(&action.sa_mask);
    if (sigaction(number, NULL, &previous) == 0 && previous.sa_handler != SIG_IGN)
        sigaction(number, &action, NULL);
}

/* A crash inside ONNX Runtime is an error about the model. Any other ends the program as usual. */
static void on_crash(int number)
{
    const char *message = tp_ort_crash_message();
    if (!message) {
        (void)raise(number);
        return;
    }
    const char *parts[] = {terminal.bar_visible ? "\r\033[K" : "", "tensorpress: error: ", message, "\n"};
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(terminal.failure_status);
}

/* A sanitizer's handler stays. */
static void catch_crashes(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = (int)SA_RESETHAND}, previous;
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < TP_COUNT_OF(crashes); i++)
        if (sigaction(crashes[i], NULL, &previous) == 0 && previous.sa_handler == SIG_DFL)
            sigaction(crashes[i], &action, NULL);
}

void cli_terminal_attach(cli_line *line)
{
    terminal.program_start = tp_now();
    terminal.failure_status = line->command->failure_status ? line->command->failure_status : EXIT_FAILURE;
    terminal.draws_bar = !line->quiet && is_capable_terminal();
    line->call->context.log = on_log;
    line->call->context.progress = on_progress;
    line->call->context.user = line;
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    catch_signal(SIGHUP);
    catch_crashes();
    (void)signal(SIGXFSZ, SIG_IGN); /* a write past the file size limit then fails like any other */
}

void cli_terminal_detach(bool cancelled)
{
    cli_clear_progress();
    int number = atomic_load(&caught_signal);
    if (number && cancelled)
        (void)raise(number);
}
