#include "text.h"

#include <stdlib.h>
#include <string.h>

#include "channel.h"

void tokenize(const struct llama_model *model, const char *request, size_t size)
{
    uint32_t flags;
    memcpy(&flags, request, sizeof flags);
    llama_token *tokens = NULL;
    int32_t count = -(int32_t)size;
    while (count < 0) {
        tokens = resize(tokens, (size_t)-count * sizeof *tokens);
        count = llama_tokenize(llama_model_get_vocab(model), request + sizeof flags,
                               (int32_t)(size - sizeof flags), tokens, -count, flags & TP_LLAMA_ADD_SPECIAL,
                               flags & TP_LLAMA_PARSE_SPECIAL);
    }
    send_answer(tokens, (size_t)count * sizeof *tokens);
    free(tokens);
}

void detokenize(const struct llama_model *model, const char *request, size_t size)
{
    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
    const llama_token *tokens = (const llama_token *)request;
    char *text = NULL;
    size_t used = 0;
    /* Piece by piece, since llama_detokenize() tidies away spaces that the model wrote. The first
     * space is the tokenizer's own. */
    for (size_t i = 0; i < size / sizeof *tokens; i++) {
        int32_t piece = -llama_token_to_piece(vocabulary, tokens[i], NULL, 0, i == 0, true);
        text = resize(text, used + (size_t)piece);
        used += (size_t)llama_token_to_piece(vocabulary, tokens[i], text + used, piece, i == 0, true);
    }
    send_answer(text, used);
    free(text);
}

void format_chat(const struct llama_model *model, const char *request, size_t size)
{
    uint32_t begins_answer;
    memcpy(&begins_answer, request, sizeof begins_answer);
    struct llama_chat_message *messages = NULL;
    size_t count = 0;
    for (const char *role = request + sizeof begins_answer; role < request + size; count++) {
        const char *content = role + strlen(role) + 1;
        messages = resize(messages, (count + 1) * sizeof *messages);
        messages[count] = (struct llama_chat_message){role, content};
        role = content + strlen(content) + 1;
    }
    const char *template = llama_model_chat_template(model, NULL);
    int32_t length =
        template ? llama_chat_apply_template(template, messages, count, begins_answer, NULL, 0) : 0;
    length = length > 0 ? length : 0;
    char *text = resize(NULL, (size_t)length);
    if (length)
        llama_chat_apply_template(template, messages, count, begins_answer, text, length);
    send_answer(text, (size_t)length);
    free(text);
    free(messages);
}
