/* tokenizer.ggml.pre names one of llama.cpp's built-in ways to split text before merging. We choose it by
 * the patterns in tokenizer.json, so a fine-tune with a changed vocabulary needs no entry of its own. */
#include "model/tokenizer/vocabulary.h"

#include "base/checked.h"

/* The parts that the known patterns are made of. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define DIGIT "\\p{N}"
#define THREE_DIGITS "\\p{N}{1,3}"

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define GPT4(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" BLANKS
#define GPT4_POSSESSIVE(digits)                      \
    "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]++[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"
#define BY_CASE(ending, digits)                                                    \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" BLANKS
#define WITH_MARKS CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS
#define SEED_CODER CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" BLANKS
#define DEEPSEEK_V3                                                                                     \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+" \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS
#define BLOOM " ?[^(\\s|[.,!?…。，、।۔،])]+"
#define ANY_STEP ""

enum {
    MAX_STEPS = 5
};

typedef struct splitter {
    const char *name;
    const char *name_ignoring_merges; /* where a word that is a token stays whole; NULL if the same */
    const char *steps[MAX_STEPS + 1];
} splitter;

static const splitter splitters[] = {
    {"gpt-2", NULL, {GPT2}},
    {"smollm", NULL, {DIGIT, GPT2}},
    {"dbrx", "llama-bpe", {GPT4(THREE_DIGITS)}},
    {"dbrx", "llama-bpe", {GPT4_POSSESSIVE(THREE_DIGITS)}},
    {"qwen2", NULL, {GPT4(DIGIT)}},
    {"qwen2", NULL, {GPT4_POSSESSIVE(DIGIT)}},
    {"qwen35", NULL, {WITH_MARKS}},
    {"seed-coder", NULL, {SEED_CODER}},
    {"tekken", NULL, {BY_CASE("", DIGIT)}},
    {"gpt-4o", NULL, {BY_CASE(CONTRACTION "?", THREE_DIGITS)}},
    {"deepseek-v3", NULL, {THREE_DIGITS, "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK_V3}},
    {"deepseek-coder", NULL, {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", ANY_STEP, DIGIT}},
    {"bloom", NULL, {BLOOM}},
    {"viking", NULL, {BLOOM, DIGIT}},
    {"falcon", NULL, {"Punctuation", GPT2, "Digits", "[0-9][0-9][0-9]"}},
};

/* Every name that llama.cpp b9222 loads. */
/* clang-format off */
static const char *const known_names[] = {
    "a.x-4.0", "afmoe", "bailingmoe", "bailingmoe2", "bloom", "chameleon", "chatglm-bpe", "codeshell",
    "command-r", "dbrx", "deepseek-coder", "deepseek-llm", "deepseek-r1-qwen", "deepseek-v3", "default",
    "exaone", "exaone-moe", "exaone4", "f2llmv2", "falcon", "falcon-h1", "falcon3", "gemma4", "gigachat",
    "glm4", "gpt-2", "gpt-4o", "gpt3-finnish", "granite-docling", "grok-2", "hunyuan", "hunyuan-dense",
    "jais", "jais-2", "jina-de", "jina-es", "jina-v1-en", "jina-v2-code", "jina-v2-de", "jina-v2-es",
    "jina-v5-nano", "joyai-llm", "kanana2", "kimi-k2", "kormo", "lfm2", "llada-moe", "llama-bpe", "llama-v3",
    "llama3", "llama4", "megrez", "mellum", "midm-2.0", "minerva-7b", "minimax-m2", "modern-bert", "mpt",
    "olmo", "phi-2", "pixtral", "poro-chat", "qwen2", "qwen35", "refact", "roberta-bpe", "sarvam-moe",
    "seed-coder", "smaug-bpe", "smollm", "solar-open", "stablelm2", "starcoder", "superbpe", "tekken",
    "tiny_aya", "trillion", "viking", "youtu",
};
/* clang-format on */

int tp_tokenizer_check_pre(const char *name, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    for (size_t i = 0; i < TP_COUNT_OF(known_names); i++) {
        if (strcmp(name, known_names[i]) == 0)
            return 0;
        tp_suggest(&suggestion, known_names[i]);
    }
    tp_error_set(err, TP_ERR_ARGUMENT, "llama.cpp has no pre-tokenizer '%s'%s", name,
                 tp_suggestion_text(&suggestion).text);
    for (size_t i = 0; i < TP_COUNT_OF(known_names) && !suggestion.best; i++)
        tp_error_append(err, "%s%s", i ? ", " : "; it knows ", known_names[i]);
    return TP_ERR_ARGUMENT;
}

/* Some files hold a real CR or LF where others hold its escape. NULL when memory runs out. */
static const char *escape_line_ends(tp_arena *arena, const char *pattern)
{
    char *escaped = tp_arena_alloc(arena, strlen(pattern) + 1, 2), *out = escaped;
    for (; out && *pattern; pattern++)
        if (*pattern == '\r' || *pattern == '\n')
            out = stpcpy(out, *pattern == '\r' ? "\\r" : "\\n");
        else
            *out++ = *pattern;
    return escaped;
}

/* The pattern that a step splits by, or else its type. NULL if it does not split. */
static const char *pattern_of(const tp_json *step)
{
    const char *regex = tp_json_text(tp_json_get(tp_json_get(step, "pattern"), "Regex"));
    if (tp_step_is(step, "ByteLevel"))
        return tp_json_bool(tp_json_get(step, "use_regex"), true) ? GPT2 : NULL;
    if (tp_step_is(step, "Digits") && tp_json_bool(tp_json_get(step, "individual_digits"), false))
        return DIGIT;
    bool keeps_matches = tp_string_is(tp_json_string(tp_json_get(step, "behavior")), "Isolated") ||
                         tp_json_bool(tp_json_get(step, "invert"), false);
    return regex && keeps_matches ? regex : tp_json_string(tp_json_get(step, "type")).data;
}

static int list_patterns(tp_vocabulary *vocabulary, tp_names *patterns, tp_error *err)
{
    tp_steps steps;
    TP_TRY(tp_vocabulary_steps(vocabulary, "pre_tokenizer", &steps, err));
    for (size_t i = 0; i < steps.count; i++) {
        const char *pattern = pattern_of(steps.items[i]);
        if (tp_json_bool(tp_json_get(steps.items[i], "add_prefix_space"), false))
            tp_warn(vocabulary->run->context,
                    "%s: the tokenizer puts a space before the text, which llama.cpp will not do",
                    vocabulary->path);
        if (!pattern)
            continue;
        pattern = escape_line_ends(vocabulary->scratch, pattern);
        TP_TRY(pattern ? TP_PUSH(vocabulary->scratch, patterns, err, pattern) : tp_fail_memory(err));
    }
    return 0;
}

static bool matches(const splitter *known, const tp_names *patterns)
{
    size_t i = 0;
    while (i < patterns->count && known->steps[i] &&
           (!*known->steps[i] || strcmp(known->steps[i], patterns->items[i]) == 0))
        i++;
    return i == patterns->count && !known->steps[i];
}

static bool any_holds(const tp_names *patterns, const char *part)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (strstr(patterns->items[i], part))
            return true;
    return false;
}

/* By how words and digits are split. */
static const char *nearest(const tp_names *patterns, bool ignores_merges)
{
    bool single_digits = any_holds(patterns, "|" DIGIT "|") || any_holds(patterns, "|" DIGIT "{1}|");
    for (size_t i = 0; i < patterns->count; i++)
        single_digits |= strcmp(patterns->items[i], DIGIT) == 0;
    if (any_holds(patterns, "\\p{Lu}"))
        return single_digits ? "tekken" : "gpt-4o";
    if (!any_holds(patterns, LEAD))
        return single_digits ? "smollm" : "gpt-2";
    if (single_digits)
        return "qwen2";
    return ignores_merges ? "llama-bpe" : "dbrx";
}

/* Without a tokenizer.json the pattern is in the code of the tokenizer's class. */
static const char *by_class(const tp_vocabulary *vocabulary)
{
    const char *class = tp_json_text(tp_json_get(vocabulary->settings, "tokenizer_class"));
    const char *model_type = tp_json_string(tp_json_get(vocabulary->run->config, "model_type")).data;
    return (class ? tp_starts_with(class, "Qwen2") : tp_starts_with(model_type, "qwen")) ? "qwen2" : "gpt-2";
}

int tp_choose_pre(tp_vocabulary *vocabulary, const char **name, tp_error *err)
{
    if (!vocabulary->description) {
        *name = by_class(vocabulary);
        return 0;
    }
    const tp_json *model = tp_json_get(vocabulary->description, "model");
    bool ignores_merges = tp_json_bool(tp_json_get(model, "ignore_merges"), false);
    tp_names patterns = {0};
    TP_TRY(list_patterns(vocabulary, &patterns, err));
    for (const splitter *known = splitters; known < splitters + TP_COUNT_OF(splitters); known++)
        if (matches(known, &patterns)) {
            *name = ignores_merges && known->name_ignoring_merges ? known->name_ignoring_merges : known->name;
            return 0;
        }
    *name = nearest(&patterns, ignores_merges);
    tp_warn(vocabulary->run->context,
            "%s: the pre-tokenizer is none that we know; using the nearest, '%s', which may split some text "
            "differently; --pre chooses another",
            vocabulary->path, *name);
    return 0;
}
