// Uses each part of the C API as a program would. It prints nothing but the names of the tests.
#include "test.h"

static bool heard_refusal, heard_device;

static void listen_to_log(void *context, uint32_t level, const char *line) {
    ASSERT(context == &heard_refusal);
    if (level == VERBCORE_LOG_DEBUG && strstr(line, "the hooks are set already")) heard_refusal = true;
    if (level == VERBCORE_LOG_INFO && strstr(line, "software device")) heard_device = true;
}

static void test_hooks(void) {
    verbcore_hooks hooks = {sizeof hooks, &heard_refusal, VERBCORE_LOG_DEBUG, listen_to_log, NULL};
    OK(verbcore_set_hooks(&hooks, &error));
    GIVES(VERBCORE_ERROR_IN_USE, "already", verbcore_set_hooks(&hooks, &error));
    verbcore_device *device;
    OK(verbcore_device_open(NULL, &device, &error));
    OK(verbcore_device_close(device, &error));
    ASSERT(heard_refusal && heard_device);
}

#define RUN(test) (test(), puts("ok      " #test))

int main(void) {
    ASSERT(strcmp(verbcore_version(), VERSION) == 0);
    RUN(test_every_null);
    RUN(test_misuse);
    RUN(test_driver);
    RUN(test_verbs);
    RUN(test_policy);
    RUN(test_cm);
    RUN(test_peer_table);
    RUN(test_team);
    RUN(test_orphans);
    RUN(test_conformance);
    RUN(test_reactor);
    RUN(test_hosted);
    RUN(test_transfers);
    RUN(test_group);
    RUN(test_sharing);
    RUN(test_addresses);
    // Its slow CRC stays.
    RUN(test_crc);
    RUN(test_hooks);
    return 0;
}
