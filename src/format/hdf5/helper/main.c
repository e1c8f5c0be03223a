/* tensorpress-hdf5 read|read-keras|write FILE, as started by the library. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "format/hdf5/helper/library.h"

enum {
    PATIENCE_SECONDS = 5, /* of processor time, for one object or one request */
    SLOWEST_BYTES_PER_SECOND = 4 << 20,
};

void tp_h5_expect_progress(uint64_t bytes)
{
    struct itimerval timer = {.it_value.tv_sec =
                                  (time_t)(PATIENCE_SECONDS + bytes / SLOWEST_BYTES_PER_SECOND)};
    (void)setitimer(ITIMER_PROF, &timer, NULL);
}

int main(int count, char **words)
{
    if (count != 3 || !tp_helper_greet()) {
        (void)fputs("tensorpress-hdf5 is started by tensorpress, and is of no use by itself\n", stderr);
        return 2;
    }
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    H5dont_atexit(); /* closing what a failure left open can crash */
    tp_h5_expect_progress(0);
    tp_error err;
    bool writes = strcmp(words[1], "write") == 0;
    int status = writes ? tp_h5_lay_out(words[2], &err)
                        : tp_h5_serve(words[2], strcmp(words[1], "read-keras") == 0, &err);
    if (status < 0 && writes)
        err.status = TP_ERR_IO;
    return status < 0 && tp_h5_send_error(&err) < 0;
}
