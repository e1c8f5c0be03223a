/* The hidden files that stand beside a destination NAME while a job makes it:
 *
 *   .NAME.tensorpress-new         the claim: empty and locked, so that a second job is refused
 *   .NAME.OWNER.tensorpress-new   the new contents; OWNER spells the machine, the process and the moment
 *   .NAME.tensorpress-old         the old contents, until every step of a commit has succeeded
 *
 * Locks may be missing, or local to one node of a cluster, so nothing but that refusal rests on them. No two
 * jobs share a name for their contents, and so a job can publish only its own. One whose files were taken for
 * the leftovers of a killed run finds them gone, and fails. */
#ifndef TP_BASE_CLAIM_H
#define TP_BASE_CLAIM_H

#include "base/memory.h"
#include "base/stamp.h"

typedef struct tp_claim {
    tp_arena *arena;
    const char *path; /* the destination */
    const char *marker, *temporary, *backup;
    bool is_taken;
    int descriptor; /* holds the lock; -1 if it could not be spared */
    tp_stamp stamp; /* of the marker */
} tp_claim;

/* Chooses the hidden names, after those of `stand_in` if that is not NULL. Touches nothing. */
int tp_claim_init(tp_claim *claim, tp_arena *arena, const char *path, const char *stand_in, tp_error *err);

/* Clears what a killed run left, and takes the claim. Fails if a job is known to hold it. */
int tp_claim_take(tp_claim *claim, tp_error *err);

/* Each half of that alone: the check, which changes nothing, and the clearing. */
int tp_claim_check_free(const tp_claim *claim, tp_error *err);
int tp_claim_clear(const tp_claim *claim, tp_error *err);

/* Fails if another job has taken over. */
int tp_claim_check_held(const tp_claim *claim, tp_error *err);

/* Does nothing unless it is taken. */
void tp_claim_release(tp_claim *claim);

/* Clears what processes that have provably ended left in a folder, whatever they were writing. Gives the
 * names of the destinations that are still claimed there. */
int tp_claims_sweep(tp_arena *arena, const char *folder, tp_names *claimed, tp_error *err);

/* Whether a name is one of those above. */
bool tp_is_claim_name(const char *name);

/* Whether so few are open that this one may stay so. The others are left to the inputs. */
bool tp_descriptor_can_be_spared(int descriptor);

#endif
