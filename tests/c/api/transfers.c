// One-sided transfers, tagged messages, and a node's registered buffers and peers.
#define _POSIX_C_SOURCE 200809L
#include <poll.h>

#include "test.h"

enum { PAGE = 4096, PAGES = 64, SIZE = PAGE * PAGES };
static const verbcore_options soft = {.size = sizeof soft, .device = "soft", .timeout = VERBCORE_MS(60000)};
static uint8_t memory[2][SIZE];
static verbcore_piece reversed[PAGES];
static char address[VERBCORE_ADDRESS_SIZE];

static verbcore_mr_spec spec_of(int side, uint32_t access) {
    return (verbcore_mr_spec){.size = sizeof(verbcore_mr_spec), .start = memory[side], .length = SIZE, .access = access};
}

// Fills the first side's pages with their numbers, and gives a batch that turns their order round.
static verbcore_batch prepare(uint32_t direction) {
    memset(memory[1], 0xff, SIZE);
    for (int page = 0; page < PAGES; page++) {
        memset(memory[0] + page * PAGE, page, PAGE);
        reversed[page] = (verbcore_piece){(uint64_t)page * PAGE, (uint64_t)(PAGES - 1 - page) * PAGE, PAGE};
    }
    verbcore_batch batch = {.size = sizeof batch, .pieces = reversed, .piece_count = PAGES, .direction = direction};
    batch.notice = "done", batch.notice_length = 4;
    return batch;
}

static void assert_reversed(void) {
    for (int at = 0; at < SIZE; at++) ASSERT(memory[1][at] == PAGES - 1 - at / PAGE);
}

static bool admit_all_but_3(void *context, const verbcore_identity *caller) {
    ++*(int *)context;
    return caller->bytes[0] != 3;
}

static void nodes(void) {
    verbcore_identity names[3] = {{1, {1}}, {1, {2}}, {1, {3}}}, peers[2];
    verbcore_node *server, *client, *stranger;
    int asked = 0;
    OK(verbcore_node_bind_admitting("127.0.0.1:0", &names[0], &soft, admit_all_but_3, &asked, &server, &error));
    OK(verbcore_node_address(server, address, sizeof address, &error));
    OK(verbcore_node_bind("127.0.0.1:0", &names[1], &soft, &client, &error));
    OK(verbcore_node_bind("127.0.0.1:0", &names[2], &soft, &stranger, &error));
    OK(verbcore_node_add_peer(client, &names[0], address, &error));
    OK(verbcore_node_add_peer(stranger, &names[0], address, &error));
    GIVES(VERBCORE_ERROR_DISCONNECTED, "", verbcore_node_connect(stranger, &names[0], &error));
    OK(verbcore_node_close(stranger, &error));

    verbcore_batch batch = prepare(VERBCORE_TRANSFER_READ);
    verbcore_mr_spec specs[2] = {spec_of(0, VERBCORE_ACCESS_REMOTE_READ), spec_of(1, 0)};
    verbcore_transfer *transfer;
    OK(verbcore_node_expose(server, &specs[0], &names[1], &batch.remote, &error));
    GIVES(VERBCORE_ERROR_INVALID, "description", verbcore_node_start_transfer(client, &names[0], &batch, &transfer, &error));
    OK(verbcore_node_expose(client, &specs[1], NULL, &batch.local, &error));
    uint64_t length;
    uint32_t access, liveness;
    OK(verbcore_region_query(&batch.remote, &length, &access, &error));
    ASSERT(length == SIZE && access == VERBCORE_ACCESS_REMOTE_READ);
    OK(verbcore_node_start_transfer(client, &names[0], &batch, &transfer, &error));
    OK(verbcore_transfer_wait(transfer, soft.timeout, &error));
    OK(verbcore_transfer_close(transfer, &error));
    GIVES(VERBCORE_ERROR_STALE, "transfer", verbcore_transfer_wait(transfer, 0, &error));
    assert_reversed();
    verbcore_node_event event = VERBCORE_INIT(verbcore_node_event);
    OK(verbcore_node_next_event(server, &event, &error));
    ASSERT(event.kind == VERBCORE_NODE_EVENT_CONNECTED && event.peer.bytes[0] == 2);
    OK(verbcore_node_next_event(server, &event, &error));
    ASSERT(event.kind == VERBCORE_NODE_EVENT_NOTICE && event.notice_length == 4 && memcmp(event.notice, "done", 4) == 0);

    batch.direction = VERBCORE_TRANSFER_WRITE;
    GIVES(VERBCORE_ERROR_ACCESS, "REMOTE_WRITE", verbcore_node_start_transfer(client, &names[0], &batch, &transfer, &error));
    batch.direction = VERBCORE_TRANSFER_READ;
    OK(verbcore_node_withdraw(server, &batch.remote, &error));
    OK(verbcore_node_start_transfer(client, &names[0], &batch, &transfer, &error));
    GIVES(VERBCORE_ERROR_STALE, "withdrawn", verbcore_transfer_wait(transfer, soft.timeout, &error));
    OK(verbcore_transfer_close(transfer, &error));
    OK(verbcore_node_withdraw(client, &batch.local, &error));

    verbcore_buffer buffers[2] = {{.length = SIZE}, {.length = SIZE}};
    size_t count;
    OK(verbcore_node_register(server, &names[1], &specs[0], &buffers[0].mr, &error));
    OK(verbcore_node_register(client, &names[0], &specs[1], &buffers[1].mr, &error));
    OK(verbcore_node_send_from(server, &names[1], &buffers[0], &error));
    OK(verbcore_node_receive_into(client, &names[0], &buffers[1], &count, &error));
    ASSERT(count == SIZE && memcmp(memory[0], memory[1], SIZE) == 0);
    OK(verbcore_node_drain(server, &error));
    OK(verbcore_node_connected_peers(server, peers, 2, &count, &error));
    OK(verbcore_node_liveness(server, &peers[0], &liveness, &error));
    ASSERT(count == 1 && peers[0].bytes[0] == 2 && liveness != VERBCORE_LIVENESS_DEAD);
    OK(verbcore_node_disconnect(client, &names[0], &error));
    GIVES(VERBCORE_NOTHING, "", verbcore_node_liveness(client, &names[0], &liveness, &error));
    OK(verbcore_node_next_event(server, &event, &error));
    ASSERT(event.kind == VERBCORE_NODE_EVENT_CLOSED);
    OK(verbcore_node_deregister(client, &names[0], buffers[1].mr, &error));
    GIVES(VERBCORE_ERROR_STALE, "region", verbcore_node_deregister(client, &names[0], buffers[1].mr, &error));
    OK(verbcore_node_close(client, &error));
    OK(verbcore_node_close(server, &error));
    ASSERT(asked >= 2);
}

static void connections(void) {
    verbcore_acceptor *acceptor;
    verbcore_connecting *connecting;
    verbcore_connection *ends[2];
    struct pollfd ready = {.events = POLLIN};
    OK(verbcore_acceptor_bind("127.0.0.1:0", &soft, &acceptor, &error));
    OK(verbcore_acceptor_address(acceptor, address, sizeof address, &error));
    OK(verbcore_connecting_start(address, &soft, &connecting, &error));
    OK(verbcore_acceptor_accept(acceptor, &ends[1], &error));
    OK(verbcore_connecting_descriptor(connecting, &ready.fd, &error));
    ASSERT(poll(&ready, 1, 60000) == 1);
    OK(verbcore_connecting_poll(connecting, &ends[0], &error));
    OK(verbcore_connecting_close(connecting, &error));
    OK(verbcore_acceptor_close(acceptor, &error));
    char notice[VERBCORE_NOTICE_SIZE];
    OK(verbcore_connection_peer_address(ends[0], notice, sizeof notice, &error));
    ASSERT(strcmp(notice, address) == 0);

    verbcore_batch batch = prepare(VERBCORE_TRANSFER_WRITE);
    verbcore_mr_spec specs[2] = {spec_of(0, 0), spec_of(1, VERBCORE_ACCESS_REMOTE_WRITE)};
    verbcore_transfer *transfer;
    size_t length;
    OK(verbcore_connection_expose(ends[0], &specs[0], &batch.local, &error));
    OK(verbcore_connection_expose(ends[1], &specs[1], &batch.remote, &error));
    OK(verbcore_connection_start_transfer(ends[0], &batch, &transfer, &error));
    GIVES(VERBCORE_ERROR_INVALID, "capacity", verbcore_connection_next_notice(ends[1], notice, 4, &length, &error));
    OK(verbcore_connection_next_notice(ends[1], notice, sizeof notice, &length, &error));
    ASSERT(length == 4 && memcmp(notice, "done", 4) == 0);
    assert_reversed();
    OK(verbcore_transfer_wait(transfer, soft.timeout, &error));
    OK(verbcore_connection_withdraw(ends[0], &batch.local, &error));
    OK(verbcore_connection_withdraw(ends[1], &batch.remote, &error));

    verbcore_buffer buffers[2] = {{.length = SIZE}, {.length = SIZE}};
    verbcore_label label;
    uint64_t sent, received;
    for (int i = 0; i < 2; i++) OK(verbcore_connection_register_with(ends[i], &specs[i], &buffers[i].mr, &error));
    OK(verbcore_connection_start_send(ends[0], &buffers[0], 42, &sent, &error));
    OK(verbcore_connection_peek(ends[1], &label, &error));
    ASSERT(label.tag == 42 && label.length == SIZE);
    OK(verbcore_connection_start_receive(ends[1], &buffers[1], &label, &received, &error));
    OK(verbcore_connection_complete(ends[1], received, &error));
    OK(verbcore_connection_flush_receipts(ends[1], &error));
    OK(verbcore_connection_complete(ends[0], sent, &error));
    ASSERT(memcmp(memory[0], memory[1], SIZE) == 0);

    uint16_t code;
    uint32_t liveness;
    OK(verbcore_connection_liveness(ends[0], &liveness, &error));
    GIVES(VERBCORE_NOTHING, "", verbcore_connection_abort_code(ends[0], &code, &error));
    OK(verbcore_connection_abort_with_code(ends[1], 7, "enough", &error));
    GIVES(VERBCORE_ERROR_DISCONNECTED, "enough", verbcore_connection_peek(ends[0], &label, &error));
    OK(verbcore_connection_abort_code(ends[0], &code, &error));
    ASSERT(code == 7);
    for (int i = 0; i < 2; i++) GIVES(VERBCORE_ERROR_DISCONNECTED, "", verbcore_connection_close(ends[i], &error));
    // It outlasts its connection.
    OK(verbcore_transfer_wait(transfer, 0, &error));
    OK(verbcore_transfer_close(transfer, &error));
}

void test_transfers(void) {
    nodes();
    connections();
}
