#include "base/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/crc.h"
#include "base/path.h"
#include "base/text.h"

#define NEW_SUFFIX ".tensorpress-new"
#define OLD_SUFFIX ".tensorpress-old"

enum {
    LONGEST_KEPT_NAME = 200, /* leaves room for the rest within the usual 255 bytes */
    FIELD_DIGITS = 8,
    OWNER_DIGITS = 3 * FIELD_DIGITS,
    ATTEMPTS = 8
};

typedef enum owner_state {
    OWNER_ENDED,
    OWNER_RUNS, /* or a later process has its number */
    OWNER_ELSEWHERE,
} owner_state;

/* Stands for the processes whose numbers we can look up: those of this host and this container. */
static uint32_t this_machine(void)
{
    char host[256] = "";
    tp_stamp processes = {0};
    (void)gethostname(host, sizeof host - 1);
    (void)tp_stamp_of_path("/proc/self/ns/pid", &processes);
    return tp_crc32(tp_crc32(0, host, strlen(host)), &processes.inode, sizeof processes.inode);
}

static uint32_t field_of(const char *owner, size_t index)
{
    char digits[FIELD_DIGITS + 1] = "";
    memcpy(digits, owner + index * FIELD_DIGITS, FIELD_DIGITS);
    return (uint32_t)strtoul(digits, NULL, 16);
}

static owner_state state_of(const char *owner)
{
    pid_t process = (pid_t)field_of(owner, 1);
    if (field_of(owner, 0) != this_machine() || process <= 0)
        return OWNER_ELSEWHERE;
    return kill(process, 0) != 0 && errno == ESRCH ? OWNER_ENDED : OWNER_RUNS;
}

/* Splits ".NAME[.OWNER].tensorpress-new". `*owner` is NULL for a marker. */
static bool parse_name(const char *entry, tp_string *name, const char **owner)
{
    if (entry[0] != '.' || !tp_ends_with(entry + 1, NEW_SUFFIX))
        return false;
    *name = (tp_string){entry + 1, strlen(entry + 1) - strlen(NEW_SUFFIX)};
    *owner = NULL;
    if (name->size > OWNER_DIGITS + 1) {
        const char *digits = name->data + name->size - OWNER_DIGITS;
        if (digits[-1] == '.' && strspn(digits, "0123456789abcdef") == OWNER_DIGITS) {
            *owner = digits;
            name->size -= OWNER_DIGITS + 1;
        }
    }
    return name->size > 0;
}

bool tp_is_claim_name(const char *name)
{
    return name[0] == '.' && (tp_ends_with(name, NEW_SUFFIX) || tp_ends_with(name, OLD_SUFFIX));
}

bool tp_descriptor_can_be_spared(int descriptor)
{
    struct rlimit limit; /* the system gives out the lowest free number */
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)descriptor < limit.rlim_cur / 2;
}

int tp_claim_init(tp_claim *claim, tp_arena *arena, const char *path, const char *stand_in, tp_error *err)
{
    *claim = (tp_claim){.arena = arena, .path = path, .descriptor = -1};
    const char *model = stand_in ? stand_in : path, *name = tp_path_name(model);
    int folder_length = (int)(name - model);
    const char *stem =
        strlen(name) > LONGEST_KEPT_NAME
            ? tp_arena_printf(arena, "%.*s.%08x", folder_length, model, tp_crc32(0, name, strlen(name)))
            : tp_arena_printf(arena, "%.*s.%s", folder_length, model, name);
    if (!stem)
        return tp_fail_memory(err);
    claim->marker = tp_arena_printf(arena, "%s" NEW_SUFFIX, stem);
    claim->backup = tp_arena_printf(arena, "%s" OLD_SUFFIX, stem);
    claim->temporary =
        tp_arena_printf(arena, "%s.%08" PRIx32 "%08" PRIx32 "%08" PRIx32 NEW_SUFFIX, stem, this_machine(),
                        (uint32_t)getpid(), (uint32_t)(uint64_t)(tp_now() * 1e9));
    return claim->marker && claim->backup && claim->temporary ? 0 : tp_fail_memory(err);
}

static int fail_busy(const tp_claim *claim, tp_error *err)
{
    return tp_fail(err, TP_ERR_IO, "%s: another job is writing it right now", claim->path);
}

static bool is_named(const tp_stamp *held, const char *path)
{
    tp_stamp named;
    return tp_stamp_of_path(path, &named) &&
           tp_string_equal(tp_stamp_identity(held), tp_stamp_identity(&named));
}

/* The contents that earlier claimants left. Without locks, their names must tell whether one still runs. */
static int find_leftovers(tp_arena *scratch, const tp_claim *claim, bool has_locks, tp_names *paths,
                          tp_error *err)
{
    const char *folder = tp_path_parent(scratch, claim->marker), *marker = tp_path_name(claim->marker),
               *owner;
    tp_string name, wanted = {marker + 1, strlen(marker + 1) - strlen(NEW_SUFFIX)};
    tp_names entries;
    TP_TRY(folder ? tp_path_list_if_possible(scratch, folder, &entries, err) : tp_fail_memory(err));
    for (size_t i = 0; i < entries.count; i++) {
        if (!parse_name(entries.items[i], &name, &owner) || !owner || !tp_string_equal(name, wanted))
            continue;
        if (!has_locks && state_of(owner) == OWNER_RUNS)
            return tp_fail(err, TP_ERR_IO, "%s: another job is writing it right now, as process %" PRIu32,
                           claim->path, field_of(owner, 1));
        const char *path = tp_path_join(scratch, folder, entries.items[i]);
        TP_TRY(path ? TP_PUSH(scratch, paths, err, path) : tp_fail_memory(err));
    }
    return 0;
}

static int fail_to_clear(const char *path, tp_error *err)
{
    return tp_fail_errno(err, "%s: cannot clear what an earlier run left", path);
}

/* A run killed in mid-commit may have left the old destination under its backup name. */
static int settle_backup(const tp_claim *claim, tp_error *err)
{
    if (!tp_path_is_taken(claim->backup))
        return 0;
    bool is_settled = tp_path_is_taken(claim->path) ? tp_path_remove_tree(claim->backup)
                                                    : rename(claim->backup, claim->path) == 0;
    return is_settled ? 0 : fail_to_clear(claim->backup, err);
}

/* Each is taken in one step, so that a job that runs after all cannot publish a folder that is half removed.
 * The marker goes last, as it is what sends the next run to look for the others. */
static int remove_leftovers(const tp_claim *claim, const tp_names *paths, tp_error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        bool is_gone = rename(paths->items[i], claim->temporary) == 0 ? tp_path_remove_tree(claim->temporary)
                                                                      : errno == ENOENT;
        if (!is_gone)
            return fail_to_clear(paths->items[i], err);
    }
    TP_TRY(settle_backup(claim, err));
    return tp_path_remove_tree(claim->marker) ? 0 : fail_to_clear(claim->marker, err);
}

static int examine_marker(const tp_claim *claim, int descriptor, bool clears, tp_error *err)
{
    tp_stamp held;
    bool has_locks = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
    if (!has_locks && errno == EWOULDBLOCK)
        return fail_busy(claim, err);
    if (!tp_stamp_of_descriptor(descriptor, &held) || !is_named(&held, claim->marker))
        return 0; /* its job has just finished */
    tp_arena scratch = {0};
    tp_names leftovers = {0};
    int status = find_leftovers(&scratch, claim, has_locks, &leftovers, err);
    if (status == 0 && clears)
        status = remove_leftovers(claim, &leftovers, err);
    tp_arena_free(&scratch);
    return status;
}

static int examine(const tp_claim *claim, bool clears, tp_error *err)
{
    if (!tp_path_is_taken(claim->marker))
        return 0;
    /* NFS locks only what is open for writing, but another user's marker may be closed to that. */
    const int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int descriptor = open(claim->marker, O_RDWR | flags);
    if (descriptor < 0 && (errno == EACCES || errno == EISDIR))
        descriptor = open(claim->marker, O_RDONLY | flags);
    if (descriptor < 0)
        return errno == ENOENT ? 0
                               : tp_fail_errno(err, "%s: cannot tell whether a job holds it", claim->marker);
    int status = examine_marker(claim, descriptor, clears, err);
    close(descriptor);
    return status;
}

int tp_claim_check_free(const tp_claim *claim, tp_error *err)
{
    return examine(claim, false, err);
}

int tp_claim_clear(const tp_claim *claim, tp_error *err)
{
    return examine(claim, true, err);
}

/* False if another run took the new marker for a leftover before we had locked it. */
static bool hold(tp_claim *claim, int descriptor)
{
    claim->is_taken = (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
                      tp_stamp_of_descriptor(descriptor, &claim->stamp) &&
                      is_named(&claim->stamp, claim->marker);
    if (claim->is_taken && tp_descriptor_can_be_spared(descriptor))
        claim->descriptor = descriptor;
    else
        close(descriptor);
    return claim->is_taken;
}

int tp_claim_take(tp_claim *claim, tp_error *err)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int descriptor = open(claim->marker, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0 && errno != EEXIST)
            return tp_fail_errno(err, "%s: cannot create", claim->path);
        if (descriptor < 0)
            TP_TRY(tp_claim_clear(claim, err));
        else if (hold(claim, descriptor))
            return settle_backup(claim, err);
    }
    return fail_busy(claim, err);
}

int tp_claim_check_held(const tp_claim *claim, tp_error *err)
{
    if (is_named(&claim->stamp, claim->marker))
        return 0;
    return tp_fail(err, TP_ERR_IO, "%s: another job began to write it meanwhile, so this one gives way",
                   claim->path);
}

void tp_claim_release(tp_claim *claim)
{
    if (!claim->is_taken)
        return;
    if (is_named(&claim->stamp, claim->marker))
        unlink(claim->marker);
    if (claim->descriptor >= 0)
        close(claim->descriptor);
    claim->is_taken = false;
}

/* A backup is left to the next run to its own destination, which alone knows where it belongs. */
static int clear_ended(tp_arena *arena, const char *folder, const char *entry, const char *name,
                       tp_error *err)
{
    tp_claim claim;
    const char *path = tp_path_join(arena, folder, name), *contents = tp_path_join(arena, folder, entry);
    TP_TRY(path && contents ? tp_claim_init(&claim, arena, path, NULL, err) : tp_fail_memory(err));
    if (!tp_path_is_taken(claim.backup) && tp_claim_clear(&claim, err) == 0)
        tp_path_remove_tree(contents);
    return 0;
}

int tp_claims_sweep(tp_arena *arena, const char *folder, tp_names *claimed, tp_error *err)
{
    tp_arena scratch = {0};
    tp_names entries;
    *claimed = (tp_names){0};
    int status = tp_path_list_if_possible(&scratch, folder, &entries, err);
    for (size_t i = 0; status == 0 && i < entries.count; i++) {
        tp_string found;
        const char *owner, *name;
        if (!parse_name(entries.items[i], &found, &owner))
            continue;
        if (!(name = tp_arena_copy(arena, found.data, found.size)))
            status = tp_fail_memory(err);
        else if (!owner)
            status = TP_PUSH(arena, claimed, err, name);
        else if (state_of(owner) == OWNER_ENDED)
            status = clear_ended(&scratch, folder, entries.items[i], name, err);
    }
    tp_arena_free(&scratch);
    return status;
}
