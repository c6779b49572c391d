// What a board with an IP stack needs: a shared link, addresses that change, and a CRC of its own.
#include "test.h"

// 192.0.2.2 asks for 192.0.2.1.
static const uint8_t question[60] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 2, 8, 6, 0, 1, 8, 0, 6, 4, 0, 1,
    2, 0, 0, 0, 0, 2, 192, 0, 2, 2, 0, 0, 0, 0, 0, 0, 192, 0, 2, 1};
static int waiting, passed_on, sent;

static const uint8_t *receive(void *context, size_t *length) {
    (void)context;
    *length = sizeof question;
    return waiting > 0 && waiting-- ? question : NULL;
}

static uint8_t *send_buffer(void *context) { return context; }

static void send(void *context, size_t length) { (void)context, (void)length, sent++; }

static void pass_on(void *context, const uint8_t *frame, size_t length) {
    ASSERT(context && frame == question && length == sizeof question);
    passed_on++;
}

void test_sharing(void) {
    static uint8_t frame[1500 + VERBCORE_FRAME_OVERHEAD], storage[32 * 1024];
    const verbcore_cidr address = {VERBCORE_IPV4(192, 0, 2, 1), 24};
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        // The first release's link ends before `pass_on`.
        verbcore_link link = {.size = is_shared ? sizeof link : offsetof(verbcore_link, pass_on), .context = frame,
            .mtu = 1500, .receive = receive, .send_buffer = send_buffer, .send = send, .pass_on = pass_on};
        verbcore_limits limits = {.size = sizeof limits, .qps = 1, .depth = 1};
        verbcore_soft_config config = {.size = sizeof config, .limits = &limits, .link = &link, .mac = {2, 0, 0, 0, 0, 1}};
        verbcore_device *device;
        verbcore_gid_entry entry;
        OK(verbcore_soft_open(storage, sizeof storage, &config, &device, &error));
        GIVES(VERBCORE_NOTHING, "", verbcore_device_query_gid(device, 1, 0, &entry, &error));
        OK(verbcore_soft_set_addresses(device, &address, 1, NULL, &error));
        waiting = 1, passed_on = sent = 0;
        OK(verbcore_device_progress(device, now, NULL, &error));
        ASSERT(passed_on == is_shared && sent == !is_shared);
        OK(verbcore_device_close(device, &error));
    }
}

// Opens a manager on the first host, and has it call the second, which has none.
static verbcore_cm *start_call(Host *hosts) {
    static uint8_t storage[8 * 1024];
    verbcore_cm_config config = {.size = sizeof config, .connections = 1};
    verbcore_cm *cm;
    verbcore_cm_id id;
    OK(verbcore_cm_open(storage, sizeof storage, hosts[0].device, &config, &cm, &error));
    verbcore_qp qp = new_qp(hosts[0].device, VERBCORE_RC, &(verbcore_qp_spec){0});
    OK(verbcore_cm_connect(cm, now, &hosts[1].source.gid, 7174, qp, NULL, 0, NULL, &id, &error));
    return cm;
}

void test_addresses(void) {
    Host *hosts = hosts_open();
    verbcore_device *device = hosts[0].device;
    verbcore_cm *cm = start_call(hosts);
    const verbcore_cidr addresses[3] = {{VERBCORE_IPV4(192, 0, 2, 9), 24}, {{{0xfd, [15] = 9}}, 64}};
    const verbcore_gid far = VERBCORE_IPV4(10, 0, 0, 1), near = VERBCORE_IPV4(192, 0, 2, 254);
    verbcore_event event = VERBCORE_INIT(verbcore_event);
    GIVES(VERBCORE_ERROR_INVALID, "more than two", verbcore_soft_set_addresses(device, addresses, 3, NULL, &error));
    GIVES(VERBCORE_ERROR_INVALID, "all zeros", verbcore_soft_set_addresses(device, addresses + 1, 2, NULL, &error));
    GIVES(VERBCORE_ERROR_INVALID, "gateway", verbcore_soft_set_addresses(device, addresses, 1, &far, &error));
    GIVES(VERBCORE_NOTHING, "", verbcore_device_poll_event(device, &event, &error));

    OK(verbcore_soft_set_addresses(device, addresses, 2, &near, &error));
    OK(verbcore_device_poll_event(device, &event, &error));
    ASSERT(event.kind == VERBCORE_EVENT_GID_CHANGED && event.port == 1);
    for (uint8_t i = 0; i < 2; i++) {
        verbcore_gid_entry entry;
        OK(verbcore_device_query_gid(device, 1, i, &entry, &error));
        ASSERT(memcmp(&entry.slot.gid, &addresses[i].address, 16) == 0);
    }
    verbcore_cm_event end = VERBCORE_INIT(verbcore_cm_event);
    GIVES(VERBCORE_OK, "address has changed", verbcore_cm_poll(cm, now, &end, NULL, &error));
    ASSERT(end.kind == VERBCORE_CM_ENDED && end.result == VERBCORE_ERROR_NO_PATH);
    OK(verbcore_cm_close(cm, &error));
    hosts_close(hosts);

#ifdef VERBCORE_HOSTED
    OK(verbcore_device_open(NULL, &device, &error));
    GIVES(VERBCORE_ERROR_UNSUPPORTED, "verbcore_soft_open", verbcore_soft_set_addresses(device, NULL, 0, NULL, &error));
    OK(verbcore_device_close(device, &error));
#endif
}

static size_t summed;

static uint32_t bitwise_crc(uint32_t so_far, const uint8_t *bytes, size_t length) {
    uint32_t crc = ~so_far;
    for (summed += length; length--;) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1) * 0xedb88320u;
    }
    return ~crc;
}

static uint32_t forgetful_crc(uint32_t so_far, const uint8_t *bytes, size_t length) {
    (void)so_far;
    return bitwise_crc(0, bytes, length);
}

void test_crc(void) {
    GIVES(VERBCORE_ERROR_INVALID, "0xcbf43926", verbcore_set_crc32(forgetful_crc, &error));
    OK(verbcore_set_crc32(bitwise_crc, &error));
    Host *hosts = hosts_open();
    verbcore_cm *cm = start_call(hosts);
    summed = 0;
    for (int turn = 0; turn < 3; turn++) hosts_turn(hosts);
    // Each side has summed the request once: 8 bytes of ones, 48 of headers, and 256 of message.
    ASSERT(summed == 2 * (8 + 48 + 256));
    OK(verbcore_cm_close(cm, &error));
    hosts_close(hosts);
}
