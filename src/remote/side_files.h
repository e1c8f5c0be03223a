/* The files beside a model's weights that its loaders read. The hub client fetches these, and convert copies
 * these, and no others: the rest of a folder may be private. */
#ifndef TP_REMOTE_SIDE_FILES_H
#define TP_REMOTE_SIDE_FILES_H

#include "base/memory.h"

/* By a path from the model's folder, such as "tokenizer.json" or "1_Pooling/config.json". */
bool tp_is_side_file(const char *relative);

/* Those of them that make up the tokenizer and its chat templates. */
bool tp_is_tokenizer_file(const char *relative);

/* The model card and the licence, which go with the weights though no loader needs them. */
bool tp_is_model_document(const char *relative);

/* Adds the paths that the side file `relative`, found at `path`, makes a loader look for: code, what that
 * imports, vocabularies and modules. They stay below the model's folder, need not exist, and may repeat. A
 * damaged file names none: it is for whoever needs it to complain. */
int tp_side_file_references(tp_arena *arena, const char *path, const char *relative, tp_names *names,
                            tp_error *err);

#endif
