/* Shows a program the device's files, which `verbcore run` has put in the folder VERBCORE_RUN_FILES.
 *
 * It declares what it wraps itself, because the headers give those functions other names under some flags. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

char *getenv(const char *name);

static char root[PATH_MAX];

/* A program may clear its environment later. */
__attribute__((constructor)) static void find_root(void) {
    const char *value = getenv("VERBCORE_RUN_FILES");
    if (value && strlen(value) < sizeof root)
        strcpy(root, value);
}

static bool is_inside(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static bool is_redirected(const char *path) {
    return path && (is_inside(path, "/dev/infiniband") || is_inside(path, "/sys/class/infiniband") ||
                    is_inside(path, "/sys/class/infiniband_verbs"));
}

/* The bytes that `redirect` needs. Other paths cost a signal handler's small stack nothing. */
static size_t room_for(const char *path) {
    if (!is_redirected(path))
        return 1;
    /* Another library's constructor may run before ours. */
    if (!root[0])
        find_root();
    size_t length = strlen(root) + strlen(path);
    return length < PATH_MAX ? length + 1 : 1;
}

static const char *redirect(const char *path, char *buffer, size_t room) {
    return room == 1 ? path : strcat(strcpy(buffer, root), path);
}

/* Declares `next`, the function that `name` would have been, and redirects `path`. */
#define PREPARE(name, failure)                                        \
    static __typeof__(name) *known;                                   \
    __typeof__(name) *next = __atomic_load_n(&known, __ATOMIC_RELAXED); \
    if (!next) {                                                      \
        next = dlsym(RTLD_NEXT, #name);                               \
        __atomic_store_n(&known, next, __ATOMIC_RELAXED);             \
    }                                                                 \
    if (!next)                                                        \
        return errno = ENOSYS, failure;                               \
    char buffer[room_for(path)];                                      \
    path = redirect(path, buffer, sizeof buffer)

#define WRAP(type, failure, name, parameters, arguments) \
    type name parameters {                               \
        PREPARE(name, failure);                          \
        return next arguments;                           \
    }

#define WRAP_BOTH(type, failure, name, parameters, arguments) \
    WRAP(type, failure, name, parameters, arguments)          \
    WRAP(type, failure, name##64, parameters, arguments)

#define WRAP_OPEN(name, parameters, arguments)                                                \
    int name parameters {                                                                     \
        va_list rest;                                                                         \
        va_start(rest, flags);                                                                \
        bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;                 \
        unsigned mode = creates ? va_arg(rest, unsigned) : 0;                                 \
        va_end(rest);                                                                         \
        PREPARE(name, -1);                                                                    \
        return next arguments;                                                                \
    }

typedef const char *text;

WRAP_OPEN(open, (text path, int flags, ...), (path, flags, mode))
WRAP_OPEN(open64, (text path, int flags, ...), (path, flags, mode))
WRAP_OPEN(openat, (int at, text path, int flags, ...), (at, path, flags, mode))
WRAP_OPEN(openat64, (int at, text path, int flags, ...), (at, path, flags, mode))
WRAP(int, -1, __open_2, (text path, int flags), (path, flags))
WRAP(int, -1, __open64_2, (text path, int flags), (path, flags))
WRAP(int, -1, __openat_2, (int at, text path, int flags), (at, path, flags))
WRAP(int, -1, __openat64_2, (int at, text path, int flags), (at, path, flags))
WRAP_BOTH(void *, NULL, fopen, (text path, text mode), (path, mode))
WRAP(void *, NULL, opendir, (text path), (path))
WRAP_BOTH(int, -1, scandir, (text path, void *list, void *filter, void *order), (path, list, filter, order))
WRAP(int, -1, chdir, (text path), (path))

WRAP_BOTH(int, -1, stat, (text path, void *status), (path, status))
WRAP_BOTH(int, -1, lstat, (text path, void *status), (path, status))
WRAP_BOTH(int, -1, fstatat, (int at, text path, void *status, int flags), (at, path, status, flags))
WRAP_BOTH(int, -1, __xstat, (int version, text path, void *status), (version, path, status))
WRAP_BOTH(int, -1, __lxstat, (int version, text path, void *status), (version, path, status))
WRAP_BOTH(int, -1, __fxstatat, (int version, int at, text path, void *status, int flags), (version, at, path, status, flags))
WRAP(int, -1, statx, (int at, text path, int flags, unsigned mask, void *status), (at, path, flags, mask, status))
WRAP(int, -1, access, (text path, int rights), (path, rights))
WRAP(int, -1, eaccess, (text path, int rights), (path, rights))
WRAP(int, -1, euidaccess, (text path, int rights), (path, rights))
WRAP(int, -1, faccessat, (int at, text path, int rights, int flags), (at, path, rights, flags))
WRAP(long, -1, getxattr, (text path, text name, void *value, size_t size), (path, name, value, size))
WRAP(long, -1, lgetxattr, (text path, text name, void *value, size_t size), (path, name, value, size))

WRAP(long, -1, readlink, (text path, char *target, size_t size), (path, target, size))
WRAP(char *, NULL, realpath, (text path, char *resolved), (path, resolved))
WRAP(char *, NULL, __realpath_chk, (text path, char *resolved, size_t size), (path, resolved, size))
WRAP(char *, NULL, canonicalize_file_name, (text path), (path))
