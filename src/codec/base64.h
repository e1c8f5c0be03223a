/* Base64, in which tokenizers spell bytes. */
#ifndef TP_CODEC_BASE64_H
#define TP_CODEC_BASE64_H

#include "base/memory.h"

/* The bytes are in `arena`. Padding may be left out. */
int tp_base64_decode(tp_arena *arena, tp_string text, tp_string *bytes, tp_error *err);

/* The text is in `arena`. */
int tp_base64_encode(tp_arena *arena, tp_string bytes, tp_string *text, tp_error *err);

#endif
