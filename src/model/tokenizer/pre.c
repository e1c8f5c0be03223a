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
#define BY_CASE(ending, digits)                                                    \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" BLANKS
#define WITH_MARKS CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS
#define SEED_CODER CONTRACTION "|" LEAD "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" BLANKS
#define DEEPSEEK_V3                                                                                     \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+" \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS
#define BLOOM " ?[^(\\s|[.,!?…。，、।۔،])]+"
#define JAIS2                                    \
    CONTRACTION "|" LEAD "\\p{L}+|" THREE_DIGITS \
                "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s{512}(?!\\S)|" AND_SO_ON
#define PHRASES          \
    CONTRACTION "|" LEAD \
                "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]?|" BLANKS
#define PUNCTUATION_RUNS "\\p{P}+"
#define CJK "[一-龥" AND_SO_ON
#define KIMI "[\\p{Han}]+|" LEAD "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]*" AND_SO_ON

/* Ends a pattern of which the start is enough to know it by: the rest is a long list of characters. */
#define AND_SO_ON "\a"

enum {
    MAX_STEPS = 6
};

typedef struct splitter {
    const char *name;
    const char *name_ignoring_merges; /* where a word that is a token stays whole; NULL if the same */
    const char *steps[MAX_STEPS + 1];
    bool needs_lone_digits; /* llama.cpp groups digits otherwise, which shows only if tokens can hold several
                             */
} splitter;

static const splitter splitters[] = {
    {"gpt-2", .steps = {GPT2}},
    {"smollm", .steps = {DIGIT, GPT2}},
    {"dbrx", .name_ignoring_merges = "llama-bpe", .steps = {GPT4(THREE_DIGITS)}},
    {"qwen2", .steps = {GPT4(DIGIT)}},
    {"qwen2", .steps = {GPT4(THREE_DIGITS), DIGIT}},
    {"qwen35", .steps = {WITH_MARKS}},
    {"seed-coder", .steps = {SEED_CODER}},
    {"tekken", .steps = {BY_CASE("", DIGIT)}},
    {"gpt-4o", .steps = {BY_CASE(CONTRACTION "?", THREE_DIGITS)}},
    {"deepseek-v3", .steps = {THREE_DIGITS, "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK_V3}},
    {"deepseek-coder", .steps = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", CJK, DIGIT}},
    {"deepseek-llm",
     .steps = {"[\\r\\n]", "\\s?[A-Za-zµ" AND_SO_ON, "\\s?[!-/:-~" AND_SO_ON, "\\s+$", CJK, DIGIT},
     .needs_lone_digits = true},
    {"jais-2", .steps = {JAIS2}},
    {"exaone-moe", .steps = {PHRASES}},
    {"kimi-k2", .steps = {KIMI}},
    {"gpt-4o", .steps = {BY_CASE(CONTRACTION "?", DIGIT)}, .needs_lone_digits = true},
    {"youtu", .steps = {"\\p{Hangul}+|" AND_SO_ON, BY_CASE(CONTRACTION "?", DIGIT)}},
    {"tiny_aya", .steps = {"\\d{1,3}(?=(?:\\d{3})*\\b)", BY_CASE(CONTRACTION "?", THREE_DIGITS)}},
    {"superbpe", .steps = {"Digits", "(?=(\\d{3})+(?!\\d))"}},
    {"afmoe", .steps = {"\\p{Nd}{1,510}" AND_SO_ON, "\\A\\p{Nd}{1,2}(?=\\p{Nd}{3}+\\z)",
                        "\\A\\p{Nd}{3}|\\G\\p{Nd}{3}", "(?:[\\u4E00" AND_SO_ON, DEEPSEEK_V3}},
    {"chameleon",
     .steps = {"<sentinel:[0-9]+>", "(IMGIMG)" AND_SO_ON, "([\\t\\n]|    |  )", DIGIT, "Punctuation", GPT2}},
    {"falcon", .steps = {PUNCTUATION_RUNS, GPT2, DIGIT}, .needs_lone_digits = true},
    {"bloom", .steps = {BLOOM}},
    {"viking", .steps = {BLOOM, DIGIT}},
    {"falcon", .steps = {PUNCTUATION_RUNS, GPT2, "Digits", "[0-9][0-9][0-9]"}},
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

/* Other ways to write the same pattern, and ours. None grows by more than twice. */
static const char *const spellings[][2] = {
    {"\r", "\\r"},
    {"\n", "\\n"},
    {"\t", "\\t"},
    {"'(?i:[sdmt]|ll|ve|re)", CONTRACTION},
    {"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", CONTRACTION},
    {"'(?:[sdmt]|ll|ve|re)", "'s|'t|'re|'ve|'m|'ll|'d"},
    {"\\p{N}{1}", DIGIT},
    {"]?+\\p{L}", "]?\\p{L}"},
    {"]++[", "]+["},
    {"\\s*[\\r\\n]|", "\\s*[\\r\\n]+|"},
    {"\\s*[\r\n]|", "\\s*[\\r\\n]+|"},
};

/* NULL when memory runs out. */
static const char *respell(tp_arena *arena, const char *pattern)
{
    char *usual = tp_arena_alloc(arena, strlen(pattern) + 1, 2), *out = usual;
    while (out && *pattern) {
        size_t i = 0;
        while (i < TP_COUNT_OF(spellings) && !tp_starts_with(pattern, spellings[i][0]))
            i++;
        if (i < TP_COUNT_OF(spellings)) {
            out = stpcpy(out, spellings[i][1]);
            pattern += strlen(spellings[i][0]);
        } else {
            *out++ = *pattern++;
        }
    }
    return usual;
}

/* The pattern that a step splits by, or else its type. NULL if it does not split. */
static const char *pattern_of(const tp_json *step)
{
    const char *regex = tp_json_text(tp_json_get(tp_json_get(step, "pattern"), "Regex"));
    if (tp_step_is(step, "ByteLevel"))
        return tp_json_bool(tp_json_get(step, "use_regex"), true) ? GPT2 : NULL;
    if (tp_step_is(step, "Digits") && tp_json_bool(tp_json_get(step, "individual_digits"), false))
        return DIGIT;
    tp_string behavior = tp_json_string(tp_json_get(step, "behavior"));
    if (tp_step_is(step, "Punctuation") && tp_string_is(behavior, "Contiguous"))
        return PUNCTUATION_RUNS;
    bool keeps_matches =
        tp_string_is(behavior, "Isolated") || tp_json_bool(tp_json_get(step, "invert"), false);
    return regex && keeps_matches ? regex : tp_json_string(tp_json_get(step, "type")).data;
}

static int list_patterns(tp_vocabulary *vocabulary, tp_names *patterns, tp_error *err)
{
    tp_steps steps;
    TP_TRY(tp_vocabulary_steps(vocabulary, "pre_tokenizer", &steps, err));
    for (size_t i = 0; i < steps.count; i++) {
        const char *pattern = pattern_of(steps.items[i]);
        if (!pattern)
            continue;
        pattern = respell(vocabulary->scratch, pattern);
        TP_TRY(pattern ? TP_PUSH(vocabulary->scratch, patterns, err, pattern) : tp_fail_memory(err));
    }
    return 0;
}

static bool is_step(const char *known, const char *pattern)
{
    size_t length = strcspn(known, AND_SO_ON);
    return known[length] ? strncmp(known, pattern, length) == 0 : strcmp(known, pattern) == 0;
}

static bool matches(const splitter *known, const tp_names *patterns)
{
    size_t i = 0;
    while (i < patterns->count && known->steps[i] && is_step(known->steps[i], patterns->items[i]))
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
    bool single_digits = any_holds(patterns, "|" DIGIT "|");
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

static int refuse_unknown(const tp_vocabulary *vocabulary, const char *nearest_name, tp_error *err)
{
    return tp_mismatch(vocabulary->run->context, err,
                       "%s: the pre-tokenizer is none that llama.cpp has, so a text may get other token ids; "
                       "name one with --pre, of which '%s' is the nearest",
                       vocabulary->path, nearest_name);
}

int tp_choose_pre(tp_vocabulary *vocabulary, const char **name, tp_error *err)
{
    if (!vocabulary->description) {
        *name = vocabulary->implied_pre ? vocabulary->implied_pre : "gpt-2";
        return vocabulary->implied_pre ? 0 : refuse_unknown(vocabulary, *name, err);
    }
    const tp_json *model = tp_json_get(vocabulary->description, "model");
    bool ignores_merges = tp_json_bool(tp_json_get(model, "ignore_merges"), false);
    tp_names patterns = {0};
    TP_TRY(list_patterns(vocabulary, &patterns, err));
    for (const splitter *known = splitters; known < splitters + TP_COUNT_OF(splitters); known++)
        if (matches(known, &patterns) &&
            (!known->needs_lone_digits || tp_vocabulary_has_lone_digits(vocabulary))) {
            *name = ignores_merges && known->name_ignoring_merges ? known->name_ignoring_merges : known->name;
            return 0;
        }
    *name = nearest(&patterns, ignores_merges);
    return refuse_unknown(vocabulary, *name, err);
}
