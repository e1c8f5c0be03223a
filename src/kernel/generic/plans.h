/* Which grids each searching encoder tries: first without an importance matrix, then with one. */
#ifndef TP_KERNEL_GENERIC_PLANS_H
#define TP_KERNEL_GENERIC_PLANS_H

#include <stddef.h>

enum { MAX_TRIALS = 20 };

typedef struct symmetric_plan {
    float emphasis;      /* see weigh_group() */
    float block_peak_at; /* the level of the block's largest value under the largest scale, which fixes d */
    size_t trials;
    float peak_at[MAX_TRIALS]; /* where on the grid a trial puts the group's largest value */
} symmetric_plan;

typedef struct affine_plan {
    float emphasis;
    float scale_room, minimum_room; /* the largest scale and minimum, relative to those that just cover the block */
    size_t trials;
    size_t recentre_at;          /* from this trial on, insets apply to the ends of the best grid so far */
    float insets[MAX_TRIALS][2]; /* how many steps inside the grid a trial puts the lowest and the highest value */
} affine_plan;

/* clang-format off */
static const symmetric_plan q4_0_plan = {0.4F, 0, 8, {-8.9F, -8.5F, -8.1F, -7.7F, -7.3F, -6.9F, 7.4F, 7}};
static const symmetric_plan q5_0_plan = {0.4F, 0, 8, {-16.8F, -16.4F, -16, -15.6F, -15.2F, -14.8F, -14.4F, 15}};
static const symmetric_plan q3_k_plans[2] = {
    {1, -3.8F, 3, {-4.4F, -3.9F, -3.4F}},
    {0.4F, -3.6F, 7, {-4.9F, -4.5F, -4.1F, -3.7F, -3.3F, -2.9F, 3.1F}},
};
static const symmetric_plan q6_k_plans[2] = {
    {1, -30.5F, 4, {-32.2F, -31.6F, -31, -30.4F}},
    {0, -29.5F, 8, {-32.4F, -31.9F, -31.4F, -30.9F, -30.4F, -29.9F, -29.4F, -28.9F}},
};
static const symmetric_plan iq4_nl_plans[2] = {
    {1, 0, 8, {-136, -129, -122, -115, 124, 117, 110, 103}},
    {0.4F, 0, 10, {-143, -136, -129, -122, -115, -108, 124, 117, 110, 103}},
};
static const symmetric_plan iq4_xs_plans[2] = {
    {1, -120, 8, {-136, -129, -122, -115, 124, 117, 110, 103}},
    {0.4F, -118, 10, {-143, -136, -129, -122, -115, -108, 124, 117, 110, 103}},
};

#define START {{0, 0}, {-0.4F, -0.4F}, {0.3F, 0.3F}, {-0.4F, 0.2F}, {0.2F, -0.4F}, {-0.4F, 0.7F}, {0.7F, -0.4F}, {0.1F, 0.7F}, {0.7F, 0.1F}, {0, 0}, {0.1F, -0.1F}, {-0.1F, 0.1F}}
static const affine_plan q4_1_plan = {0.4F, 0, 0, 12, 9, START};
static const affine_plan q5_1_plan = {0.4F, 0, 0, 12, 9, START};
static const affine_plan q2_k_plans[2] = {{0.5F, 0.95F, 0.95F, 5, 5, START}, {0.4F, 0.95F, 0.95F, 12, 9, START}};
static const affine_plan q4_k_plans[2] = {{0.5F, 1.02F, 1.02F, 7, 7, START}, {0.4F, 1.02F, 1.02F, 12, 9, START}};
static const affine_plan q5_k_plans[2] = {{0.5F, 1.02F, 1.02F, 7, 7, START}, {0.4F, 1.02F, 1.02F, 12, 9, START}};
/* clang-format on */

#endif
