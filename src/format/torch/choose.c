/* Where the weights are in a training checkpoint. docs/checkpoints.md states the rules. */
#include "format/torch/torch.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/words.h"

enum {
    CHOICES_LISTED = 24,
    NAMES_NOTED = 8,
};

static const char *const weight_keys[] = {
    "state_dict", "model",   "model_state_dict", "model_state", "module",
    "net",        "network", "params",           "weights",     "model_weights",
};

static const char *const training_words[] = {"optim",  "sched",     "scaler", "rng",
                                             "random", "callbacks", "loops"};

static bool has_weight_key(const tp_torch_branch *branch)
{
    return tp_fits_any(branch->key, tp_same_name, TP_WORDS(weight_keys));
}

static bool is_training_state(const tp_torch_branch *branch)
{
    for (size_t i = 0; i < TP_COUNT_OF(training_words); i++)
        if (strcasestr(branch->key, training_words[i]))
            return true;
    return branch->tree->is_optimizer;
}

static bool is_container(const tp_torch_branch *branch)
{
    return !branch->tree->is_tensor && !branch->loops;
}

static bool is_candidate(const tp_torch_branch *branch)
{
    return is_container(branch) && !is_training_state(branch);
}

/* What stands directly in one dict. */
typedef struct survey {
    /* Of the candidates: with a usual key if any has one, and then the largest. */
    const tp_torch_branch *best;
    bool has_tensors;
    bool has_dotted_tensors;
    bool has_training_state;
} survey;

static survey take_survey(const tp_torch_tree *tree)
{
    survey s = {0};
    for (size_t i = 0; i < tree->branches.count; i++) {
        const tp_torch_branch *branch = &tree->branches.items[i];
        s.has_tensors |= branch->tree->is_tensor;
        s.has_dotted_tensors |= branch->tree->is_tensor && strchr(branch->key, '.');
        s.has_training_state |= is_container(branch) && is_training_state(branch);
        if (!is_candidate(branch))
            continue;
        int lead = s.best ? has_weight_key(branch) - has_weight_key(s.best) : 1;
        if (lead > 0 || (lead == 0 && branch->tree->tensor_count > s.best->tree->tensor_count))
            s.best = branch;
    }
    return s;
}

/* A second set of weights, such as a moving average, is for the user to decide on. A few metrics are not. */
static bool has_rival(const tp_torch_tree *tree, const tp_torch_branch *best)
{
    for (size_t i = 0; i < tree->branches.count; i++) {
        const tp_torch_branch *other = &tree->branches.items[i];
        if (other != best && is_candidate(other) &&
            (!has_weight_key(best) || has_weight_key(other) || strcasestr(other->key, "ema") ||
             other->tree->tensor_count >= best->tree->tensor_count))
            return true;
    }
    return false;
}

static void list_choices(const tp_torch_tree *tree, const char *path, tp_error *err)
{
    size_t listed = 0;
    for (size_t i = 0; i < tree->branches.count && listed <= CHOICES_LISTED; i++) {
        const tp_torch_branch *branch = &tree->branches.items[i];
        uint64_t count = branch->tree->tensor_count;
        if (!is_container(branch))
            continue;
        if (listed++ == CHOICES_LISTED)
            tp_error_add_line(err, "and more");
        else
            tp_error_add_line(err, "--key %s%s%s  (%" PRIu64 " tensor%s%s)", path, *path ? "." : "",
                              branch->key, count, tp_plural(count),
                              is_training_state(branch) ? ", training state" : "");
    }
    tp_error_add_line(err, "--key %s  (all %" PRIu64 ", under their full names)", *path ? path : ".",
                      tree->tensor_count);
}

/* Keys may hold dots themselves, so the longest one that fits is taken. */
static int follow_key(tp_arena *arena, const char *key, tp_torch_branch *at, tp_error *err)
{
    for (const char *rest = strcmp(key, ".") == 0 ? "" : key; *rest; rest += *rest == '.') {
        const tp_torch_branch *next = NULL;
        tp_suggestion suggestion = {.word = rest};
        for (size_t i = 0; i < at->tree->branches.count; i++) {
            const tp_torch_branch *branch = &at->tree->branches.items[i];
            size_t length = strlen(branch->key);
            if (length && tp_starts_with(rest, branch->key) &&
                (rest[length] == '.' || rest[length] == '\0') && (!next || length > strlen(next->key)))
                next = branch;
            tp_suggest(&suggestion, branch->key);
        }
        if (!next) {
            const char *path = tp_arena_copy(arena, key, rest == key ? 0 : (size_t)(rest - key) - 1);
            tp_error_set(err, TP_ERR_INPUT, "there are no tensors under the key '%s'%s", key,
                         tp_suggestion_text(&suggestion).text);
            list_choices(at->tree, path ? path : "", err);
            return TP_ERR_INPUT;
        }
        *at = *next;
        rest += strlen(next->key);
    }
    return 0;
}

typedef struct search {
    const char *path;
    tp_buffer aside; /* the keys that were passed over */
    size_t aside_count;
} search;

static void note_aside(search *s, const tp_torch_tree *tree, const tp_torch_branch *taken)
{
    for (size_t i = 0; i < tree->branches.count; i++) {
        const tp_torch_branch *other = &tree->branches.items[i];
        uint64_t count = other->tree->tensor_count;
        if (other == taken || other->loops || s->aside_count++ > NAMES_NOTED)
            continue;
        tp_buffer_add_text(&s->aside, s->aside_count == 1 ? ", leaving aside " : ", ");
        if (s->aside_count > NAMES_NOTED)
            tp_buffer_add_text(&s->aside, "and more");
        else
            tp_buffer_printf(&s->aside, "'%s%s%s' (%" PRIu64 " tensor%s)", s->path, *s->path ? "." : "",
                             other->key, count, tp_plural(count));
    }
}

static int find_weights(tp_arena *arena, search *s, tp_torch_branch *at, tp_error *err)
{
    for (unsigned depth = 0; depth < TP_MAX_NESTING && !at->tree->is_module; depth++) {
        bool found = at->key && has_weight_key(at);
        survey here = take_survey(at->tree);
        if (!here.best || here.has_dotted_tensors)
            break;
        bool usual = has_weight_key(here.best);
        bool is_bare_wrapper = usual && at->tree->branches.count == 1;
        bool is_state_dict = !usual && here.has_tensors && !here.has_training_state;
        if (found ? !is_bare_wrapper : is_state_dict)
            break;
        if (has_rival(at->tree, here.best)) {
            tp_error_set(err, TP_ERR_INPUT, "it holds more than one set of tensors; choose with --key:");
            list_choices(at->tree, s->path, err);
            return TP_ERR_INPUT;
        }
        note_aside(s, at->tree, here.best);
        *at = *here.best;
        s->path = tp_arena_printf(arena, "%s%s%s", s->path, *s->path ? "." : "", at->key);
        if (!s->path)
            return tp_fail_memory(err);
    }
    return tp_buffer_check(&s->aside, err);
}

int tp_torch_choose(const tp_torch_file *file, const tp_torch_tree *root, tp_torch_branch *chosen,
                    tp_error *err)
{
    const tp_read_request *request = file->request;
    *chosen = (tp_torch_branch){.tree = root};
    if (request->options->key)
        return follow_key(file->scratch, request->options->key, chosen, err);
    search s = {.path = ""};
    int status = find_weights(file->scratch, &s, chosen, err);
    if (status == 0 && chosen->key)
        tp_info(request->context, "%s: using the weights under '%s'%s; --key chooses others",
                request->source->name, s.path, s.aside.data ? s.aside.data : "");
    tp_buffer_free(&s.aside);
    return status;
}
