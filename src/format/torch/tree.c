/* Each pickled node is visited once and keeps its tree as a note, so shared nodes and cycles cost nothing. A
 * small file can still reuse one long dict in many roles, so the steps are counted too. */
#include "format/torch/torch.h"

#include <inttypes.h>

#include "base/checked.h"

enum {
    MAX_STEPS = 20000000,
    MAX_BRANCHES = 2 * TP_MAX_TENSORS,
};

typedef struct builder {
    tp_arena *arena;
    unsigned depth;
    uint64_t steps;
    uint64_t branches;
    tp_error *err;
} builder;

static int visit(builder *b, tp_pickle *node, const tp_torch_tree **tree);

static int spend(builder *b, uint64_t steps)
{
    b->steps += steps;
    if (b->steps <= MAX_STEPS && b->branches <= MAX_BRANCHES)
        return 0;
    return tp_fail(b->err, TP_ERR_UNSUPPORTED,
                   "the pickle's references are over the limit; save the weights alone");
}

/* A key that is not text is named by its value if it is a number, and else by its position. */
static const char *name_key(builder *b, const tp_pickle *key, size_t position)
{
    if (tp_pickle_text(key))
        return tp_pickle_text(key);
    return tp_arena_printf(b->arena, "%" PRId64,
                           tp_pickle_is(key, TP_PICKLE_INTEGER) ? key->integer : (int64_t)position);
}

static int add_branch(builder *b, tp_torch_tree *tree, const tp_pickle *key, size_t position,
                      tp_pickle *value)
{
    const tp_torch_tree *child;
    TP_TRY(spend(b, 1));
    TP_TRY(visit(b, value, &child));
    if (!child || (child->finished && child->tensor_count == 0))
        return 0;
    bool is_text = tp_pickle_is(key, TP_PICKLE_TEXT) || tp_pickle_is(key, TP_PICKLE_BYTES);
    if (is_text && !tp_pickle_text(key))
        return tp_fail(b->err, TP_ERR_UNSUPPORTED,
                       "a key holds a NUL character, or is over the limit of %d bytes", TP_PICKLE_MAX_LOADED);
    tp_torch_branch branch = {name_key(b, key, position), child, !child->finished};
    if (!branch.key)
        return tp_fail_memory(b->err);
    if (!branch.loops)
        tree->tensor_count = tp_min(tree->tensor_count + child->tensor_count, TP_MAX_TENSORS + 1);
    b->branches++;
    return TP_PUSH(b->arena, &tree->branches, b->err, branch);
}

/* Python 2 passes an OrderedDict its items as a list of pairs. */
static const tp_pickle *pairs_of(const tp_pickle *node)
{
    return strcmp(tp_pickle_callee(node), "collections.OrderedDict") == 0 ? tp_pickle_argument(node, 0)
                                                                          : NULL;
}

/* `left_out` may be NULL. */
static int add_items(builder *b, tp_torch_tree *tree, const tp_pickle *node, const tp_map *left_out)
{
    const tp_pickle *pairs = pairs_of(node);
    for (size_t i = 0; i < tp_pickle_count(pairs); i++) {
        const tp_pickle *pair = tp_pickle_at(pairs, i);
        TP_TRY(add_branch(b, tree, tp_pickle_at(pair, 0), i, tp_pickle_at(pair, 1)));
    }
    size_t count = tp_pickle_count(node), width = count && node->keyed ? 2 : 1;
    for (size_t i = 0; i < count / width; i++) {
        const tp_pickle *key = width == 2 ? tp_pickle_at(node, 2 * i) : NULL;
        const char *text = tp_pickle_text(key);
        tree->is_optimizer |= text && strcmp(text, "param_groups") == 0;
        bool skipped = text && left_out && tp_map_find(left_out, tp_string_of(text), NULL);
        TP_TRY(skipped ? spend(b, 1)
                       : add_branch(b, tree, key, i, tp_pickle_at(node, width * i + width - 1)));
    }
    return 0;
}

/* What state_dict() would give. Before protocol 4 a set is a call on a list. */
static int add_module(builder *b, tp_torch_tree *tree, const tp_pickle *attributes)
{
    const tp_pickle *set = tp_pickle_get(attributes, "_non_persistent_buffers_set");
    const tp_pickle *names = tp_pickle_is(set, TP_PICKLE_OBJECT) ? tp_pickle_argument(set, 0) : set;
    tp_map transient = {0};
    TP_TRY(spend(b, 8 * tp_pickle_count(names)));
    for (size_t i = 0; i < tp_pickle_count(names); i++) {
        const char *name = tp_pickle_text(tp_pickle_at(names, i));
        if (name)
            TP_TRY(tp_map_put(b->arena, &transient, tp_string_of(name), 0, b->err));
    }
    TP_TRY(add_items(b, tree, tp_pickle_get(attributes, "_parameters"), NULL));
    TP_TRY(add_items(b, tree, tp_pickle_get(attributes, "_buffers"), &transient));
    TP_TRY(add_items(b, tree, tp_pickle_get(attributes, "_modules"), NULL));

    /* A quantized layer keeps its weights here. They must be refused, not overlooked. */
    static const tp_pickle packed = {.kind = TP_PICKLE_TEXT,
                                     .text = {"_packed_params", sizeof "_packed_params" - 1}};
    return add_branch(b, tree, &packed, 0, tp_pickle_get(attributes, packed.text.data));
}

/* TorchScript has parameters, buffers and submodules as plain attributes. A recurrent layer's lists repeat
 * them. */
static int add_script_module(builder *b, tp_torch_tree *tree, const tp_pickle *attributes)
{
    tp_map repeats = {0};
    if (tp_pickle_get(attributes, "_flat_weights"))
        TP_TRY(tp_map_put(b->arena, &repeats, tp_string_of("_flat_weights"), 0, b->err));
    return add_items(b, tree, attributes, &repeats);
}

static int add_contents(builder *b, tp_torch_tree *tree, const tp_pickle *node)
{
    const tp_pickle *state = tp_pickle_state(node);
    const char *callee = tp_pickle_callee(node);
    TP_TRY(spend(b, tp_pickle_count(state)));
    if (tp_starts_with(callee, "torch.jit._pickle."))
        return add_items(b, tree, tp_pickle_argument(node, 0), NULL);
    tree->is_module = true;
    if (tp_starts_with(callee, "__torch__."))
        return add_script_module(b, tree, state);
    if (tp_pickle_get(state, "_parameters") && tp_pickle_get(state, "_modules"))
        return add_module(b, tree, state);

    /* A subclass of dict often has its items as attributes too. A named tuple has them as arguments. */
    tree->is_module = false;
    TP_TRY(add_items(b, tree, node, NULL));
    if (tree->tensor_count == 0)
        TP_TRY(add_items(b, tree, state, NULL));
    if (tree->tensor_count == 0 && !pairs_of(node))
        TP_TRY(add_items(b, tree, tp_pickle_arguments(node), NULL));
    return 0;
}

/* `*tree` is NULL for what can hold nothing. */
static int visit(builder *b, tp_pickle *node, const tp_torch_tree **tree)
{
    *tree = NULL;
    if (tp_pickle_count(node) == 0 && !tp_pickle_is(node, TP_PICKLE_OBJECT))
        return 0;
    if ((*tree = node->note))
        return 0;
    if (b->depth == TP_MAX_NESTING)
        return tp_fail(b->err, TP_ERR_UNSUPPORTED, "the pickle's nesting is over the limit of %d levels",
                       TP_MAX_NESTING);
    tp_torch_tree *made = TP_NEW(b->arena, tp_torch_tree);
    if (!made)
        return tp_fail_memory(b->err);
    *tree = node->note = made;
    made->node = node;
    made->tensor_count = made->is_tensor = tp_torch_is_tensor(node);
    b->depth++;
    if (!made->is_tensor)
        TP_TRY(add_contents(b, made, node));
    b->depth--;
    made->finished = true;
    return 0;
}

int tp_torch_build_tree(tp_arena *arena, tp_pickle *root, const tp_torch_tree **tree, tp_error *err)
{
    static const tp_torch_tree empty = {.finished = true};
    builder b = {.arena = arena, .err = err};
    TP_TRY(visit(&b, root, tree));
    *tree = *tree ? *tree : &empty;
    return 0;
}
