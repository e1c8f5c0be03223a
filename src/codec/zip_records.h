/* The numbers that the zip reader and writer share. */
#ifndef TP_CODEC_ZIP_RECORDS_H
#define TP_CODEC_ZIP_RECORDS_H

enum {
    ZIP_LOCAL_MAGIC = 0x04034B50,
    ZIP_CENTRAL_MAGIC = 0x02014B50,
    ZIP_END_MAGIC = 0x06054B50,
    ZIP_END64_MAGIC = 0x06064B50,
    ZIP_LOCATOR_MAGIC = 0x07064B50,

    /* Without the names, extra fields and comments that follow. */
    ZIP_LOCAL_BYTES = 30,
    ZIP_CENTRAL_BYTES = 46,
    ZIP_END_BYTES = 22,
    ZIP_END64_BYTES = 56,
    ZIP_LOCATOR_BYTES = 20,

    ZIP_EXTRA_HEADER_BYTES = 4,
    ZIP_EXTRA_ZIP64 = 1,
};

/* A field that holds its largest value has the real one in a ZIP64 record. */
#define ZIP_FULL_16 0xFFFFU
#define ZIP_FULL_32 0xFFFFFFFFU

#endif
