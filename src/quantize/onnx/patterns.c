/* --include and --exclude. */
#include "quantize/onnx/job.h"

static int compile_list(tp_onnx_job *job, const char *const *texts, bool includes, tp_error *err)
{
    for (; texts && *texts; texts++) {
        tp_onnx_pattern pattern = {.text = *texts, .includes = includes};
        TP_TRY(tp_regex_compile(job->arena, pattern.text, TP_REGEX_CASED, &pattern.regex, err));
        TP_TRY(TP_PUSH(job->arena, &job->patterns, err, pattern));
    }
    return 0;
}

int tp_onnx_patterns_compile(tp_onnx_job *job, tp_error *err)
{
    TP_TRY(compile_list(job, job->options.include, true, err));
    return compile_list(job, job->options.exclude, false, err);
}

static bool matches(const tp_onnx_pattern *pattern, const tp_onnx_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (input && input->weight &&
            (tp_regex_search(pattern->regex, input->name) ||
             tp_regex_search(pattern->regex, input->weight->name)))
            return true;
    }
    return tp_regex_search(pattern->regex, tp_onnx_label(node));
}

int tp_onnx_patterns_check(tp_onnx_job *job, tp_error *err)
{
    for (size_t i = 0; i < job->patterns.count; i++) {
        const tp_onnx_pattern *pattern = &job->patterns.items[i];
        size_t at = 0;
        while (at < job->flow.nodes.count && !matches(pattern, job->flow.nodes.items[at]))
            at++;
        if (at == job->flow.nodes.count)
            return tp_fail_input(
                err, "--%s '%s' matches no node or weight; 'tensorpress inspect' lists the weights",
                pattern->includes ? "include" : "exclude", pattern->text);
    }
    return 0;
}

const char *tp_onnx_patterns_refuse(tp_onnx_job *job, const tp_onnx_node *node)
{
    if (job->is_sensitive && job->is_sensitive[node->index])
        return "stays float: the outputs lose too much otherwise";
    bool is_included = !job->options.include || !*job->options.include;
    for (size_t i = 0; i < job->patterns.count; i++) {
        const tp_onnx_pattern *pattern = &job->patterns.items[i];
        if (!matches(pattern, node))
            continue;
        if (!pattern->includes)
            return "stays float: excluded";
        is_included = true;
    }
    return is_included ? NULL : "stays float: not included";
}
