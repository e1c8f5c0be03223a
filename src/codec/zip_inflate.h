/* Deflated zip members as sources. */
#ifndef TP_CODEC_ZIP_INFLATE_H
#define TP_CODEC_ZIP_INFLATE_H

#include "codec/zip.h"

/* `offset` is where the compressed bytes start in the archive. */
int tp_zip_open_deflated(tp_zip *zip, const tp_zip_member *member, uint64_t offset, const tp_source **source,
                         tp_error *err);

#endif
