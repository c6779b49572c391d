// A table that contradicts itself is refused when it is opened, and a driver's words reach the program.
#include "test.h"

// It stands for callbacks that are never reached.
static void unreached(void) { FAIL("a callback has run\n"); }
#define UNREACHED(field) (memcpy(&(field), &(void (*)(void)){unreached}, sizeof(field)))

static verbcore_result answer = VERBCORE_ERROR_DEVICE;

static verbcore_result create_queue(void *context, verbcore_cq cq, uint32_t depth) {
    return (void)context, (void)cq, (void)depth, answer;
}

// The second completion has no opcode.
static verbcore_result garble(void *context, verbcore_cq cq, verbcore_completion *completion) {
    static int polls;
    completion->opcode = polls == 0 ? VERBCORE_OP_SEND : 0;
    return (void)context, (void)cq, polls++ < 2 ? VERBCORE_OK : VERBCORE_NOTHING;
}

static const char *explain(void *context, verbcore_result code) {
    return (void)context, (void)code, "the firmware is asleep; wake it";
}

void test_driver(void) {
    verbcore_device_info info = {.size = sizeof info, .name = "acme0", .ports = 1, .features = VERBCORE_FEATURE_RC,
        .max_pds = 1, .max_regions = 1, .max_cqs = 1, .max_cq_depth = 1, .region_alignment = 64};
    verbcore_driver driver = {.size = sizeof driver, .info = &info, .cq_create = create_queue, .cq_poll = garble,
        .explain = explain};
    static uint8_t storage[4096];
    verbcore_device *device;
#define OPEN verbcore_driver_open(storage, sizeof storage, &driver, &device, &error)
    GIVES(VERBCORE_ERROR_INVALID, "driver->query_port is not set", OPEN);
    UNREACHED(driver.query_port), UNREACHED(driver.query_gid), UNREACHED(driver.mr_register);
    UNREACHED(driver.mr_deregister), UNREACHED(driver.qp_create);
    UNREACHED(driver.qp_destroy), UNREACHED(driver.qp_modify), UNREACHED(driver.qp_state);
    UNREACHED(driver.qp_post_send), UNREACHED(driver.qp_post_recv), UNREACHED(driver.cq_arm);
    GIVES(VERBCORE_ERROR_INVALID, "driver->poll_event is not set", OPEN);
    UNREACHED(driver.poll_event);
    info.features |= VERBCORE_FEATURE_READ;
    GIVES(VERBCORE_ERROR_INVALID, "max_rd_atomic", OPEN);
    info.max_rd_atomic = info.max_dest_rd_atomic = 1;
    OK(OPEN);

    verbcore_cq cq;
    verbcore_pd pd;
    verbcore_mr mr;
    GIVES(VERBCORE_ERROR_DEVICE, "completion queue: the firmware is asleep", verbcore_cq_create(device, 1, &cq, &error));
    // A driver may pass on an errno, and EPERM is 1.
    for (answer = 2; answer > 0; answer--) GIVES(VERBCORE_ERROR_DEVICE, "asleep", verbcore_cq_create(device, 1, &cq, &error));
    OK(verbcore_cq_create(device, 1, &cq, &error));
    verbcore_completion completions[2];
    size_t count;
    OK(verbcore_cq_poll(device, cq, completions, 2, &count, &error));
    ASSERT(count == 1);
    GIVES(VERBCORE_ERROR_DEVICE, "opcode", verbcore_cq_poll(device, cq, completions, 2, &count, &error));
    OK(verbcore_pd_create(device, &pd, &error));
    uint64_t memory[2];
    GIVES(VERBCORE_ERROR_INVALID, "region_alignment", verbcore_mr_register(device, pd, (char *)memory + 1, 8, 0, &mr, &error));
    OK(verbcore_device_close(device, &error));
}
