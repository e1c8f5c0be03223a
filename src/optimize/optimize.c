/* Load, run the passes, store, write. */
#include "optimize/pass.h"

#include "base/checked.h"

typedef struct named_pass {
    const char *name;
    const char *subject;
    const char *looks_for;
    tp_pass_fn run;
    bool by_default; /* those run in this table's order: the most thorough first */
    bool kunpeng_only;
    bool runs_last;
} named_pass;

#define HASHED_COLUMN "a feature column's lookup (SparseFillEmptyRows) of one hashed string a row"

static const named_pass passes[] = {
    {"embed_hash_bucket", "lookup", HASHED_COLUMN, tp_pass_embed_hash_bucket, .by_default = true},
    {"lookup_embedding_hash", "lookup", HASHED_COLUMN, tp_pass_lookup_embedding_hash, .by_default = false},
    {"dnn_hash_bucket", "lookup", HASHED_COLUMN, tp_pass_dnn_hash_bucket, .by_default = false},
    {"embed", "lookup", "tf.nn.safe_embedding_lookup_sparse, of any ids", tp_pass_embed, .by_default = true},
    {"dnn_sparse", "lookup", "an embedding column of one value a row", tp_pass_dnn_sparse,
     .by_default = true},
    {"linear_sparse", "lookup", "a linear model's column of one value a row", tp_pass_linear_sparse,
     .by_default = true},
    {"keras_embedding", "embedding", "a Keras 3 Embedding of the ids that Hashing makes",
     tp_pass_keras_embedding, .by_default = true},
    {"stack_tables", "table",
     "four or more gathers from variables, which are concatenated, stacked or summed with others of their "
     "width, or are masked bags",
     tp_pass_stack_tables, .by_default = true},
    {"softmax", "node", "a Softmax of float32", tp_pass_softmax, .by_default = true, .kunpeng_only = true},
    {"layout_matmul", "operand", "a MatMul or BatchMatMul of a variable", tp_pass_layout_matmul,
     .kunpeng_only = true, .runs_last = true},
};

/* The result and the arena that holds it. */
typedef struct owned_result {
    tp_optimize_result result;
    tp_arena arena;
} owned_result;

typedef struct optimization {
    tp_arena arena;
    tp_pass_job job;
    const named_pass *plan[TP_COUNT_OF(passes)];
    size_t plan_count;
    owned_result *made;
} optimization;

static bool applies(const optimization *o, const named_pass *p)
{
    return !p->kunpeng_only || o->job.target == TP_TARGET_KUNPENG;
}

static int find_pass(const char *name, const named_pass **found, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    for (*found = passes; *found < passes + TP_COUNT_OF(passes); ++*found) {
        if (tp_same_name(name, (*found)->name))
            return 0;
        tp_suggest(&suggestion, (*found)->name);
    }
    tp_error_set(err, TP_ERR_ARGUMENT, "unknown pass '%s'", name);
    for (size_t i = 0; i < TP_COUNT_OF(passes); i++)
        tp_error_append(err, "%s%s", i ? ", " : " (known: ", passes[i].name);
    tp_error_append(err, ")%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_ARGUMENT;
}

/* A second run of a pass would find nothing. */
static void plan_once(optimization *o, const named_pass *p)
{
    for (size_t i = 0; i < o->plan_count; i++)
        if (o->plan[i] == p)
            return;
    o->plan[o->plan_count++] = p;
}

static int make_plan(optimization *o, const tp_optimize_options *options, tp_error *err)
{
    for (size_t i = 0; options->pass_count == 0 && i < TP_COUNT_OF(passes); i++)
        if (passes[i].by_default && applies(o, &passes[i]))
            plan_once(o, &passes[i]);
    for (int last = 0; last < 2; last++)
        for (size_t i = 0; i < options->pass_count; i++) {
            const named_pass *p;
            TP_TRY(find_pass(options->passes[i], &p, err));
            if (p->runs_last == last)
                plan_once(o, p);
        }
    return 0;
}

static size_t count_nodes(const tp_tf_graphs *graphs)
{
    size_t count = 0;
    for (size_t i = 0; i < graphs->count; i++)
        count += tp_graph_live_count(&graphs->items[i]->graph) - graphs->items[i]->argument_count;
    return count;
}

static int run_pass(optimization *o, const named_pass *p, tp_optimize_pass *report, tp_error *err)
{
    tp_pass_job *job = &o->job;
    size_t first_note = job->notes.count;
    *report = (tp_optimize_pass){p->name, p->subject, applies(o, p), 0};
    job->pass = p->name;
    TP_TRY(tp_check_cancelled(job->context, err));
    TP_TRY(report->applies ? p->run(job, err) : 0);
    for (size_t i = first_note; i < job->notes.count; i++)
        report->rewritten += job->notes.items[i].rewritten;
    for (size_t i = 0; report->rewritten && i < job->graphs.count; i++)
        TP_TRY(job->graphs.items[i]->edited ? tp_graph_sweep(&job->graphs.items[i]->graph, err) : 0);
    return 0;
}

/* Several passes often fail on one condition, and the first of them says it. */
static int is_worth_telling(optimization *o, const tp_pass_note *note, tp_map *told, bool *worth,
                            tp_error *err)
{
    *worth = note->rewritten || (!note->node->removed && !tp_pass_has_rewritten(&o->job, note->node));
    if (!*worth || note->rewritten)
        return 0;
    const char *key = tp_arena_printf(&o->arena, "%p %s", (const void *)note->node, note->detail);
    *worth = key && !tp_map_find(told, tp_string_of(key), NULL);
    return key ? tp_map_put(&o->arena, told, tp_string_of(key), 0, err) : tp_fail_memory(err);
}

static int copy_notes(optimization *o, tp_error *err)
{
    tp_arena *arena = &o->made->arena;
    tp_optimize_note *copies = TP_NEW_ARRAY(arena, tp_optimize_note, o->job.notes.count);
    tp_map told = {0};
    if (!(o->made->result.notes = copies))
        return tp_fail_memory(err);
    for (size_t i = 0; i < o->job.notes.count; i++) {
        const tp_pass_note *note = &o->job.notes.items[i];
        const char *function = note->graph->function;
        bool worth;
        TP_TRY(is_worth_telling(o, note, &told, &worth, err));
        if (!worth)
            continue;
        tp_optimize_note copy = {.pass = note->pass,
                                 .tags = tp_arena_strdup(arena, note->graph->tags),
                                 .function = function ? tp_arena_strdup(arena, function) : NULL,
                                 .node = tp_arena_strdup(arena, note->node->name),
                                 .rewritten = note->rewritten,
                                 .detail = tp_arena_strdup(arena, note->detail)};
        if (!copy.tags || !copy.node || !copy.detail || (function && !copy.function))
            return tp_fail_memory(err);
        copies[o->made->result.note_count++] = copy;
    }
    return 0;
}

static int rewrite(optimization *o, tp_error *err)
{
    tp_pass_job *job = &o->job;
    tp_optimize_result *result = &o->made->result;
    tp_optimize_pass *reports = TP_NEW_ARRAY(&o->made->arena, tp_optimize_pass, o->plan_count);
    const char **looks_for = TP_NEW_ARRAY(&o->made->arena, const char *, o->plan_count);
    TP_TRY(reports && looks_for ? tp_tf_load(&o->arena, job->saved, &job->graphs, err) : tp_fail_memory(err));
    *result = (tp_optimize_result){.passes = reports,
                                   .pass_count = o->plan_count,
                                   .nodes_before = count_nodes(&job->graphs),
                                   .looks_for = looks_for};
    for (size_t i = 0; i < o->plan_count; i++) {
        looks_for[i] = o->plan[i]->looks_for;
        TP_TRY(run_pass(o, o->plan[i], &reports[i], err));
    }
    for (size_t i = 0; i < job->graphs.count; i++) {
        job->saved->edited |= job->graphs.items[i]->edited;
        TP_TRY(tp_tf_store(job->graphs.items[i], err));
    }
    result->nodes_after = count_nodes(&job->graphs);
    return copy_notes(o, err);
}

static int optimize(optimization *o, const char *source, const char *destination,
                    const tp_optimize_options *options, tp_error *err)
{
    tp_writer writer;
    TP_TRY(make_plan(o, options, err));
    TP_TRY(tp_savedmodel_load(&o->arena, source, o->job.context, &o->job.saved, err));
    TP_TRY(tp_writer_init(&writer, &o->arena, o->job.context, err));
    TP_TRY(tp_savedmodel_claim(&writer, o->job.saved, destination, err));
    TP_TRY(rewrite(o, err));
    TP_TRY(tp_savedmodel_write(&writer, o->job.saved, destination, err));
    o->made->result.bytes = tp_outputs_bytes(writer.outputs);
    return tp_writer_commit(&writer, err);
}

int tp_optimize(const char *source, const char *destination, const tp_optimize_options *options,
                const tp_context *context, tp_optimize_result **result, tp_error *err)
{
    static const tp_optimize_options defaults = {0};
    options = options ? options : &defaults;
    optimization o = {.job = {.context = context, .target = options->target},
                      .made = tp_calloc(1, sizeof *o.made)};
    o.job.arena = &o.arena;
    if (!o.made)
        return tp_fail_memory(err);
    int status = optimize(&o, source, destination, options, err);
    tp_arena_free(&o.arena);
    if (status == 0 && result)
        *result = &o.made->result;
    else
        tp_optimize_result_free(&o.made->result);
    return status;
}

void tp_optimize_result_free(tp_optimize_result *result)
{
    if (result)
        tp_arena_free(&((owned_result *)result)->arena);
    tp_free(result);
}
