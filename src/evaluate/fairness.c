#include "evaluate/fairness.h"

#include "base/path.h"

enum {
    NORMAL_TOKEN = 1
};

static const tp_value *find_tokens(const tp_model *model)
{
    static const tp_value none = {TP_VALUE_STRING, true, 0, NULL};
    const tp_value *tokens = tp_metadata_find(&model->metadata, "tokenizer.ggml.tokens");
    return tokens && tokens->type == TP_VALUE_STRING ? tokens : &none;
}

static bool is_normal(const tp_model *model, size_t token)
{
    uint64_t type = NORMAL_TOKEN;
    (void)tp_value_u64(tp_metadata_find(&model->metadata, "tokenizer.ggml.token_type"), token, &type);
    return type == NORMAL_TOKEN;
}

int tp_check_same_vocabulary(const tp_model *original, const tp_model *candidate, tp_error *err)
{
    const tp_value *expected = find_tokens(original), *found = find_tokens(candidate);
    if (found->count != expected->count)
        return tp_fail_input(err, "%s: a different vocabulary: %zu tokens, where %s has %zu",
                             candidate->location, found->count, original->location, expected->count);
    const tp_string *ours = expected->data, *theirs = found->data;
    for (size_t i = 0; i < found->count; i++)
        if (!tp_string_equal(ours[i], theirs[i]) && is_normal(original, i) && is_normal(candidate, i))
            return tp_fail_input(err,
                                 "%s: a different vocabulary: token %zu is '%.40s', where %s has '%.40s'",
                                 candidate->location, i, theirs[i].data, original->location, ours[i].data);
    return 0;
}

int tp_check_unseen_text(const tp_corpus *corpus, const tp_model *candidate, const tp_context *context,
                         tp_error *err)
{
    tp_string dataset = tp_value_string(tp_metadata_find(&candidate->metadata, "quantize.imatrix.dataset"));
    for (const tp_corpus_file *file = corpus->files.items; dataset.size && file < TP_END(&corpus->files);
         file++) {
        if (file->mark && strstr(dataset.data, file->mark))
            return tp_mismatch(context, err,
                               "%s: %s was calibrated on this text, so its figures would be too good; give "
                               "another --text, or none",
                               file->path, candidate->location);
        /* llama-imatrix records only a path. */
        if (strcmp(tp_path_name(dataset.data), tp_path_name(file->path)) == 0)
            tp_warn(
                context,
                "%s: %s was calibrated on a text of this name; if it is the same, its figures are too good",
                file->path, candidate->location);
    }
    return 0;
}
