/* glibc's glob reads folders by inner calls, which paths.c cannot wrap. It takes others on request. */

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#define WRAP_GLOB(suffix)                                                                                 \
    int glob##suffix(const char *pattern, int flags, int (*on_error)(const char *, int), glob##suffix##_t *found) { \
        __typeof__(glob##suffix) *next = dlsym(RTLD_NEXT, "glob" #suffix);                                \
        if (strstr(pattern, "/infiniband") && !(flags & GLOB_ALTDIRFUNC)) {                               \
            flags |= GLOB_ALTDIRFUNC;                                                                     \
            found->gl_opendir = (__typeof__(found->gl_opendir))opendir;                                   \
            found->gl_readdir = (__typeof__(found->gl_readdir))readdir##suffix;                           \
            found->gl_closedir = (__typeof__(found->gl_closedir))(void (*)(void))closedir;                \
            found->gl_stat = stat##suffix;                                                                \
            found->gl_lstat = lstat##suffix;                                                              \
        }                                                                                                 \
        return next ? next(pattern, flags, on_error, found) : GLOB_NOSYS;                                 \
    }

WRAP_GLOB()
WRAP_GLOB(64)
