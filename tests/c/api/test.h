// What the tests of the C API share.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verbcore.h>

#define FAIL(...) (fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), fprintf(stderr, __VA_ARGS__), exit(1))
#define ASSERT(condition) ((condition) ? (void)0 : FAIL("not true: %s\n", #condition))

// The call takes `&error`, and must return `code`. After a failure the message must have `words`.
#define GIVES(code_, words, call)                                                                      \
    do {                                                                                               \
        verbcore_error error = {0, 0, ""};                                                             \
        verbcore_result got = (call);                                                                  \
        if (got != (code_) || (got < 0 && error.code != got) || !strstr(error.message, words))         \
            FAIL("%s gave %d, not %s: %s\n", #call, got, #code_, error.message);                       \
    } while (0)
#define OK(call) GIVES(VERBCORE_OK, "", call)

// Two software devices in lent storage, 192.0.2.1 and 192.0.2.2, on a cable in memory and a virtual clock.
typedef struct Host {
    verbcore_device *device;
    verbcore_gid_slot source;
    void *storage;
    struct Host *other;
    struct {
        uint8_t bytes[1500 + VERBCORE_FRAME_OVERHEAD];
        size_t length;
    } inbox[64];
    size_t taken, put;
    // If it is set, the link calls its own device, as an interrupt would, and leaves the result here.
    verbcore_result *reentry;
} Host;

extern uint64_t now;
Host *hosts_open(void);
// Lets a moment pass.
void hosts_turn(Host *hosts);
void hosts_close(Host *hosts);
// A queue pair in RESET with its own domain and queue, which `spec` gets.
verbcore_qp new_qp(verbcore_device *device, uint32_t transport, verbcore_qp_spec *spec);

void test_every_null(void);
void test_misuse(void);
void test_driver(void);
void test_verbs(void);
void test_policy(void);
void test_cm(void);
void test_peer_table(void);
void test_team(void);
void test_orphans(void);
void test_conformance(void);
void test_reactor(void);
void test_hosted(void);
void test_transfers(void);
void test_group(void);
void test_sharing(void);
void test_addresses(void);
void test_crc(void);
