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
#define JAIS2                                                                                     \
    CONTRACTION                                                                                   \
    "|" LEAD "\\p{L}+|" THREE_DIGITS                                                              \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s{512}(?!\\S)|" AND_SO_ON                    \
    "\\s{256}(?!\\S)|\\s{128}(?!\\S)|\\s{64}(?!\\S)|\\s{32}(?!\\S)|\\s{16}(?!\\S)|\\s{8}(?!\\S)|" \
    "\\s{4}(?!\\S)|\\s{1,2}(?!\\S)|\\s{1}"
#define PHRASES          \
    CONTRACTION "|" LEAD \
                "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]?|" BLANKS
#define CJK "[一-龥" AND_SO_ON "\u0800-\u4E00\uAC00-\uD7FF]+"
#define KIMI_UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI                                                                                     \
    "[\\p{Han}]+|" LEAD KIMI_UPPER "*" AND_SO_ON KIMI_LOWER "+" CONTRACTION "?|" LEAD KIMI_UPPER \
    "+" KIMI_LOWER "*" CONTRACTION "?|" THREE_DIGITS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" BLANKS
#define CASED_LETTERS                                                                                        \
    "\\s?[A-Za-zµ" AND_SO_ON                                                                                 \
    "\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"                         \
    "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3"               \
    "-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8"                         \
    "-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00"                         \
    "-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F"                    \
    "-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3"                         \
    "\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115"                    \
    "\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-"                    \
    "\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D"               \
    "\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06"                         \
    "\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB" \
    "\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943]+"
#define MARKS "\\s?[!-/:-~" AND_SO_ON "\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"
#define YOUTU_SCRIPTS                                                                          \
    "\\p{Hangul}+|" AND_SO_ON                                                                  \
    "[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B\uFF0C\u3001-\u303F\uFE30-\uFE4F]" \
    "+|[\u3105-\u312F]+|[\u4E00-\u9FA5\u3040-\u309F\u30A0-"                                    \
    "\u30FF]+"
#define ASIAN_SCRIPTS                                                                     \
    "(?:[\\u4E00" AND_SO_ON                                                               \
    "-\\u9FFF\\u3400-\\u4DBF\\u8C48-\\uFAFF\\u3040-\\u309F\\u30A0-\\u30FF\\uFF65-\\uFF9F" \
    "\\u2F00-\\u2FDF\\u0E40-\\u0E7F\\u0E80-\\u0EFF\\u1780-\\u17FF\\u1000-\\u109F\\uAA60"  \
    "-\\uAA7F\\uA9E0-\\uA9FF\\uAC00-\\uD7AF\\u1100-\\u11FF]+)"

/* What comes before this is enough to know a pattern by; what follows is only written. */
#define AND_SO_ON "\a"

enum {
    MAX_STEPS = 6
};

typedef struct splitter {
    const char *name;
    const char *name_ignoring_merges; /* where a word that is a token stays whole; NULL if the same */
    const char *steps[MAX_STEPS + 1];
    bool needs_lone_digits; /* llama.cpp groups digits otherwise, which shows if tokens hold several */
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
    {"deepseek-llm", .steps = {"[\\r\\n]", CASED_LETTERS, MARKS, "\\s+$", CJK, DIGIT},
     .needs_lone_digits = true},
    {"jais-2", .steps = {JAIS2}},
    {"exaone-moe", .steps = {PHRASES}},
    {"kimi-k2", .steps = {KIMI}},
    {"gpt-4o", .steps = {BY_CASE(CONTRACTION "?", DIGIT)}, .needs_lone_digits = true},
    {"youtu", .steps = {YOUTU_SCRIPTS, BY_CASE(CONTRACTION "?", DIGIT)}},
    {"tiny_aya", .steps = {"\\d{1,3}(?=(?:\\d{3})*\\b)", BY_CASE(CONTRACTION "?", THREE_DIGITS)}},
    {"superbpe", .steps = {"Digits", "(?=(\\d{3})+(?!\\d))"}},
    {"afmoe", .steps = {"\\p{Nd}{1,510}" AND_SO_ON "(?=(?>\\p{Nd}{510})*(?:\\P{Nd}|$))|\\G\\p{Nd}{510}",
                        "\\A\\p{Nd}{1,2}(?=\\p{Nd}{3}+\\z)", "\\A\\p{Nd}{3}|\\G\\p{Nd}{3}", ASIAN_SCRIPTS,
                        DEEPSEEK_V3}},
    {"chameleon", .steps = {"<sentinel:[0-9]+>", "(IMGIMG)" AND_SO_ON "((A|B|C|D|E|F|G|H|I){1,4})Z",
                            "([\\t\\n]|    |  )", DIGIT, "Punctuation", GPT2}},
    {"falcon", .steps = {TP_PUNCTUATION_RUNS, GPT2, DIGIT}, .needs_lone_digits = true},
    {"bloom", .steps = {BLOOM}},
    {"viking", .steps = {BLOOM, DIGIT}},
    {"falcon", .steps = {TP_PUNCTUATION_RUNS, GPT2, "Digits", "[0-9][0-9][0-9]"}},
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
        return TP_PUNCTUATION_RUNS;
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

/* llama.cpp's other names for a splitter. */
static const struct {
    const char *name, *aliases;
} same_splitters[] = {
    {"gpt-2",
     " a.x-4.0 exaone4 gigachat granite-docling jais jina-de jina-es jina-v1-en jina-v2-code jina-v2-de "
     "jina-v2-es mellum modern-bert mpt olmo phi-2 roberta-bpe trillion "},
    {"smollm", " codeshell command-r exaone minerva-7b refact starcoder "},
    {"llama-bpe", " falcon-h1 falcon3 jina-v5-nano lfm2 llama-v3 llama3 midm-2.0 pixtral "},
    {"dbrx", " chatglm-bpe glm4 smaug-bpe "},
    {"qwen2",
     " bailingmoe bailingmoe2 deepseek-r1-qwen f2llmv2 grok-2 hunyuan kormo llada-moe megrez solar-open "
     "stablelm2 "},
    {"gpt-4o", " kanana2 llama4 minimax-m2 "},
    {"deepseek-v3", " hunyuan-dense joyai-llm "},
    {"bloom", " gpt3-finnish poro-chat "},
};

static const char *usual_name(const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < TP_COUNT_OF(same_splitters); i++)
        for (const char *at = same_splitters[i].aliases; at[1]; at = strchr(at + 1, ' '))
            if (strcspn(at + 1, " ") == length && tp_starts_with(at + 1, name))
                return same_splitters[i].name;
    return name;
}

bool tp_pre_adds_bos(const char *name)
{
    name = usual_name(name);
    return strcmp(name, "llama-bpe") == 0 || strcmp(name, "tekken") == 0 || strcmp(name, "chameleon") == 0;
}

/* One that holds for any vocabulary, if there is such. */
static const splitter *find_splitter(const char *name)
{
    const splitter *found = NULL;
    for (const splitter *known = splitters; known < splitters + TP_COUNT_OF(splitters); known++) {
        bool is_named = strcmp(name, known->name) == 0 ||
                        (known->name_ignoring_merges && strcmp(name, known->name_ignoring_merges) == 0);
        if (is_named && (!found || found->needs_lone_digits))
            found = known;
    }
    return found;
}

int tp_pre_patterns(tp_arena *arena, const char *name, tp_names *patterns, bool *ignores_merges,
                    tp_error *err)
{
    name = usual_name(name);
    const splitter *known = find_splitter(name);
    if (!known)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "tokenizer.ggml.pre is '%s', which does not say how the model splits text; set the "
                       "right name with 'tensorpress edit'",
                       name);
    *ignores_merges =
        strcmp(name, "llama-bpe") == 0 || strcmp(name, "tekken") == 0 || strcmp(name, "youtu") == 0;
    for (const char *const *step = known->steps; *step; step++) {
        int start = (int)strcspn(*step, AND_SO_ON);
        const char *whole =
            tp_arena_printf(arena, "%.*s%s", start, *step, *step + start + ((*step)[start] != 0));
        TP_TRY(whole ? TP_PUSH(arena, patterns, err, whole) : tp_fail_memory(err));
    }
    return 0;
}
