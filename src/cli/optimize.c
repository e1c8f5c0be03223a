#include "api/optimize.h"

#include "cli/print.h"
#include "cli/terminal.h"

enum {
    FORMS_LISTED = 8
};

/* ", 38 direct, 2 bag" */
static void add_forms(tp_buffer *line, const tp_optimize_result *result, const char *pass)
{
    const char *forms[FORMS_LISTED];
    size_t counts[FORMS_LISTED] = {0}, known = 0;
    for (size_t i = 0; i < result->note_count; i++) {
        const tp_optimize_note *note = &result->notes[i];
        size_t form = 0;
        if (!note->rewritten || strcmp(note->pass, pass) != 0)
            continue;
        while (form < known && strcmp(forms[form], note->detail) != 0)
            form++;
        if (form == FORMS_LISTED)
            continue;
        known += form == known;
        forms[form] = note->detail;
        counts[form]++;
    }
    for (size_t form = 0; form < known; form++)
        tp_buffer_printf(line, "%s%zu %s", form ? ", " : " (", counts[form], forms[form]);
    tp_buffer_add_text(line, ")");
}

static bool any_pass_fired(const tp_optimize_result *result)
{
    for (size_t p = 0; p < result->pass_count; p++)
        if (result->passes[p].rewritten)
            return true;
    return false;
}

static void print_pass(const tp_optimize_result *result, size_t p)
{
    const tp_optimize_pass *pass = &result->passes[p];
    tp_buffer forms = {0};
    if (!pass->applies) {
        cli_print("%s: does nothing for the stock target; it is for --target kunpeng", pass->name);
    } else if (!any_pass_fired(result)) {
        cli_print("%s: nothing rewritten; it looks for %s", pass->name, result->looks_for[p]);
    } else if (pass->rewritten == 0) {
        cli_print("%s: nothing rewritten", pass->name);
    } else {
        add_forms(&forms, result, pass->name);
        cli_print("%s: rewrote %zu %s%s%s", pass->name, pass->rewritten, pass->subject,
                  tp_plural(pass->rewritten), forms.failed ? "" : forms.data);
    }
    tp_buffer_free(&forms);
}

static void print_note(const tp_optimize_note *note)
{
    cli_print("  %s '%s' (%s%s%s): %s", note->rewritten ? "rewrote" : "left alone", note->node, note->tags,
              note->function ? ", function " : "", note->function ? note->function : "", note->detail);
}

static void print_result(const cli_line *line, const char *destination, const tp_optimize_result *result)
{
    for (size_t p = 0; p < result->pass_count; p++) {
        print_pass(result, p);
        for (size_t i = 0; i < result->note_count; i++)
            if (strcmp(result->notes[i].pass, result->passes[p].name) == 0 &&
                (!result->notes[i].rewritten || line->call->context.dry_run))
                print_note(&result->notes[i]);
    }
    cli_print("%s %s: %s nodes, from %s; %s", line->call->context.dry_run ? "would write" : "wrote",
              destination, cli_count_text(result->nodes_after).text,
              cli_count_text(result->nodes_before).text, tp_size_text(result->bytes).text);
    if (!line->call->context.dry_run)
        cli_print("took %.2f s", cli_elapsed());
}

static int print(cli_line *line, tp_error *err)
{
    const tp_optimize_call *c = (tp_optimize_call *)line->call;
    (void)err;
    if (!line->quiet)
        print_result(line, c->output, c->result);
    return 0;
}

const cli_command cli_command_optimize = {
    .name = "optimize",
    .job = &tp_job_optimize,
    .summary = "fuse the embedding lookups of a TensorFlow SavedModel",
    .usage = "-I DIR -O DIR [PASS...] [--target stock|kunpeng]",
    .operands = "the names of passes",
    .description =
        "Passes run in the order given, layout_matmul last. With none, all that help the target run.\n"
        "Feature columns: embed_hash_bucket, lookup_embedding_hash, dnn_hash_bucket, embed, dnn_sparse,\n"
        "linear_sparse. Keras 3: keras_embedding. Both: stack_tables, which joins variables.\n"
        "For kunpeng only: softmax, and layout_matmul, which must be named.",
    .examples =
        "tensorpress optimize -I deepfm/1 -O deepfm-fast/1\n"
        "tensorpress optimize -I deepfm/1 -O deepfm-kp/1 --target kunpeng lookup_embedding_hash softmax",
    .print = print,
};
