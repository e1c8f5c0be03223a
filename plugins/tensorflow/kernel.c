#include "kernel.h"

#include <stdarg.h>
#include <stdio.h>

#include "variable.h"

void kp_run(void (*kernel)(kp_call *), const kp_attributes *attributes, TF_OpKernelContext *context)
{
    kp_call call = {.attributes = attributes, .context = context, .status = TF_NewStatus()};
    kernel(&call);
    if (kp_failed(&call))
        TF_OpKernelContext_Failure(context, call.status);
    while (call.held_count)
        TF_DeleteTensor(call.held[--call.held_count]);
    TF_DeleteStatus(call.status);
}

bool kp_failed(const kp_call *call)
{
    return TF_GetCode(call->status) != TF_OK;
}

void kp_fail(kp_call *call, TF_Code code, const char *format, ...)
{
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!kp_failed(call))
        TF_SetStatus(call->status, code, message);
}

static void hold(kp_call *call, TF_Tensor *tensor)
{
    if (tensor)
        call->held[call->held_count++] = tensor;
}

const TF_Tensor *kp_input(kp_call *call, int index, const char *name, int rank)
{
    TF_Tensor *tensor = NULL;
    if (kp_failed(call))
        return NULL;
    if (TF_InputDatatype(call->context, index) == TF_RESOURCE)
        tensor = kp_read_variable(call->context, index, call->status);
    else
        TF_GetInput(call->context, index, &tensor, call->status);
    hold(call, tensor);
    if (!tensor)
        kp_fail(call, TF_INVALID_ARGUMENT, "%s cannot be read", name);
    else if (rank != KP_ANY_RANK && TF_NumDims(tensor) != rank)
        kp_fail(call, TF_INVALID_ARGUMENT, "%s must have rank %d, not %d", name, rank, TF_NumDims(tensor));
    return kp_failed(call) ? NULL : tensor;
}

void *kp_output(kp_call *call, int index, TF_DataType type, const int64_t *dims, int rank)
{
    int64_t bytes = (int64_t)TF_DataTypeSize(type);
    for (int axis = 0; axis < rank; axis++)
        if (dims[axis] < 0 || __builtin_mul_overflow(bytes, dims[axis], &bytes))
            kp_fail(call, TF_INVALID_ARGUMENT, "the size of the output is negative or too large");
    if (kp_failed(call))
        return NULL;
    TF_Tensor *tensor =
        TF_AllocateOutput(call->context, index, type, dims, rank, (size_t)bytes, call->status);
    hold(call, tensor);
    return tensor ? TF_TensorData(tensor) : NULL;
}

/* A TF_TString, whose accessors are not in the framework library. The two low bits of its first byte tell
 * which form it has, and the other bits of the first field are its length. */
typedef union element {
    struct {
        uint8_t size;
        uint8_t data[23];
    } small;
    struct {
        uint64_t size, capacity;
        const uint8_t *data;
    } large;
    struct {
        uint32_t size, distance;
    } offset;
    struct {
        uint64_t size;
        const uint8_t *data;
    } view;
} element;

_Static_assert(sizeof(element) == 24 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the layout of TF_TString");

kp_string kp_string_at(const void *strings, int64_t index)
{
    const element *e = (const element *)strings + index;
    switch (e->small.size & 3) {
    case 0:
        return (kp_string){e->small.data, e->small.size >> 2};
    case 1:
        return (kp_string){e->large.data, e->large.size >> 2};
    case 2:
        return (kp_string){(const uint8_t *)e + e->offset.distance, e->offset.size >> 2};
    default:
        return (kp_string){e->view.data, e->view.size >> 2};
    }
}
