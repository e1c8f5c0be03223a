/* The model card. Names of files are safe as they are; any other text that is not ours goes through
 * add_escaped(). */
#include <inttypes.h>
#include <math.h>

#include "base/path.h"
#include "release/job.h"

/* As character references, which no dialect of Markdown reads as anything but text. */
static void add_escaped(tp_buffer *text, const char *words)
{
    char printable[1024];
    tp_escape_for_terminal(tp_string_of(words), printable, sizeof printable);
    for (const char *c = printable; *c; c++)
        if (strchr("\\`*_[]<>&|~$#!{}:@", *c))
            tp_buffer_printf(text, "&#%d;", *c);
        else
            tp_buffer_add(text, c, 1);
}

static void add_link(tp_buffer *text, const char *name)
{
    tp_buffer_printf(text, "[`%s`](%s)", name, name);
}

static size_t count_files(const tp_release_record *record, const char *part)
{
    size_t count = 0;
    for (size_t i = 0; i < record->files.count; i++)
        count += strcmp(record->files.items[i].part, part) == 0;
    return count;
}

static void add_opening(const tp_release_job *job, tp_buffer *text)
{
    tp_release_origin origin = tp_release_origin_of(job);
    int size = (int)origin.id.size;
    tp_buffer_add_text(text, "\n# ");
    add_escaped(text, job->name);
    tp_buffer_add_text(text, " in GGUF\n\nQuantized files of ");
    if (origin.id.size)
        tp_buffer_printf(text, "%s[`%.*s`](https://huggingface.co/%.*s)",
                         strcmp(origin.relation, "finetune") == 0 ? "a fine-tune of " : "", size,
                         origin.id.data, size, origin.id.data);
    else
        add_escaped(text, job->name);
    tp_buffer_add_text(text, ", for llama.cpp, Ollama and whatever else reads GGUF.\nIf in doubt, take ");
    add_link(text, tp_release_usual_model(&job->folder.record)->name);
    tp_buffer_add_text(text, ".\n");
}

static void add_table(const tp_release_record *record, tp_buffer *text)
{
    tp_buffer_add_text(text, "\n## Files\n\n"
                             "| File | Size | Bits per weight | KL divergence | Top-1 agreement |\n"
                             "|---|--:|--:|--:|--:|\n");
    for (const tp_released_model *model = record->models.items; model < TP_END(&record->models); model++) {
        tp_buffer_add_text(text, "| ");
        add_link(text, model->name);
        if (count_files(record, model->type) > 1)
            tp_buffer_printf(text, ", the first of %zu", count_files(record, model->type));
        tp_buffer_printf(text, " | %s | %.2f | %.5f ± %.5f | %.1f%% |\n", tp_size_text(model->bytes).text,
                         model->bits_per_weight, fabs(model->kl), model->kl_error, 100 * model->top1);
    }
    tp_buffer_add_text(text,
                       "\nKL divergence tells how far a file's predictions lie from the original's; 0 is no "
                       "change. Top-1 agreement is the\nshare of tokens at which both find the same next one "
                       "likeliest.\n\n![KL divergence against size](" TP_RELEASE_PLOT ")\n");
}

static double gigabytes_to_run(const tp_release_job *job, const tp_released_model *model, uint64_t *tokens)
{
    return ceil((double)tp_release_running_bytes(job, model, tokens) / 1e7) / 100;
}

static void add_memory_table(const tp_release_job *job, tp_buffer *text)
{
    const tp_release_record *record = &job->folder.record;
    uint64_t tokens = 0;
    tp_buffer_add_text(
        text, "\n## Which file for how much memory\n\n| Free memory, at least | Take |\n|--:|---|\n");
    for (const tp_released_model *model = record->models.items; model < TP_END(&record->models); model++)
        if (tp_release_is_worth_its_size(record, model))
            tp_buffer_printf(text, "| %.2f GB | `%s` |\n", gigabytes_to_run(job, model, &tokens),
                             model->type);
    tp_buffer_printf(
        text,
        "\nTake the last row that fits in your GPU's memory, or else in the machine's. The figures "
        "are estimates: the files,\nthe cache for a context of %" PRIu64
        " tokens, and 0.5 GB for the program. A file that a smaller one beats is left out.\n",
        tokens);
}

static void add_commands(const tp_release_job *job, tp_buffer *text)
{
    tp_buffer_printf(text, "\n## Running\n\n```sh\nllama-server -m %s",
                     tp_release_usual_model(&job->folder.record)->name);
    if (job->projector_name)
        tp_buffer_printf(text, " --mmproj %s", job->projector_name);
    tp_buffer_printf(text,
                     "\nollama create %s -f " TP_RELEASE_MODELFILE "\n"
                     "sha256sum --check --ignore-missing " TP_RELEASE_CHECKSUMS "\n```\n",
                     job->name);
    if (!job->projector_name)
        return;
    tp_buffer_add_text(text, "\nTo see images, any of the files needs ");
    add_link(text, job->projector_name);
    tp_buffer_add_text(text, " beside it.\n");
}

/* By their names alone: a folder above them is the publisher's own business. */
static void add_text_names(const tp_release_job *job, const tp_corpus *texts, tp_buffer *text)
{
    for (const char *const *path = texts->paths; *path; path++) {
        const char *trimmed = tp_path_trim(job->arena, *path);
        text->failed |= !trimmed;
        tp_buffer_add_text(text, path == texts->paths ? "" : ", ");
        add_escaped(text, trimmed ? tp_path_name(trimmed) : "");
    }
}

static void add_calibration(const tp_release_job *job, tp_buffer *text)
{
    const tp_release_record *record = &job->folder.record;
    tp_buffer_add_text(text, "- **Calibration.** The original read ");
    if (job->texts.files.count) {
        tp_buffer_printf(text, "%" PRIu64 " tokens of ", record->text_tokens);
        add_text_names(job, &job->texts, text);
        tp_buffer_add_text(text, record->own_tokens ? ", and " : "");
    }
    if (record->own_tokens)
        tp_buffer_printf(text, "%" PRIu64 " tokens of its own writing", record->own_tokens);
    tp_buffer_add_text(text,
                       ".\n- **Rounding.** With the covariance of each matrix's inputs, the weights that are "
                       "not rounded yet make up for the\n  errors of those that are. The files are "
                       "ordinary GGUFs, with llama-quantize's types.\n  ");
    add_link(text, job->imatrix_name);
    tp_buffer_add_text(text, " is the importance matrix of that calibration, for llama-quantize.\n");
}

static void add_method(const tp_release_job *job, tp_buffer *text)
{
    const tp_release_record *record = &job->folder.record;
    tp_buffer_printf(text, "\n## Method\n\nMade by `tensorpress release`, version %s.\n\n", tp_version());
    add_calibration(job, text);
    tp_buffer_printf(text,
                     "- **Evaluation.** Each file's predictions were held against the original's at %" PRIu64
                     " tokens of\n  the text ",
                     record->scored_tokens);
    if (job->evaluation_texts.files.count)
        add_text_names(job, &job->evaluation_texts, text);
    else
        tp_buffer_add_text(text, "that the original wrote for this");
    tp_buffer_add_text(
        text, ", which the calibration did not have. ± is one standard error.\n- **Engine.** llama.cpp (");
    add_escaped(text, record->engine);
    tp_buffer_add_text(text, "). Another build or backend gives somewhat other figures; ");
    add_link(text, TP_RELEASE_RECORD);
    tp_buffer_add_text(text, " names this one.\n");
}

void tp_release_write_card(const tp_release_job *job, tp_buffer *text)
{
    tp_release_write_card_header(job, text);
    add_opening(job, text);
    add_table(&job->folder.record, text);
    add_memory_table(job, text);
    add_commands(job, text);
    add_method(job, text);
}
