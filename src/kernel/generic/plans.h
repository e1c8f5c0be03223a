/* Which grids each searching encoder tries: first without an importance matrix, then with one. The positions
 * were fitted to real and Gaussian weights by adding the best trial in turn and then moving each a little. */
#ifndef TP_KERNEL_GENERIC_PLANS_H
#define TP_KERNEL_GENERIC_PLANS_H

#include <stddef.h>

enum {
    MAX_TRIALS = 12
};

typedef struct symmetric_plan {
    float emphasis; /* see weigh_block() */
    size_t trials;
    float peak_at[MAX_TRIALS]; /* where among the levels a trial puts the group's largest value */
} symmetric_plan;

typedef struct affine_plan {
    float emphasis;
    float scale_room, minimum_room; /* the largest scale and minimum, over those that just cover the block */
    size_t trials;
    float insets[MAX_TRIALS]
                [2]; /* how many steps inside the grid a trial puts the lowest and the highest value */
} affine_plan;

/* clang-format off */
static const symmetric_plan q4_0_plan = {0.4F, 7, {-8.25F, -7.1F, -9.25F, 6.1F, -7.8F, -8.7F, 7.1F}};
static const symmetric_plan q5_0_plan = {0.4F, 8, {-16.35F, 15.05F, -16.95F, 14.05F, 12.05F, -15.85F, 13.05F, -17.7F}};

static const symmetric_plan q3_k_plans[2] = {
    {1.5F,  2, {-4.125F, -3.625F}},
    {0.15F, 7, {-4.25F, -5.25F, -3.25F, -3.8F, 4.3F, -4.7F, -2.9F}},
};
static const symmetric_plan q6_k_plans[2] = {
    {1.3F, 5, {-32.05F, 31, 30, 29.05F, -32.5F}},
    {0,    8, {-31.95F, 31, 30, 29, 28.05F, -32.5F, -33.2F, 27.05F}},
};

/* IQ4_NL and IQ4_XS have the same levels and groups. */
static const symmetric_plan iq4_plans[2] = {
    {1,    6, {-129, 119.5F, -122.5F, -135.5F, 111, -110}},
    {0.4F, 8, {-132, 119.5F, -107.5F, -141, -123.5F, 110, 130.5F, 93.5F}},
};

static const affine_plan q4_1_plan =
    {0.4F, 0, 0, 10, {{0.05F, 0.15F}, {0.1F, -0.5F}, {0.05F, 0.85F}, {-0.3F, 0.95F}, {-0.4F, -0.1F},
                      {-0.65F, 0.1F}, {0.9F, 0.85F}, {-0.15F, -0.35F}, {1, -0.05F}, {-0.5F, -0.55F}}};
static const affine_plan q5_1_plan =
    {0.4F, 0, 0, 9, {{0.2F, 0.15F}, {-0.15F, -0.35F}, {-0.15F, 1.1F}, {0.9F, 0.95F}, {-0.3F, -0.05F},
                     {0.05F, 0.8F}, {0.15F, -0.45F}, {-0.5F, 0.15F}, {0.95F, -0.05F}}};

static const affine_plan q2_k_plans[2] = {
    {0.5F, 0.92F, 0.96F, 5, {{-0.6F, -0.3F}, {-0.3F, -0.4F}, {-0.5F, 0.1F}, {0.1F, -0.55F}, {-0.05F, -0.05F}}},
    {0.4F, 0.92F, 0.96F, 10, {{-0.6F, -0.55F}, {-0.25F, -0.5F}, {-0.45F, 0.1F}, {0.35F, -0.4F}, {-0.25F, -0.05F},
                              {-0.85F, -0.3F}, {0.05F, -1.05F}, {-1, 0.1F}, {0.25F, -0.1F}, {-0.15F, -0.7F}}},
};
static const affine_plan q4_k_plans[2] = {
    {0.35F, 1.06F, 1.02F, 7, {{0.2F, 0.05F}, {-0.2F, -0.35F}, {0.05F, 0.8F}, {-0.2F, 1}, {-0.25F, 0},
                             {-0.5F, 0.15F}, {0.1F, -0.45F}}},
    {0.4F, 1.08F, 1.02F, 12, {{-0.1F, 0.3F}, {0, -0.4F}, {0, 0.7F}, {-0.2F, 0.85F}, {-0.45F, -0.1F},
                              {-0.7F, 0.05F}, {0.15F, -0.6F}, {-0.4F, -0.5F}, {0, -0.05F}, {1.05F, 0.05F},
                              {0.9F, 0.95F}, {-0.25F, 1.2F}}},
};
static const affine_plan q5_k_plans[2] = {
    {0.5F, 1.03F, 1.01F, 6, {{-0.4F, 0.15F}, {0.2F, -0.3F}, {0.2F, 0.8F}, {-0.15F, 1.05F}, {-0.1F, 0},
                             {0.9F, -0.1F}}},
    {0.4F, 1.04F, 1.05F, 10, {{-0.1F, 0.05F}, {0.8F, 0.15F}, {0, 0.8F}, {1.15F, 0.75F}, {1.2F, -0.1F},
                              {-0.25F, 1.1F}, {-0.05F, -0.3F}, {-0.5F, 0.1F}, {0.2F, -0.45F}, {0.8F, 1.05F}}},
};
/* clang-format on */

#endif
