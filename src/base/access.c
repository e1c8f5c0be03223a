#include "base/access.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/xattr.h>
#endif

#define ANY_OWNER ((uid_t)-1)

/* With a list, the group's bits of the mode are only a mask. False if a list did not carry over. */
static bool keep_access_list(const char *old, const char *made)
{
#if defined(__linux__)
    static const char name[] = "system.posix_acl_access";
    char list[4096];
    ssize_t size = getxattr(old, name, list, sizeof list);
    if (size >= 0)
        return setxattr(made, name, list, (size_t)size, 0) == 0;
    if (errno == ERANGE)
        return false;
    (void)removexattr(made, name); /* the folder's default */
#else
    (void)old, (void)made;
#endif
    return true;
}

int tp_access_keep(const char *old, const char *made, bool is_growing, tp_error *err)
{
    struct stat was, is;
    if (stat(old, &was) != 0 || stat(made, &is) != 0 || (was.st_mode & S_IFMT) != (is.st_mode & S_IFMT))
        return 0;
    bool keeps_group = chown(made, is_growing ? ANY_OWNER : was.st_uid, was.st_gid) == 0 ||
                       chown(made, ANY_OWNER, was.st_gid) == 0 || is.st_gid == was.st_gid;
    mode_t mode = was.st_mode & (S_ISDIR(was.st_mode) ? 07777U : 0777U);
    /* What was granted to one group must not pass to another, which gets what everyone has. */
    if (!keeps_group || !keep_access_list(old, made))
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    if (is_growing)
        mode |= S_ISDIR(was.st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
    /* FAT, and many stores mounted from a cloud, have no modes. */
    if (chmod(made, mode) == 0 || errno == EPERM || errno == ENOTSUP || errno == ENOSYS)
        return 0;
    return tp_fail_errno(err, "%s: cannot keep its mode", old);
}

void tp_access_inherit(const char *parent, const char *folder)
{
    struct stat above, made;
    if (stat(parent, &above) != 0 || stat(folder, &made) != 0 || !((above.st_mode | made.st_mode) & S_ISGID))
        return;
    mode_t setgid = above.st_mode & S_ISGID;
    if (chown(folder, ANY_OWNER, setgid ? above.st_gid : getegid()) == 0)
        (void)chmod(folder, (made.st_mode & 0777) | setgid);
}
