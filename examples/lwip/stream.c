#include "stream.h"

#include <inttypes.h>

#include "platform.h"

enum { FRAME = 4096, BETWEEN_CALLS_MS = 100 };

static verbcore_device *device;
static verbcore_cm *cm;
static verbcore_gid receiver;
static uint16_t receiver_port;
static verbcore_qp_spec spec = {.size = sizeof spec, .transport = VERBCORE_RC, .send_depth = 2, .recv_depth = 1};
static verbcore_mr mr;
static uint8_t buffers[2][FRAME], cm_storage[8 * 1024];

static enum { IDLE, CALLING, CONNECTED } state;
static verbcore_cm_id id;
static verbcore_qp qp;
static uint64_t next_call;
// Counts of frames, which wrap.
static uint32_t acknowledged, posted;

static void put_little_endian(uint8_t *bytes, uint32_t word) {
    for (int i = 0; i < 4; i++) bytes[i] = (uint8_t)(word >> 8 * i);
}

// Stands in for a sensor. The receiver checks each word.
static void capture(uint32_t number, uint8_t *frame) {
    for (uint32_t i = 0; i < FRAME / 4; i++) put_little_endian(frame + 4 * i, number + i * 0x9e3779b9u);
}

static bool next_completion(verbcore_completion *completion) {
    size_t count;
    MUST(verbcore_cq_poll(device, spec.send_cq, completion, 1, &count, &error));
    return count > 0;
}

static void hang_up(uint64_t now, const char *why) {
    printf("stopped at frame %" PRIu32 ": %s\n", acknowledged, why);
    MUST(verbcore_cm_disconnect(cm, now, id, &error));
    MUST(verbcore_qp_destroy(device, qp, &error));
    // What the queue pair left behind must not be taken for the next one's.
    while (next_completion(&(verbcore_completion){0})) continue;
    state = IDLE;
    posted = acknowledged;
    next_call = now + VERBCORE_MS(BETWEEN_CALLS_MS);
}

static void call(uint64_t now) {
    uint8_t first_frame[4];
    put_little_endian(first_frame, acknowledged);
    MUST(verbcore_qp_create(device, &spec, &qp, &error));
    state = CALLING;
    verbcore_error why;
    if (verbcore_cm_connect(cm, now, &receiver, receiver_port, qp, first_frame, 4, NULL, &id, &why) < 0) {
        hang_up(now, why.message);
    }
}

static void send_next(void) {
    capture(posted, buffers[posted % 2]);
    verbcore_sge sge = {mr, posted % 2 * FRAME, FRAME};
    verbcore_send request = {.id = posted++, .opcode = VERBCORE_OP_SEND, .sges = &sge, .sge_count = 1};
    MUST(verbcore_qp_post_send(device, qp, &request, 1, NULL, &error));
}

void stream_start(verbcore_device *its_device, verbcore_gid address, uint16_t port) {
    device = its_device;
    receiver = address;
    receiver_port = port;
    // A connection that is closing keeps its place until the peer has answered.
    verbcore_cm_config config = {.size = sizeof config, .connections = 2};
    get_entropy(config.seed, sizeof config.seed);
    MUST(verbcore_cm_open(cm_storage, sizeof cm_storage, device, &config, &cm, &error));
    MUST(verbcore_pd_create(device, &spec.pd, &error));
    MUST(verbcore_cq_create(device, 2, &spec.send_cq, &error));
    MUST(verbcore_mr_register(device, spec.pd, buffers, sizeof buffers, 0, &mr, &error));
}

uint64_t stream_poll(uint64_t now, bool has_address) {
    uint64_t deadline;
    verbcore_error why;
    verbcore_cm_event event = VERBCORE_INIT(verbcore_cm_event);
    verbcore_result polled = verbcore_cm_poll(cm, now, &event, &deadline, &why);
    if (polled < 0) fail(why.message);
    if (event.kind == VERBCORE_CM_CONNECTED) state = CONNECTED;
    if (event.kind == VERBCORE_CM_ENDED) hang_up(now, event.result < 0 ? why.message : "the peer disconnected");

    for (verbcore_completion completion; next_completion(&completion);) {
        if (verbcore_status_check(completion.status, &why) < 0) hang_up(now, why.message);
        else acknowledged++;
    }
    if (state == CONNECTED && posted - acknowledged < 2) {
        send_next();
        return now;
    }
    if (state == IDLE && has_address && now >= next_call) {
        call(now);
        return now;
    }
    return now < next_call && next_call < deadline ? next_call : deadline;
}
