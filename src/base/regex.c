#include "base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct tp_regex {
    pcre2_code *code;
    pcre2_match_data *match;
};

static void release(void *object)
{
    tp_regex *regex = object;
    pcre2_match_data_free(regex->match);
    pcre2_code_free(regex->code);
}

int tp_regex_compile(tp_arena *arena, const char *pattern, tp_regex_case letters, tp_regex **regex,
                     tp_error *err)
{
    tp_regex *made = TP_NEW(arena, tp_regex);
    if (!made)
        return tp_fail_memory(err);
    TP_TRY(tp_arena_defer(arena, release, made, err));

    int cause;
    PCRE2_SIZE offset;
    uint32_t options = letters == TP_REGEX_CASELESS ? PCRE2_CASELESS : 0;
    made->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &cause, &offset, NULL);
    if (!made->code) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(cause, reason, sizeof reason);
        return tp_fail(err, TP_ERR_ARGUMENT, "bad regular expression '%s': %s at character %zu", pattern,
                       (const char *)reason, offset);
    }
    made->match = pcre2_match_data_create(1, NULL);
    *regex = made;
    return made->match ? 0 : tp_fail_memory(err);
}

bool tp_regex_search(tp_regex *regex, const char *text)
{
    return pcre2_match(regex->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0, regex->match, NULL) >= 0;
}
