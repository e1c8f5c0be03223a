/* One libFuzzer program for all targets. FUZZ_TARGET names one, FUZZ_WORK the empty folder to work in, and
 * FUZZ_COMPANIONS the folder of sound files that the jobs need beside the fuzzed ones. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fuzz.h"

enum {
    LARGEST_FILE = 64 << 20
};

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const fuzz_target *target;

void fuzz_require(bool holds, const char *promise)
{
    if (holds)
        return;
    fprintf(stderr, "broken: %s\n", promise);
    abort();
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
    /* A few bytes can describe a huge model, rightly. Writing it then fails as on a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_FILE, LARGEST_FILE});
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tp_string input = {(const char *)data, size};
    if (target->first_file)
        fuzz_unpack(input, target->first_file);
    target->run(input);
    return 0;
}
