/* Only + - * / and sqrt are used here, as they round the same on every machine. */
#include "quantize/gguf/divergence.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"

enum {
    WIDEST_MODEL = 1 << 20,
    REFERENCE_DEPTH = 20, /* the number of layers for which the table below holds */
    NEIGHBOURS = 3,       /* layers on each side that a matrix's energy is compared with */
    NEIGHBOUR_REACH = 256 /* tensors to look through for them */
};

/* Nats for each unit of relative squared error in one matrix: the diagonal of the Fisher information,
 * rounded. A fused matrix has the sum of its parts. */
static const double role_sensitivity[TP_ROLE_COUNT] = {
    [TP_ROLE_QUERY] = 0.03, [TP_ROLE_KEY] = 0.04,
    [TP_ROLE_VALUE] = 0.08, [TP_ROLE_QKV] = 0.15,
    [TP_ROLE_GATE] = 0.05,  [TP_ROLE_UP] = 0.06,
    [TP_ROLE_DOWN] = 0.06,  [TP_ROLE_ATTENTION_OUTPUT] = 0.03,
    [TP_ROLE_OTHER] = 0.1,  [TP_ROLE_EMBEDDING] = 0.3,
};

/* Independent noise of variance v in the logits costs v/2 * (1 - the sum of squared probabilities), and less
 * where frequent tokens have short rows. */
static const double nats_per_logit_variance = 0.22;

/* The share of the last hidden state's energy that is taken to be spread evenly over its features. */
static const double even_share = 0.2;

/* `*values` is NULL unless the tensor is a readable vector of `width` values, or a stack of them. */
static int read_vector(tp_arena *arena, const tp_tensor *tensor, uint64_t width, float **values,
                       tp_error *err)
{
    tp_error ignored;
    *values = NULL;
    if (!tensor || tensor->count == 0 || tensor->count % width ||
        tp_tensor_check_decodable(tensor, &ignored) < 0)
        return 0;
    *values = TP_NEW_ARRAY(arena, float, width);
    return *values ? tp_tensor_get_floats(tensor, 0, width, *values, err) : tp_fail_memory(err);
}

static double mean_square(const float *values, uint64_t count)
{
    double sum = 0;
    for (uint64_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum / (double)count;
}

/* The mean squares of the normalised hidden state where the importance matrix last saw it: the input of the
 * last feed-forward block, with that block's norm weights divided out. NULL if it is not there. */
static int last_hidden_state(tp_arena *arena, const tp_network *network, uint64_t width, float **state,
                             tp_error *err)
{
    const tp_weight *up = NULL;
    for (size_t i = 0; i < network->count; i++) {
        const tp_weight *weight = &network->weights[i];
        if (weight->role == TP_ROLE_UP && weight->importance && tp_tensor_row_length(weight->tensor) == width)
            up = weight;
    }
    char name[64];
    float *gains;
    (void)snprintf(name, sizeof name, "blk.%" PRIu64 ".ffn_norm.weight", up ? up->layer : 0);
    TP_TRY(read_vector(arena, tp_model_find(network->model, name), width, &gains, err));
    TP_TRY(read_vector(arena, up && gains ? up->importance : NULL, width, state, err));
    if (!*state || !gains)
        return 0;
    double least = 0.01 * mean_square(gains, width), sum = 0; /* a gain near zero hides its feature */
    for (uint64_t i = 0; i < width; i++) {
        (*state)[i] = (float)((*state)[i] / ((double)gains[i] * gains[i] + least));
        sum += (*state)[i];
    }
    for (uint64_t i = 0; i < width; i++)
        (*state)[i] = (float)((*state)[i] / sum * (double)width);
    if (!(sum > 0) || !isfinite(sum))
        *state = NULL;
    return 0;
}

static int estimate_importance(tp_arena *arena, const tp_network *network, tp_weight *output, tp_error *err)
{
    uint64_t width = tp_tensor_row_length(output->tensor);
    float *importance, *state;
    TP_TRY(read_vector(arena, tp_model_find(network->model, "output_norm.weight"), width, &importance, err));
    if (!importance)
        return 0;
    TP_TRY(last_hidden_state(arena, network, width, &state, err));
    for (uint64_t i = 0; i < width; i++) {
        double feature = state ? even_share + (1 - even_share) * state[i] : 1;
        importance[i] = (float)(feature * importance[i] * importance[i]);
    }
    double size = mean_square(importance, width);
    if (!(size > 0) || !isfinite(size))
        return 0;
    return tp_tensor_of_memory(arena, output->tensor->name, TP_TYPE_F32, &(tp_shape){1, {width}}, importance,
                               &output->importance, err);
}

int tp_estimate_output_importance(tp_arena *arena, tp_network *network, tp_error *err)
{
    for (size_t i = 0; i < network->count; i++) {
        tp_weight *weight = &network->weights[i];
        if (tp_weight_is_output(network, weight) && !weight->importance &&
            tp_tensor_row_length(weight->tensor) <= WIDEST_MODEL)
            TP_TRY(estimate_importance(arena, network, weight, err));
    }
    return 0;
}

static const char *name_in_layer(const tp_weight *weight)
{
    uint64_t layer;
    return weight->in_layer ? tp_layer_of_name(weight->tensor->name, &layer) : "";
}

/* The median energy of the same matrix in the layers around, or 0. */
static double usual_energy(const tp_network *network, const tp_trial *trials, size_t index)
{
    const tp_weight *own = &network->weights[index];
    double sorted[2 * NEIGHBOURS];
    size_t found = 0, end = tp_min(index + NEIGHBOUR_REACH, network->count);
    for (size_t i = index - tp_min(index, NEIGHBOUR_REACH); i < end && found < TP_COUNT_OF(sorted); i++) {
        const tp_weight *other = &network->weights[i];
        if (i == index || other->role != own->role || !other->importance || trials[i].count == 0 ||
            tp_max(other->layer, own->layer) - tp_min(other->layer, own->layer) > NEIGHBOURS ||
            strcmp(name_in_layer(other), name_in_layer(own)) != 0)
            continue;
        size_t at = found++;
        for (; at > 0 && sorted[at - 1] > trials[i].energy; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = trials[i].energy;
    }
    return found ? sorted[(found - 1) / 2] : 0;
}

/* A matrix that writes far more into the residual stream than its neighbours makes or removes the massive
 * activations that attention rests on. Its sensitivity grows as the 5/8 power of the excess. */
static double outlier_factor(const tp_network *network, const tp_trial *trials, size_t index)
{
    double usual = network->weights[index].importance ? usual_energy(network, trials, index) : 0;
    if (usual <= 0 || trials[index].energy <= usual)
        return 1;
    double root = sqrt(fmin(trials[index].energy / usual, 1e6));
    return root * sqrt(sqrt(root));
}

static bool has_gate(const tp_network *network, const tp_weight *up)
{
    char name[96];
    const char *kind = strstr(up->tensor->name, "ffn_up") + strlen("ffn_up");
    (void)snprintf(name, sizeof name, "blk.%" PRIu64 ".ffn_gate%.40s", up->layer, kind);
    return tp_model_find(network->model, name) != NULL;
}

static double layer_sensitivity(const tp_network *network, const tp_trial *trials, size_t index)
{
    const tp_weight *weight = &network->weights[index];
    tp_role role = weight->role;
    double layers = (double)tp_max(network->layer_count, weight->layer + 1);
    double sensitivity = role_sensitivity[role] * sqrt(REFERENCE_DEPTH / layers);
    if (role == TP_ROLE_UP && !has_gate(network, weight))
        sensitivity += role_sensitivity[TP_ROLE_GATE] * sqrt(REFERENCE_DEPTH / layers);
    if (role == TP_ROLE_GATE || role == TP_ROLE_UP || role == TP_ROLE_DOWN) {
        /* Late feed-forward blocks write the prediction itself, and nothing after them makes up for noise. */
        double depth = ((double)weight->layer + 1) / layers;
        sensitivity *= (0.85 + 1.3 * depth * depth * depth) * (depth == 1 ? 2.5 : 1);
    }
    if (role == TP_ROLE_DOWN || role == TP_ROLE_ATTENTION_OUTPUT)
        sensitivity *= outlier_factor(network, trials, index);
    return sensitivity;
}

/* Some architectures multiply their logits by this key and others divide; both shrink them. */
static double logit_scale(const tp_network *network)
{
    double scale;
    if (!tp_value_double(tp_gguf_setting(network->model, "logit_scale"), 0, &scale) || !(scale > 0))
        return 1;
    return fmin(scale, 1 / scale);
}

/* It was measured with the same noise in every row. A few large rows have much of a matrix's error, but what
 * they write is read less keenly, so in the layers the median row stands for all, down to a tenth of the
 * mean. */
static double measured_sensitivity(const tp_network *network, const tp_weight *weight, const tp_trial *trial)
{
    const tp_shape *shape = &weight->tensor->shape;
    double share = tp_weight_is_output(network, weight) ? 1 : fmin(fmax(trial->median_row, 0.1), 1);
    return weight->sensitivity * trial->energy * share * (double)shape->dims[shape->rank - 2];
}

/* Nats for each unit of weighted error in the matrix's products. */
static double product_sensitivity(const tp_network *network, const tp_trial *trials, size_t index)
{
    const tp_weight *weight = &network->weights[index];
    if (weight->sensitivity > 0)
        return measured_sensitivity(network, weight, &trials[index]);
    if (tp_weight_is_output(network, weight))
        return nats_per_logit_variance * logit_scale(network) * logit_scale(network) * trials[index].energy;
    return weight->role == TP_ROLE_EMBEDDING ? 0 : layer_sensitivity(network, trials, index);
}

double tp_predict_divergence(const tp_network *network, const tp_trial *trials, size_t index, unsigned option)
{
    const tp_trial *trial = &trials[index];
    bool is_looked_up = network->weights[index].role == TP_ROLE_EMBEDDING;
    double of_products = product_sensitivity(network, trials, index) * trial->weighted_error[option];
    return of_products +
           (is_looked_up ? role_sensitivity[TP_ROLE_EMBEDDING] * trial->plain_error[option] : 0);
}
