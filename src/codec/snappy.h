/* Snappy decompression, for the indexes of TensorFlow's checkpoints. */
#ifndef TP_CODEC_SNAPPY_H
#define TP_CODEC_SNAPPY_H

#include "base/memory.h"
#include "base/text.h"

/* One block in Snappy's raw format, which must hold at most `limit` bytes. */
int tp_snappy_decompress(tp_arena *arena, tp_string block, size_t limit, tp_string *content, tp_error *err);

#endif
