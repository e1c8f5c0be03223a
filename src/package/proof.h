/* Proving a model by running it in ONNX Runtime, before it is packaged. */
#ifndef TP_PACKAGE_PROOF_H
#define TP_PACKAGE_PROOF_H

#include "package/interface.h"

typedef struct tp_proof {
    const tp_onnx *onnx;
    bool is_edited; /* so that its file no longer stands for it */
    const tp_package_options *options;
    const tp_context *context;
    tp_remarks *remarks;
} tp_proof;

/* Loads the model as it now is, and runs it on zeros of the warm-up's shapes; a failure that would stop
 * Triton is a mismatch. Where the interface would allow batching, it then holds a batch's rows against the
 * same rows alone, and settles the interface's `doubt`. Without the engine it only adds a note. */
int tp_prove_model(const tp_proof *proof, tp_interface *interface, tp_error *err);

#endif
