#include "api/scale.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/text.h"

/* One of `count` workers, numbered from 0. A count of 0 means that there is no such launcher. */
typedef struct place {
    uint64_t index, count;
} place;

/* MPI comes first: under mpirun, Slurm's variables describe the allocation or mpirun's own daemons. */
static const struct {
    const char *index, *count;
} launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
};

/* Leaves `value` alone if the variable is not set. */
static int read_variable(const char *name, uint64_t *value, tp_error *err)
{
    const char *text = getenv(name);
    if (text && (!tp_parse_u64(tp_string_of(text), value) || *value > UINT_MAX))
        return tp_fail(err, TP_ERR_ARGUMENT, "--part auto: %s is '%s', which is not a task's number", name,
                       text);
    return 0;
}

/* A batch script is told of all the tasks of its allocation, but is itself run once. It is on a node and in
 * no step. A user's own ENVIRONMENT hides Slurm's. */
static bool is_batch_script(void)
{
    const char *kind = getenv("ENVIRONMENT");
    bool is_on_node = getenv("SLURMD_NODENAME") || (kind && strcmp(kind, "BATCH") == 0);
    return is_on_node && !getenv("SLURM_STEP_ID") && !getenv("SLURM_STEP_NUM_TASKS");
}

static int find_task(place *task, tp_error *err)
{
    for (size_t i = 0; i < TP_COUNT_OF(launchers); i++) {
        if (!getenv(launchers[i].index) || !getenv(launchers[i].count))
            continue;
        *task = (place){0, 1};
        if (tp_starts_with(launchers[i].index, "SLURM") && is_batch_script())
            return 0;
        TP_TRY(read_variable(launchers[i].index, &task->index, err));
        TP_TRY(read_variable(launchers[i].count, &task->count, err));
        if (task->index >= task->count)
            return tp_fail(err, TP_ERR_ARGUMENT,
                           "--part auto: %s is %" PRIu64 ", out of range for a %s of %" PRIu64,
                           launchers[i].index, task->index, launchers[i].count, task->count);
        return 0;
    }
    return 0;
}

static int find_array_member(place *member, tp_error *err)
{
    uint64_t id = 0, least = 0, step = 1;
    if (!getenv("SLURM_ARRAY_TASK_ID"))
        return 0;
    TP_TRY(read_variable("SLURM_ARRAY_TASK_ID", &id, err));
    TP_TRY(read_variable("SLURM_ARRAY_TASK_COUNT", &member->count, err));
    TP_TRY(read_variable("SLURM_ARRAY_TASK_MIN", &least, err));
    TP_TRY(read_variable("SLURM_ARRAY_TASK_STEP", &step, err));
    uint64_t last = least + (member->count - 1) * step, most = UINT64_MAX;
    TP_TRY(read_variable("SLURM_ARRAY_TASK_MAX", &most, err));
    if (!member->count || !step || most != last || id < least || id > last || (id - least) % step)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--part auto needs a Slurm array that is one evenly spaced range, such as "
                       "--array=1-8 or 0-9:2; give --part K/N instead");
    member->index = (id - least) / step;
    return 0;
}

/* Each member of an array may itself be several tasks. */
static int find_part(uint64_t *part, uint64_t *count, tp_error *err)
{
    place task = {0}, member = {0};
    TP_TRY(find_task(&task, err));
    TP_TRY(find_array_member(&member, err));
    if (!task.count && !member.count)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--part auto found no Slurm, Open MPI or MPICH job around it; start it with "
                       "srun, sbatch --array or mpirun, or give --part K/N");
    *part = member.index * tp_max(task.count, 1) + task.index + 1;
    *count = tp_max(member.count, 1) * tp_max(task.count, 1);
    return 0;
}

int tp_parse_part(tp_arena *arena, const char *text, void *field, tp_error *err)
{
    (void)arena;
    tp_context *context = (tp_context *)((char *)field - offsetof(tp_context, part));
    const char *slash = strchr(text, '/');
    uint64_t part = 0, count = 0;
    if (tp_same_name(text, "auto"))
        TP_TRY(find_part(&part, &count, err));
    else if (!slash || !tp_parse_u64((tp_string){text, (size_t)(slash - text)}, &part) ||
             !tp_parse_u64(tp_string_of(slash + 1), &count))
        return tp_fail(err, TP_ERR_ARGUMENT, "--part takes K/N, such as 2/8, or auto, not '%s'", text);
    if (part < 1 || part > count || count > UINT_MAX)
        return tp_fail(err, TP_ERR_ARGUMENT, "--part %s is out of range: in K/N, K goes from 1 to N", text);
    context->part = (unsigned)part;
    context->part_count = (unsigned)count;
    return 0;
}
