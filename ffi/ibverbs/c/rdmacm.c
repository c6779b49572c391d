/* librdmacm's names for the functions that our libibverbs has. `link` lists them in functions.h. */

#include <poll.h>
#include <sys/select.h>

/* None has more than six arguments, and each argument and result fits an integer register. */
#define FORWARD(name)                                             \
    long verbcore_##name(long, long, long, long, long, long);     \
    long name(long a, long b, long c, long d, long e, long f) {   \
        return verbcore_##name(a, b, c, d, e, f);                 \
    }

#include "functions.h"

int rpoll(struct pollfd *descriptors, nfds_t count, int timeout) {
    return poll(descriptors, count, timeout);
}

int rselect(int count, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *timeout) {
    return select(count, reads, writes, errors, timeout);
}
