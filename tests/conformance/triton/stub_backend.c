/* Stands in for the ONNX Runtime backend, which no package has. It answers every request with no outputs, so
 * the server's core does all its checks of configs and requests. */
#include <stddef.h>
#include <stdint.h>

enum {
    RESPONSE_IS_FINAL = 1,
    RELEASE_ALL = 1
};

void *TRITONBACKEND_ResponseNew(void **response, void *request);
void *TRITONBACKEND_ResponseSend(void *response, uint32_t flags, void *error);
void *TRITONBACKEND_RequestRelease(void *request, uint32_t flags);
void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count);

void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count)
{
    (void)instance;
    for (uint32_t i = 0; i < count; i++) {
        void *response;
        TRITONBACKEND_ResponseNew(&response, requests[i]);
        TRITONBACKEND_ResponseSend(response, RESPONSE_IS_FINAL, NULL);
        TRITONBACKEND_RequestRelease(requests[i], RELEASE_ALL);
    }
    return NULL;
}
