// What a board's hardware would supply: a controller, a clock and entropy. Here Linux does.
#pragma once
#include <stdio.h>
#include <verbcore.h>

// The call takes `&error`.
#define MUST(call)                            \
    do {                                      \
        verbcore_error error;                 \
        if ((call) < 0) fail(error.message);  \
    } while (0)

__attribute__((noreturn)) void fail(const char *why);
uint64_t clock_ns(void);
void get_entropy(void *into, size_t length);

void tap_open(const char *name);
// Returns the next frame's length, or 0.
size_t tap_read(uint8_t *into, size_t room);
void tap_write(const uint8_t *frame, size_t length);
// Sleeps until a frame waits, or until this time of `clock_ns`.
void tap_wait(uint64_t deadline);
