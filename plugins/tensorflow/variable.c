/* The C API's call for this, TF_GetInputTensorFromVariable, was left out of PyPI's builds of TensorFlow 2.19
 * to 2.21. There the C++ functions behind TensorFlow's own kernels are called instead. Their symbols spell
 * out their signatures and the release of Abseil, so a later TensorFlow, whose conventions are unknown, does
 * not match. */
#include "variable.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* Room for a C++ object; the largest here takes five words. C++ returns each of them through a hidden
 * pointer, as C does a struct of this size. */
typedef struct cxx_object {
    uintptr_t words[16];
} cxx_object;

typedef struct cxx_int_vector {
    const int *begin, *end, *capacity;
} cxx_int_vector;

typedef void (*copy_fn)(TF_OpKernelContext *context, TF_Tensor *from, TF_Tensor *to);

static void (*c_read)(TF_OpKernelContext *context, int index, bool lock_held, bool is_variant, bool sparse,
                      copy_fn copy, TF_Tensor **tensor, TF_Status *status);

static struct {
    cxx_object (*lock)(TF_OpKernelContext *context, bool exclusive, bool sparse,
                       const cxx_int_vector *inputs);
    void (*unlock)(cxx_object *locks);
    cxx_object (*read)(TF_OpKernelContext *context, int index, bool lock_held, bool sparse,
                       cxx_object *tensor);
    void (*construct)(cxx_object *tensor);
    void (*destroy)(cxx_object *tensor);
    TF_Tensor *(*wrap)(const cxx_object *tensor, TF_Status *status);
} cxx;

/* ISO C has no cast from dlsym's result to a function's address. */
static bool find(void *library, const char *symbol, void *function)
{
    void *address = dlsym(library, symbol);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

static bool find_cxx(void *library, const char *abseil)
{
    char read[192], wrap[128];
    snprintf(read, sizeof read,
             "_ZN10tensorflow26GetInputTensorFromVariableIN5Eigen16ThreadPoolDeviceEfEEN4absl12lts_%s6StatusE"
             "PNS_15OpKernelContextEibbPNS_6TensorE",
             abseil);
    snprintf(wrap, sizeof wrap, "_ZN10tensorflow19TF_TensorFromTensorERKNS_6TensorEPN4absl12lts_%s6StatusE",
             abseil);
    return find(library,
                "_ZN10tensorflow36MaybeLockVariableInputMutexesInOrderIN5Eigen16ThreadPoolDeviceEfEENS_"
                "23VariableInputLockHolderEPNS_15OpKernelContextEbbRKSt6vectorIiSaIiEE",
                (void *)&cxx.lock) &&
           find(library, "_ZN10tensorflow23VariableInputLockHolderD2Ev", (void *)&cxx.unlock) &&
           find(library, "_ZN10tensorflow6TensorC1Ev", (void *)&cxx.construct) &&
           find(library, "_ZN10tensorflow6TensorD1Ev", (void *)&cxx.destroy) &&
           find(library, wrap, (void *)&cxx.wrap) && find(library, read, (void *)&cxx.read);
}

void kp_find_variable_access(void)
{
    static const char *const abseils[] = {"20230802", "20250127", "20250814", NULL};
    void *library = dlopen("libtensorflow_cc.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (find(library ? library : RTLD_DEFAULT, "TF_GetInputTensorFromVariable", (void *)&c_read))
        return;
    for (const char *const *abseil = abseils; *abseil; abseil++)
        if (find_cxx(library ? library : RTLD_DEFAULT, *abseil))
            return;
}

/* TensorFlow asks for this when a variable that shares its buffer is first read by rows. Values that own
 * memory cannot be copied as bytes. */
static void copy_variable(TF_OpKernelContext *context, TF_Tensor *from, TF_Tensor *to)
{
    (void)context;
    if (TF_DataTypeSize(TF_TensorType(from)) && TF_TensorByteSize(from))
        memcpy(TF_TensorData(to), TF_TensorData(from), TF_TensorByteSize(from));
    TF_DeleteTensor(from);
    TF_DeleteTensor(to);
}

static TF_Tensor *read_through_cxx(TF_OpKernelContext *context, int index, bool sparse, TF_Status *status)
{
    cxx_object value;
    cxx.construct(&value);
    cxx_object locks = cxx.lock(context, false, sparse, &(cxx_int_vector){&index, &index + 1, &index + 1});
    cxx_object outcome = cxx.read(context, index, true, sparse, &value);
    cxx.unlock(&locks);
    memcpy(status, outcome.words,
           sizeof *outcome.words); /* a TF_Status is an absl::Status, which is one word */
    TF_Tensor *tensor = TF_GetCode(status) == TF_OK ? cxx.wrap(&value, status) : NULL;
    cxx.destroy(&value);
    return tensor;
}

TF_Tensor *kp_read_variable(TF_OpKernelContext *context, int index, TF_Status *status)
{
    /* Unless a read is declared sparse, it copies a table that any ResourceGather has touched. */
    const bool lock_held = false, is_variant = false, sparse = true;
    TF_Tensor *tensor = NULL;
    if (c_read) {
        c_read(context, index, lock_held, is_variant, sparse, copy_variable, &tensor, status);
    } else if (cxx.read) {
        tensor = read_through_cxx(context, index, sparse, status);
    } else {
        TF_SetStatus(
            status, TF_UNIMPLEMENTED,
            "this TensorFlow lacks TF_GetInputTensorFromVariable, so a plug-in cannot read a resource "
            "variable; optimize the model with --target stock");
    }
    return tensor;
}
