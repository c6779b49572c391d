#define _GNU_SOURCE
#include "platform.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { SECOND = 1000000000 };

static int tap;

__attribute__((constructor)) static void print_by_lines(void) { setlinebuf(stdout); }

void fail(const char *why) { errx(1, "%s", why); }

uint64_t clock_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

void get_entropy(void *into, size_t length) {
    if (getentropy(into, length) < 0) err(1, "cannot get entropy");
}

void tap_open(const char *name) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (tap < 0 || ioctl(tap, TUNSETIFF, &request) < 0) err(1, "cannot open the tap %s", name);
}

size_t tap_read(uint8_t *into, size_t room) {
    ssize_t length = read(tap, into, room);
    if (length < 0 && errno != EAGAIN) err(1, "cannot read the tap");
    return length < 0 ? 0 : (size_t)length;
}

// A frame that the tap refuses is lost, as on a cable.
void tap_write(const uint8_t *frame, size_t length) {
    if (write(tap, frame, length) < 0) warn("a frame is lost");
}

void tap_wait(uint64_t deadline) {
    uint64_t now = clock_ns(), left = deadline > now ? deadline - now : 0;
    struct timespec timeout = {(time_t)(left / SECOND), (long)(left % SECOND)};
    ppoll(&(struct pollfd){.fd = tap, .events = POLLIN}, 1, &timeout, NULL);
}
