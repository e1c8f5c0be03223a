/* How each of IQ1 to IQ3 is searched. The guesses and rooms were fitted to the squared error on real and
 * Gaussian weights, and the weighting to the KL divergence of distilgpt2 and SmolLM2. */
#ifndef TP_KERNEL_GENERIC_GRID_PLANS_H
#define TP_KERNEL_GENERIC_GRID_PLANS_H

#include <stddef.h>

typedef struct grid_trials {
    size_t count; /* of the scales that are tried for a group */
    float room;   /* the block's largest step, over the largest that is guessed for a group */
} grid_trials;

typedef struct grid_plan {
    float per_rms, per_peak; /* a group's step is guessed from these two */
    float floor, emphasis;   /* see weigh_grid_block() */
    grid_trials alone;
    grid_trials with_feedback;
} grid_plan;

/* clang-format off */
static const grid_plan iq1_s_plan   = {1.2F,   0.03F,  0.5F, 0.3F, {2, 1.11F}, {4, 1.2F}};
static const grid_plan iq1_m_plan   = {1.06F,  0.17F,  0.5F, 0.3F, {4, 1.02F}, {4, 1.1F}};
static const grid_plan iq2_xxs_plan = {0.187F, 0.07F,  0.5F, 0.1F, {7, 1.16F}, {8, 1.3F}};
static const grid_plan iq2_xs_plan  = {0.223F, 0.075F, 0.5F, 0.1F, {8, 1.06F}, {8, 1.2F}};
static const grid_plan iq2_s_plan   = {0.18F,  0.088F, 0.5F, 0.1F, {7, 1.11F}, {8, 1.15F}};
static const grid_plan iq3_xxs_plan = {0.08F,  0.035F, 0.8F, 0,    {7, 1.15F}, {8, 1.15F}};
static const grid_plan iq3_s_plan   = {0.08F,  0.04F,  0.8F, 0,    {6, 1.1F},  {8, 1.12F}};
/* clang-format on */

#endif
