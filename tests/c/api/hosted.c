// Devices, connections and nodes on loopback, as a guest in a program with the default signal handlers.
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "test.h"

static const verbcore_options soft = {.size = sizeof soft, .device = "soft", .timeout = VERBCORE_MS(60000)};
static char address[VERBCORE_ADDRESS_SIZE];

static void devices(void) {
    verbcore_device *first, *second;
    verbcore_options wrong = {.size = sizeof wrong, .device = "nothing0"};
    GIVES(VERBCORE_ERROR_DEVICE, "", verbcore_device_open(&wrong, &first, &error));
    OK(verbcore_device_open(&soft, &first, &error));
    OK(verbcore_device_close(first, &error));
    // It may get the slot of the first.
    OK(verbcore_device_open(&soft, &second, &error));
    verbcore_cq cq;
    GIVES(VERBCORE_ERROR_STALE, "closed", verbcore_cq_create(first, 1, &cq, &error));
    GIVES(VERBCORE_ERROR_STALE, "group", verbcore_group_close((verbcore_group *)second, &error));
    GIVES(VERBCORE_ERROR_STALE, "manager", verbcore_cm_close((verbcore_cm *)second, &error));
    OK(verbcore_cq_create(second, 1, &cq, &error));
    size_t count = 1;
    verbcore_completion completion;
    OK(verbcore_cq_wait(second, cq, VERBCORE_MS(1), &completion, 1, &count, &error));
    ASSERT(count == 0);
    GIVES(VERBCORE_NOTHING, "", verbcore_device_wait_event(second, 0, &(verbcore_event)VERBCORE_INIT(verbcore_event), &error));
    OK(verbcore_device_close(second, &error));

    verbcore_limits limits = {.size = sizeof limits, .max_inline = 512};
    verbcore_options roomy = {.size = sizeof roomy, .device = "soft", .limits = &limits};
    verbcore_device_info info = VERBCORE_INIT(verbcore_device_info);
    OK(verbcore_device_open(&roomy, &first, &error));
    OK(verbcore_device_query(first, &info, &error));
    ASSERT(info.max_inline == 512 && info.max_qps == 16384);
    new_qp(first, VERBCORE_RC, &(verbcore_qp_spec){0});
    OK(verbcore_device_close(first, &error));
}

static void *call(void *connection) {
    OK(verbcore_connection_connect(address, &soft, connection, &error));
    return NULL;
}

static void *wait_for_cancel(void *connection) {
    size_t length;
    GIVES(VERBCORE_ERROR_CANCELLED, "cancelled", verbcore_connection_receive(connection, NULL, 0, &length, &error));
    return NULL;
}

static void connections(void) {
    verbcore_acceptor *acceptor;
    verbcore_connection *ends[2];
    OK(verbcore_acceptor_bind("127.0.0.1:0", &soft, &acceptor, &error));
    GIVES(VERBCORE_ERROR_TOO_LONG, "larger", verbcore_acceptor_address(acceptor, address, 4, &error));
    OK(verbcore_acceptor_address(acceptor, address, sizeof address, &error));
    verbcore_error taken;
    verbcore_listener *listener;
    ASSERT(verbcore_listener_bind(address, &soft, &listener, &taken) == VERBCORE_ERROR_SYSTEM && taken.os_error != 0);
    OK(verbcore_acceptor_cancel(acceptor, &error));
    GIVES(VERBCORE_ERROR_CANCELLED, "", verbcore_acceptor_accept(acceptor, &ends[1], &error));
    pthread_t thread;
    pthread_create(&thread, NULL, call, &ends[0]);
    OK(verbcore_acceptor_accept(acceptor, &ends[1], &error));
    pthread_join(thread, NULL);
    verbcore_connection *nobody;
    OK(verbcore_acceptor_set_timeout(acceptor, 0, &error));
    GIVES(VERBCORE_ERROR_TIMEOUT, "", verbcore_acceptor_accept(acceptor, &nobody, &error));
    OK(verbcore_acceptor_close(acceptor, &error));

    pthread_create(&thread, NULL, wait_for_cancel, ends[1]);
    OK(verbcore_connection_cancel(ends[1], &error));
    pthread_join(thread, NULL);

    static uint8_t memory[2][100000];
    verbcore_buffer buffers[2] = {{.length = 99999, .offset = 1}, {.length = 100000}};
    for (int i = 0; i < 2; i++) OK(verbcore_connection_register(ends[i], memory[i], 100000, &buffers[i].mr, &error));
    for (size_t i = 0; i < 100000; i++) memory[0][i] = (uint8_t)(i % 251);
    struct pollfd readable = {.events = POLLIN};
    size_t length;
    OK(verbcore_connection_descriptor(ends[1], &readable.fd, &error));
    OK(verbcore_connection_send_from(ends[0], &buffers[0], &error));
    ASSERT(poll(&readable, 1, 60000) == 1);
    OK(verbcore_connection_receive_into(ends[1], &buffers[1], &length, &error));
    ASSERT(length == 99999 && memcmp(memory[0] + 1, memory[1], length) == 0);
    OK(verbcore_connection_drain(ends[0], &error));
    OK(verbcore_connection_deregister(ends[0], buffers[0].mr, &error));
    OK(verbcore_connection_finish(ends[0], &error));
    GIVES(VERBCORE_END, "", verbcore_connection_receive(ends[1], NULL, 0, &length, &error));

    OK(verbcore_connection_set_timeout(ends[0], 0, &error));
    GIVES(VERBCORE_ERROR_TIMEOUT, "", verbcore_connection_receive(ends[0], NULL, 0, &length, &error));
    OK(verbcore_connection_set_timeout(ends[0], soft.timeout, &error));
    OK(verbcore_connection_abort(ends[1], "the disk is full", &error));
    GIVES(VERBCORE_ERROR_DISCONNECTED, "the disk is full", verbcore_connection_close(ends[0], &error));
    GIVES(VERBCORE_ERROR_DISCONNECTED, "", verbcore_connection_close(ends[1], &error));
    GIVES(VERBCORE_ERROR_STALE, "closed", verbcore_connection_drain(ends[0], &error));
}

static const verbcore_options managed = {
    .size = sizeof managed, .device = "soft", .timeout = VERBCORE_MS(60000), .flags = VERBCORE_VIA_CM};

static void *call_manager(void *connection) {
    OK(verbcore_connection_connect(address, &managed, connection, &error));
    return NULL;
}

// These connections share a device, which must not keep the regions of one that has closed.
static void managed_connections(void) {
    verbcore_acceptor *acceptor;
    verbcore_connection *callers[2], *accepted[2];
    OK(verbcore_acceptor_bind("127.0.0.1:0", &managed, &acceptor, &error));
    OK(verbcore_acceptor_address(acceptor, address, sizeof address, &error));
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, call_manager, &callers[i]);
        OK(verbcore_acceptor_accept(acceptor, &accepted[i], &error));
        pthread_join(thread, NULL);
    }
    static uint8_t memory[64];
    verbcore_buffer buffer = {.length = sizeof memory};
    OK(verbcore_connection_register(accepted[0], memory, sizeof memory, &buffer.mr, &error));
    for (int i = 0; i < 2; i++) {
        OK(verbcore_connection_abort(callers[i], "enough", &error));
        GIVES(VERBCORE_ERROR_DISCONNECTED, "", verbcore_connection_close(accepted[i], &error));
        GIVES(VERBCORE_ERROR_DISCONNECTED, "", verbcore_connection_close(callers[i], &error));
        if (i == 0) GIVES(VERBCORE_ERROR_STALE, "region", verbcore_connection_send_from(accepted[1], &buffer, &error));
    }
    OK(verbcore_acceptor_close(acceptor, &error));
}

static void *meet_and_leave(void *unused) {
    verbcore_peer *peer;
    OK(verbcore_peer_connect(address, &soft, &peer, &error));
    OK(verbcore_peer_send(peer, "bye", 4, &error));
    OK(verbcore_peer_close(peer, &error));
    return unused;
}

// A write to a closed stream must be an error, and not a SIGPIPE.
static void peers(void) {
    verbcore_listener *listener;
    verbcore_peer *peer;
    pthread_t thread;
    OK(verbcore_listener_bind("127.0.0.1:0", &soft, &listener, &error));
    OK(verbcore_listener_address(listener, address, sizeof address, &error));
    pthread_create(&thread, NULL, meet_and_leave, NULL);
    OK(verbcore_listener_accept(listener, &peer, &error));
    pthread_join(thread, NULL);
    char text[4];
    size_t length;
    GIVES(VERBCORE_ERROR_TOO_LONG, "4 bytes", verbcore_peer_receive(peer, text, 3, &length, &error));
    OK(verbcore_peer_receive(peer, text, length, &length, &error));
    ASSERT(strcmp(text, "bye") == 0);
    for (int failures = 0, tries = 0; failures < 3; tries++) {
        failures += verbcore_peer_send(peer, "?", 1, NULL) == VERBCORE_ERROR_DISCONNECTED;
        ASSERT(tries < 10000);
    }
    OK(verbcore_peer_close(peer, &error));
    OK(verbcore_listener_close(listener, &error));
}

static void *meet(void *peer) {
    OK(verbcore_peer_connect(address, &soft, peer, &error));
    return NULL;
}

static void peers_in_an_event_loop(void) {
    verbcore_listener *listener;
    verbcore_peer *caller, *accepted;
    struct pollfd calls = {.events = POLLIN}, messages = {.events = POLLIN};
    OK(verbcore_listener_bind("127.0.0.1:0", &soft, &listener, &error));
    OK(verbcore_listener_address(listener, address, sizeof address, &error));
    OK(verbcore_listener_set_timeout(listener, 0, &error));
    OK(verbcore_listener_descriptor(listener, &calls.fd, &error));
    ASSERT(poll(&calls, 1, 0) == 0);
    pthread_t thread;
    pthread_create(&thread, NULL, meet, &caller);
    for (verbcore_result result; (result = verbcore_listener_accept(listener, &accepted, NULL)) != VERBCORE_OK;) {
        ASSERT(result == VERBCORE_ERROR_TIMEOUT && poll(&calls, 1, 60000) == 1);
    }
    pthread_join(thread, NULL);

    char text[3];
    size_t length;
    OK(verbcore_peer_set_receive_timeout(accepted, 0, &error));
    OK(verbcore_peer_descriptor(accepted, &messages.fd, &error));
    GIVES(VERBCORE_ERROR_TIMEOUT, "no message", verbcore_peer_receive(accepted, text, 3, &length, &error));
    ASSERT(poll(&messages, 1, 0) == 0);
    OK(verbcore_peer_send(caller, "hi", 3, &error));
    ASSERT(poll(&messages, 1, 60000) == 1 && poll(&calls, 1, 0) == 0);
    OK(verbcore_peer_receive(accepted, text, 3, &length, &error));
    ASSERT(strcmp(text, "hi") == 0);
    OK(verbcore_peer_close(caller, &error));
    OK(verbcore_peer_close(accepted, &error));
    OK(verbcore_listener_close(listener, &error));
}

static void nodes(void) {
    verbcore_node *a, *b;
    verbcore_identity name_a = {1, "a"}, name_b = {1, "b"}, stranger = {1, "c"}, from;
    OK(verbcore_node_bind("127.0.0.1:0", &name_a, &soft, &a, &error));
    OK(verbcore_node_bind("127.0.0.1:0", &name_b, &soft, &b, &error));
    OK(verbcore_node_address(b, address, sizeof address, &error));
    OK(verbcore_node_add_peer(a, &name_b, address, &error));
    OK(verbcore_node_send(a, &name_b, "hello", 6, &error));
    char text[6];
    size_t length;
    GIVES(VERBCORE_ERROR_TOO_LONG, "6 bytes", verbcore_node_receive(b, &from, text, 5, &length, &error));
    OK(verbcore_node_receive(b, &from, text, length, &length, &error));
    ASSERT(from.length == 1 && from.bytes[0] == 'a' && strcmp(text, "hello") == 0);
    OK(verbcore_node_drain(a, &error));

    OK(verbcore_node_add_peer(a, &stranger, address, &error));
    OK(verbcore_node_send(a, &stranger, "lost", 5, &error));
    GIVES(VERBCORE_ERROR_UNDELIVERED, "another identity", verbcore_node_drain(a, &error));
    GIVES(VERBCORE_ERROR_UNDELIVERED, "was not sent", verbcore_node_receive(a, &from, text, 6, &length, &error));
    ASSERT(from.bytes[0] == 'c' && length == 5 && strcmp(text, "lost") == 0);
    OK(verbcore_node_remove_peer(a, &stranger, &error));

    int descriptor = -1;
    OK(verbcore_node_descriptor(b, &descriptor, &error));
    OK(verbcore_node_cancel(b, &error));
    GIVES(VERBCORE_ERROR_CANCELLED, "", verbcore_node_receive(b, &from, text, 6, &length, &error));
    OK(verbcore_node_set_timeout(b, 0, &error));
    GIVES(VERBCORE_ERROR_TIMEOUT, "", verbcore_node_receive(b, &from, text, 6, &length, &error));
    ASSERT(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 0) >= 0 && descriptor >= 0);

    // A message that the program never got is not delivered, whether its buffer was short or a pointer was bad.
    OK(verbcore_node_set_timeout(b, soft.timeout, &error));
    OK(verbcore_node_send(a, &name_b, "never", 6, &error));
    GIVES(VERBCORE_ERROR_TOO_LONG, "6 bytes", verbcore_node_receive(b, &from, text, 5, &length, &error));
    GIVES(VERBCORE_ERROR_NULL, "length", verbcore_node_receive(b, &from, text, 6, NULL, &error));
    OK(verbcore_node_close(b, &error));
    GIVES(VERBCORE_ERROR_TOO_LONG, "6 bytes", verbcore_node_receive(a, &from, text, 5, &length, &error));
    GIVES(VERBCORE_ERROR_UNDELIVERED, "may not have arrived", verbcore_node_drain(a, &error));
    GIVES(VERBCORE_ERROR_TOO_LONG, "6 bytes", verbcore_node_receive(a, &from, text, 5, &length, &error));
    GIVES(VERBCORE_ERROR_UNDELIVERED, "", verbcore_node_receive(a, &from, text, length, &length, &error));
    ASSERT(from.bytes[0] == 'b' && strcmp(text, "never") == 0);

    OK(verbcore_node_bind("0", &name_b, &soft, &b, &error));
    OK(verbcore_node_address(b, address, sizeof address, &error));
    OK(verbcore_node_add_peer(a, &name_b, strchr(address, ':'), &error));
    OK(verbcore_node_send(a, &name_b, "unread", 7, &error));
    OK(verbcore_node_set_timeout(a, VERBCORE_NEVER, &error));
    OK(verbcore_node_cancel(a, &error));
    GIVES(VERBCORE_ERROR_DISCONNECTED, "1 of its messages may not have arrived", verbcore_node_close(a, &error));
    GIVES(VERBCORE_ERROR_STALE, "closed", verbcore_node_close(a, &error));
    OK(verbcore_node_close(b, &error));
}

void test_hosted(void) {
    for (int number = 1; number < 32; number++) signal(number, SIG_DFL);
    devices();
    connections();
    managed_connections();
    peers();
    peers_in_an_event_loop();
    nodes();
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        ASSERT(sigaction(number, NULL, &action) != 0 || action.sa_handler == SIG_DFL);
    }
}
