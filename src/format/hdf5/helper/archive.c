/* Opening the HDF5 file inside a .keras zip. libhdf5 cannot start at any offset of a file, so it is given a
 * mapping as the image of one. Only the pages that it looks at are read. */
#include "format/hdf5/helper/library.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checked.h"
#include "codec/zip.h"
#include "format/hdf5/helper/copy.h"

static int inflate_member(const tp_source *member, int *descriptor, tp_error *err)
{
    static char piece[1 << 20];
    char path[PATH_MAX];
    TP_TRY(tp_h5_make_temporary(path, descriptor, err));
    unlink(path);
    for (uint64_t at = 0, size; at < member->size; at += size) {
        size = tp_min(member->size - at, sizeof piece);
        tp_h5_expect_progress(size);
        TP_TRY(tp_source_read(member, at, piece, size, err));
        if (write(*descriptor, piece, size) != (ssize_t)size)
            return tp_fail(err, TP_ERR_IO, TP_H5_NO_ROOM);
    }
    return 0;
}

static int map_member(const char *path, char **image, size_t *size, tp_error *err)
{
    static tp_arena arena;
    const tp_source *file, *source;
    tp_zip *zip;
    TP_TRY(tp_source_open(&arena, path, &file, err));
    TP_TRY(tp_zip_open(&arena, file, &zip, err));
    const tp_zip_member *member = tp_zip_find(zip, TP_KERAS_WEIGHTS);
    if (!member || member->size == 0)
        return tp_fail_input(err, TP_KERAS_WEIGHTS " is empty");
    TP_TRY(tp_zip_open_member(zip, member, &source, err));
    uint64_t offset = 0;
    int descriptor = member->method == TP_ZIP_STORED ? open(path, O_RDONLY) : -1;
    TP_TRY(member->method == TP_ZIP_STORED ? tp_zip_find_data(file, member, &offset, err)
                                           : inflate_member(source, &descriptor, err));
    char *mapping = mmap(NULL, offset + member->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED)
        return tp_fail_errno(err, "cannot map " TP_KERAS_WEIGHTS);
    *image = mapping + offset;
    *size = member->size;
    return 0;
}

/* With these, each "copy" that the library makes of the image is the image. */
static void *same_image(size_t size, H5FD_file_image_op_t operation, void *image)
{
    (void)size, (void)operation;
    return image;
}

static void *copy_nothing(void *to, const void *from, size_t size, H5FD_file_image_op_t operation,
                          void *image)
{
    (void)from, (void)size, (void)operation, (void)image;
    return to;
}

static herr_t keep_image(void *block, H5FD_file_image_op_t operation, void *image)
{
    (void)block, (void)operation, (void)image;
    return 0;
}

static void *same_state(void *image)
{
    return image;
}

static herr_t keep_state(void *image)
{
    (void)image;
    return 0;
}

int tp_h5_open_in_archive(const char *path, hid_t *file, tp_error *err)
{
    char *image;
    size_t size;
    TP_TRY(map_member(path, &image, &size, err));
    H5FD_file_image_callbacks_t calls = {same_image, copy_nothing, NULL, keep_image,
                                         same_state, keep_state,   image};
    hid_t access = tp_h5_start();
    H5Pset_fapl_core(access, 1, false);
    H5Pset_file_image_callbacks(access, &calls);
    H5Pset_file_image(access, image, size);
    *file = H5Fopen("/dev/null/image", H5F_ACC_RDONLY, access); /* it wants a name that no file has */
    return 0;
}
