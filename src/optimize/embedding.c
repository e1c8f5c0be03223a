/* The six passes over lookups. Each only chooses: a rewrite for the lookup, or the condition that rules it
 * out. */
#include "optimize/lookup.h"

typedef struct verdict {
    const char *form;      /* if it was rewritten */
    const char *condition; /* if not; neither where the lookup is another pass's business */
} verdict;

typedef verdict (*choose_fn)(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *lookup);

static verdict made(const char *form)
{
    return (verdict){.form = form};
}

static verdict left(const char *condition)
{
    return (verdict){.condition = condition};
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static const char *odd_device(const tp_lookup *l)
{
    bool on_cpu =
        tp_pass_may_run_on_cpu(l->fill) &&
        (l->odd_back || (tp_pass_may_run_on_cpu(l->combine) && tp_pass_may_run_on_cpu(l->table.node)));
    return on_cpu ? NULL : "it is placed on another device than the CPU";
}

/* Why no fused operator can read the table. ANNC's kernels do not check that a bucket is inside it. */
static const char *odd_table(const tp_lookup *l)
{
    if (l->type != TF_FLOAT)
        return "its table is not float32";
    return l->table_rows >= 0 && l->table_rows < l->buckets
               ? "its table has fewer rows than there are buckets"
               : odd_device(l);
}

static const char *odd_hashed_lookup(const tp_pass_job *job, const tp_lookup *l)
{
    const char *odd = either(l->odd_back, either(l->odd_front, l->odd_hash));
    return odd || job->target == TP_TARGET_STOCK ? odd : odd_table(l);
}

static verdict choose_hash(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l, const char *op,
                           const char *suffix)
{
    if (odd_hashed_lookup(job, l))
        return left(odd_hashed_lookup(job, l));
    return made(job->target == TP_TARGET_STOCK ? tp_lookup_direct(b, l)
                                               : tp_lookup_fuse_hash(b, l, op, suffix));
}

static verdict embed_hash_bucket(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    return choose_hash(job, b, l, "KPFusedEmbeddingWithHashBucket", "/rec_embed_kp_bucket");
}

static verdict lookup_embedding_hash(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    return choose_hash(job, b, l, "KPLookupEmbeddingByHash", "/rec_embed_kp_hash");
}

static verdict dnn_hash_bucket(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    if (l->flat_shape.node)
        return left("it is a linear model's; use embed_hash_bucket");
    if (odd_hashed_lookup(job, l))
        return left(odd_hashed_lookup(job, l));
    return made(job->target == TP_TARGET_STOCK ? tp_lookup_direct(b, l) : tp_lookup_fuse_dnn(b, l));
}

/* Where ANNC has no operator, the stock rewrite helps a Kunpeng too. */
static verdict embed(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    if (l->odd_back)
        return left(l->odd_back);
    bool can_fuse = job->target == TP_TARGET_KUNPENG && !odd_table(l) && l->id_type == TF_INT64 &&
                    (!l->odd_front || !tp_node_is(l->combine, "SparseSegmentSqrtN"));
    if (can_fuse && (l->buckets > 0 || !l->rows_in_order))
        return made(tp_lookup_fuse_bag(b, l));
    if (!l->odd_front)
        return made(tp_lookup_direct(b, l));
    if (l->rows_in_order)
        return made(tp_lookup_bag(b, l));
    return left("the rows of its sparse input are not known to be in order; put tf.sparse.reorder before it");
}

static verdict choose_sparse(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    if (l->fill->forwards.count)
        return (verdict){0}; /* an earlier lookup shares this front */
    if (l->odd_front)
        return left(l->odd_front);
    if (job->target == TP_TARGET_KUNPENG && !l->odd_hash && !odd_device(l))
        return made(tp_lookup_fuse_front(b, l));
    return made(l->odd_back ? tp_lookup_front(b, l) : tp_lookup_direct(b, l));
}

static verdict dnn_sparse(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    return l->flat_shape.node ? left("it is a linear model's; use linear_sparse") : choose_sparse(job, b, l);
}

static verdict linear_sparse(tp_pass_job *job, tp_tf_builder *b, const tp_lookup *l)
{
    return l->flat_shape.node ? choose_sparse(job, b, l) : left("it is not a linear model's");
}

static int run(tp_pass_job *job, choose_fn choose, tp_error *err)
{
    tp_lookups lookups = {0};
    TP_TRY(tp_lookups_find(job, &lookups, err));
    for (size_t i = 0; i < lookups.count; i++) {
        const tp_lookup *l = &lookups.items[i];
        tp_tf_builder b = {.graph = l->graph, .scope = l->fill->name, .err = err};
        b.near = job->target == TP_TARGET_STOCK ? l->fill : NULL;
        verdict result = l->odd_middle ? left(l->odd_middle) : choose(job, &b, l);
        TP_TRY(b.status);
        if (result.form)
            TP_TRY(tp_pass_rewrote(job, l->graph, l->fill, result.form, err));
        else if (result.condition)
            TP_TRY(tp_pass_left(job, l->graph, l->fill, result.condition, err));
    }
    return 0;
}

#define DEFINE_PASS(name)                               \
    int tp_pass_##name(tp_pass_job *job, tp_error *err) \
    {                                                   \
        return run(job, name, err);                     \
    }

DEFINE_PASS(dnn_sparse)
DEFINE_PASS(linear_sparse)
DEFINE_PASS(dnn_hash_bucket)
DEFINE_PASS(embed)
DEFINE_PASS(embed_hash_bucket)
DEFINE_PASS(lookup_embedding_hash)
