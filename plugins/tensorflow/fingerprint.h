#ifndef KP_FINGERPRINT_H
#define KP_FINGERPRINT_H

#include <stddef.h>
#include <stdint.h>

/* FarmHash's portable Fingerprint64, on which StringToHashBucketFast is built. */
uint64_t kp_fingerprint(const uint8_t *bytes, size_t length);

#endif
