/* Looking a text up in a fixed list of words. */
#ifndef TP_BASE_WORDS_H
#define TP_BASE_WORDS_H

#include "base/checked.h"
#include "base/text.h"

/* An array as the two arguments `words` and `count`. */
#define TP_WORDS(array) (array), TP_COUNT_OF(array)

/* `fits` is a test such as tp_starts_with() or tp_same_name(). */
static inline bool tp_fits_any(const char *text, bool (*fits)(const char *text, const char *word),
                               const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fits(text, words[i]))
            return true;
    return false;
}

static inline bool tp_string_is_among(tp_string text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tp_string_is(text, words[i]))
            return true;
    return false;
}

static inline bool tp_is_among(const char *text, const char *const *words, size_t count)
{
    return tp_string_is_among(tp_string_of(text), words, count);
}

#endif
