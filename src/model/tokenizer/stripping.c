/* Added tokens that swallow the blanks after them. GGUF has no flag for one token: llama.cpp strips after
 * none, or, for Phi-3, after all but three. */
#include "model/tokenizer/vocabulary.h"

#include "base/words.h"

/* The rule looks these up, and "</s>" too, and the model fails to load without them. */
static const char *const spared[] = {"<unk>", "<s>", "<|endoftext|>"};

enum {
    MOST_SEARCHED = 4096 /* tokens that are looked for in the chat template */
};

static bool can_strip(const tp_vocabulary *vocabulary)
{
    for (size_t i = 0; i < TP_COUNT_OF(spared); i++)
        if (!tp_vocabulary_find(vocabulary, spared[i], NULL))
            return false;
    return tp_vocabulary_find(vocabulary, "</s>", NULL);
}

const char *tp_find_phi3(const char *name)
{
    const char *found = strcasestr(name, "phi3");
    return found ? found : strcasestr(name, "phi-3");
}

bool tp_phi3_spares(tp_string token)
{
    return tp_string_is_among(token, TP_WORDS(spared));
}

/* Whether the template has the token and then a blank: as it is, escaped, or starting a joined string. */
static bool precedes_blank(const char *template, tp_string token)
{
    for (const char *at = template; token.data[0] && (at = strstr(at, token.data)); at++) {
        const char *next = at + strlen(token.data);
        if (tp_starts_with(next, "' + '") || tp_starts_with(next, "\" + \""))
            next += strlen("' + '");
        if (*next == ' ' || *next == '\n' || tp_starts_with(next, "\\n"))
            return true;
    }
    return false;
}

/* The added tokens that strip, or those that do not. */
typedef struct side {
    size_t count;
    const char *in_chats; /* one that the chat template follows with a blank */
} side;

int tp_choose_stripping(tp_vocabulary *vocabulary, tp_error *err)
{
    const char *template =
        tp_value_string(tp_metadata_find(vocabulary->metadata, "tokenizer.chat_template")).data;
    side stripping = {0}, keeping = {0};
    for (size_t id = 0; id < vocabulary->run->rows; id++) {
        tp_string text = vocabulary->texts[id];
        if (!(vocabulary->is_added[id] || vocabulary->strips_right[id]) || tp_phi3_spares(text))
            continue;
        side *own = vocabulary->strips_right[id] ? &stripping : &keeping;
        if (own->count++ < MOST_SEARCHED && !own->in_chats && precedes_blank(template, text))
            own->in_chats = text.data;
    }
    bool is_wanted = stripping.in_chats || stripping.count > keeping.count;
    vocabulary->run->strips_like_phi3 = is_wanted && !keeping.in_chats && can_strip(vocabulary);
    if (!stripping.in_chats || vocabulary->run->strips_like_phi3)
        return 0;
    return tp_mismatch(
        vocabulary->run->context, err,
        "%s: the token '%s' swallows the blank that follows it in the chat template (rstrip), and llama.cpp "
        "cannot do that for this token alone; take the blank out of the template",
        vocabulary->run->source->location, stripping.in_chats);
}
