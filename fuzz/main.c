/* One libFuzzer program for all targets. FUZZ_TARGET names one, FUZZ_WORK the empty folder to work in, and
 * FUZZ_COMPANIONS the folder of sound files that the jobs need beside the fuzzed ones. The jobs run for
 * one input in FUZZ_JOB_SHARE, picked by its checksum so that a finding repeats; by default for all. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/crc.h"
#include "fuzz.h"

enum {
    LARGEST_FILE = 64 << 20,
    MOST_WORK_BYTES = 4 << 20
};

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_small(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user, (void)stage;
    return done <= MOST_WORK_BYTES && total <= MOST_WORK_BYTES;
}

const tp_context fuzz_context = {.threads = 1, .no_sync = true, .progress = is_small};
tp_error fuzz_error;

static const fuzz_target *target;
static unsigned long job_share = 1;

void fuzz_require(bool holds, const char *promise)
{
    if (holds)
        return;
    fprintf(stderr, "broken: %s\n", promise);
    abort();
}

bool fuzz_succeeded(int status)
{
    const char *message = fuzz_error.message;
    fuzz_require(status == 0 || (*message && !strchr(message, '\033')), "an error is safe text");
    return status == 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("FUZZ_TARGET"), *work = getenv("FUZZ_WORK");
    const char *companions = getenv("FUZZ_COMPANIONS");
    if (!name || !work || !companions) {
        for (target = fuzz_targets; target->name; target++)
            puts(target->name);
        exit(EXIT_SUCCESS);
    }
    for (target = fuzz_targets; target->name && strcmp(target->name, name) != 0;)
        target++;
    fuzz_require(target->name, "FUZZ_TARGET names a target");
    fuzz_require(chdir(work) == 0 && symlink(companions, "sound") == 0, "FUZZ_WORK is an empty folder");
    const char *share = getenv("FUZZ_JOB_SHARE");
    job_share = share ? strtoul(share, NULL, 10) : 1;
    fuzz_require(job_share > 0, "FUZZ_JOB_SHARE is a number");
    /* A few bytes can describe a huge model, rightly. Writing it then fails as on a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_FILE, LARGEST_FILE});
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tp_string input = {(const char *)data, size};
    if (target->parse) {
        tp_arena arena = {0};
        target->parse(&arena, fuzz_unpack(input, target->first_file));
        tp_arena_free(&arena);
    }
    if (!target->parse || tp_crc32(0, data, size) % job_share == 0) {
        fuzz_expect_litter();
        target->run(input);
    }
    return 0;
}
