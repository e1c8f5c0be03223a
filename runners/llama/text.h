/* The requests that need only the model's vocabulary and chat template. protocol.h has their layouts. */
#ifndef TP_LLAMA_TEXT_H
#define TP_LLAMA_TEXT_H

#include <llama.h>

void tokenize(const struct llama_model *model, const char *request, size_t size);
void detokenize(const struct llama_model *model, const char *request, size_t size);
void format_chat(const struct llama_model *model, const char *request, size_t size);

#endif
