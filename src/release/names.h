/* Names as the hub allows them. They are safe in file names, addresses, commands and a Modelfile. */
#ifndef TP_RELEASE_NAMES_H
#define TP_RELEASE_NAMES_H

#include "base/memory.h"

/* Letters, digits, '-', '_' and '.', with a letter or a digit first. */
bool tp_is_plain_name(tp_string name);

/* Such a name of at most 96 characters; and as an id, NAME or OWNER/NAME. */
bool tp_is_repository_name(tp_string name);
bool tp_is_repository_id(tp_string id);

/* The nearest name of a repository to any text. NULL when memory runs out. */
const char *tp_repository_name_like(tp_arena *arena, const char *text);

#endif
