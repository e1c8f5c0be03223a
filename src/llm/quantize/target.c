#include "llm/quantize/job.h"

int tp_variant_fit_target(tp_quantize_job *job, tp_variant *variant, tp_error *err)
{
    (void)job, (void)variant;
    return tp_fail(err, TP_ERR_UNSUPPORTED, "size targets are not supported yet");
}
