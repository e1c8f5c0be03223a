/* Where quantized models go. `out` is as in tp_quantize(). */
#ifndef TP_QUANTIZE_NAMING_H
#define TP_QUANTIZE_NAMING_H

#include "quantize/target.h"

/* Needs the job's outputs, but not its source. */
int tp_quantize_check_output_name(const tp_quantize_job *job, const char *out, tp_error *err);

/* The file of the output with this tag. With several outputs, `out` is a folder whether it exists or not. */
int tp_quantize_output_path(const tp_quantize_job *job, const char *out, const char *tag, const char **path,
                            tp_error *err);

/* "llama" for llama-F16-00001-of-00002.gguf, and a folder's or a repository's own name. NULL when memory runs
 * out. */
const char *tp_language_model_name(tp_arena *arena, const tp_model *source);

#endif
