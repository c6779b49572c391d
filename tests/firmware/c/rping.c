// In each round the client names a source, which this READs, and a sink, to which it WRITEs the same text.
#include "rping.h"

#include "board.h"

enum { DEPTH = 4 };

static verbcore_device *device;
static verbcore_cm *cm;
static verbcore_qp_spec spec = {.size = sizeof spec, .transport = VERBCORE_RC, .send_depth = DEPTH, .recv_depth = 1};
static verbcore_mr mr;

static struct memory {
    // An address, a key and a length, all big-endian.
    uint8_t incoming[16];
    uint8_t go_ahead[16];
    uint8_t text[4096];
} memory;

static struct {
    bool is_present, names_sink;
    verbcore_cm_id id;
    verbcore_qp qp;
    uint32_t length, rounds;
} client;

static uint64_t big_endian(const uint8_t *bytes, size_t length) {
    uint64_t value = 0;
    while (length--) value = value << 8 | *bytes++;
    return value;
}

static void post_receive(void) {
    verbcore_sge sge = {mr, offsetof(struct memory, incoming), sizeof memory.incoming};
    MUST(verbcore_qp_post_recv(device, client.qp, &(verbcore_recv){.sges = &sge, .sge_count = 1}, 1, NULL, NULL));
}

// A client that does not wait for its turn can fill the queue.
static bool post(uint8_t opcode, size_t offset, uint32_t length) {
    verbcore_sge sge = {mr, offset, length};
    verbcore_remote remote = {big_endian(memory.incoming, 8), (uint32_t)big_endian(memory.incoming + 8, 4)};
    verbcore_send request = {.opcode = opcode, .sges = &sge, .sge_count = 1, .remote = remote};
    return verbcore_qp_post_send(device, client.qp, &request, 1, NULL, NULL) == VERBCORE_OK;
}

static bool go_ahead(void) { return post(VERBCORE_OP_SEND, offsetof(struct memory, go_ahead), sizeof memory.go_ahead); }

static bool answer(void) {
    post_receive();
    uint32_t length = (uint32_t)big_endian(memory.incoming + 12, 4);
    client.names_sink = !client.names_sink;
    if (client.names_sink) {
        client.length = length;
        return length <= sizeof memory.text && post(VERBCORE_OP_READ, offsetof(struct memory, text), length);
    }
    client.rounds++;
    // The SEND cannot overtake the WRITE.
    return post(VERBCORE_OP_WRITE, offsetof(struct memory, text), client.length) && go_ahead();
}

static void part(void) {
    MUST(verbcore_qp_destroy(device, client.qp, NULL));
    // What the queue pair left behind must not be taken for the next client's.
    client.is_present = false;
    while (rping_poll(0)) continue;
    board_print("served ");
    board_print_number(client.rounds);
    board_print(" rounds; deepest stack: ");
    board_print_number(board_deepest_stack());
    board_print("\n");
}

void rping_start(verbcore_device *its_device, verbcore_cm *its_cm) {
    device = its_device;
    cm = its_cm;
    MUST(verbcore_pd_create(device, &spec.pd, NULL));
    MUST(verbcore_cq_create(device, DEPTH + 1, &spec.send_cq, NULL));
    MUST(verbcore_mr_register(device, spec.pd, &memory, sizeof memory, VERBCORE_ACCESS_LOCAL_WRITE, &mr, NULL));
}

void rping_handle(uint64_t now, const verbcore_cm_event *event) {
    if (event->kind == VERBCORE_CM_ENDED && client.is_present && event->id == client.id) part();
    if (event->kind != VERBCORE_CM_REQUEST) return;
    if (client.is_present) {
        // A client that died says no farewell, so the newest wins.
        MUST(verbcore_cm_disconnect(cm, now, client.id, NULL));
        part();
    }
    client.is_present = true;
    client.names_sink = false;
    client.id = event->id;
    client.rounds = 0;
    MUST(verbcore_qp_create(device, &spec, &client.qp, NULL));
    static const verbcore_qp_attrs init = {
        .size = sizeof init,
        .mask = VERBCORE_ATTR_STATE | VERBCORE_ATTR_PORT | VERBCORE_ATTR_PKEY_INDEX | VERBCORE_ATTR_ACCESS_FLAGS,
        .state = VERBCORE_QP_INIT,
        .port = 1,
    };
    MUST(verbcore_qp_modify(device, client.qp, &init, NULL));
    post_receive();
    if (verbcore_cm_accept(cm, now, client.id, client.qp, NULL, 0, NULL, NULL) < 0) {
        MUST(verbcore_cm_disconnect(cm, now, client.id, NULL));
        part();
    }
}

bool rping_poll(uint64_t now) {
    verbcore_completion completion;
    size_t count;
    MUST(verbcore_cq_poll(device, spec.send_cq, &completion, 1, &count, NULL));
    if (count == 0 || !client.is_present) return count > 0;
    bool goes_on = verbcore_status_check(completion.status, NULL) == VERBCORE_OK;
    if (goes_on && completion.opcode == VERBCORE_OP_RECV) {
        MUST(verbcore_cm_confirm(cm, client.id, NULL));
        goes_on = completion.length == sizeof memory.incoming && answer();
    } else if (goes_on && completion.opcode == VERBCORE_OP_READ) {
        goes_on = go_ahead();
    }
    if (!goes_on) {
        MUST(verbcore_cm_disconnect(cm, now, client.id, NULL));
        part();
    }
    return true;
}
