/* SHA-256, by which the hub and sha256sum know a file. */
#ifndef TP_RELEASE_CHECKSUM_H
#define TP_RELEASE_CHECKSUM_H

#include "base/context.h"
#include "base/text.h"

/* Fails if this build has no libcrypto. */
int tp_checksum_require(tp_error *err);

/* In hexadecimal. */
int tp_checksum_file(const char *path, const tp_context *context, tp_label *sha256, tp_error *err);

#endif
