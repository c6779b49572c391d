// Reactors, descriptors and UDP ports.
#define _POSIX_C_SOURCE 200809L
#include <dirent.h>
#include <poll.h>

#include "test.h"

enum { PATIENCE_MS = 60000, LONG = 1 << 20 };

static int count_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    ASSERT(tasks != NULL);
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static bool is_readable(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}

// An event loop, which runs until `descriptor` is readable.
static void run_until(verbcore_reactor *reactor, int descriptor) {
    struct pollfd watched[2] = {{descriptor, POLLIN, 0}, {-1, POLLIN, 0}};
    OK(verbcore_reactor_descriptor(reactor, &watched[1].fd, &error));
    while (!watched[0].revents) {
        uint64_t timeout;
        OK(verbcore_reactor_progress(reactor, &timeout, &error));
        bool is_due = timeout < VERBCORE_MS(PATIENCE_MS);
        ASSERT(poll(watched, 2, is_due ? (int)(timeout / VERBCORE_MS(1)) + 1 : PATIENCE_MS) > 0 || is_due);
    }
}

// Repeats `call` each time that `descriptor` is readable, until it gives `code`.
#define AWAIT(code, reactor, descriptor, call)                                \
    for (verbcore_result got = VERBCORE_ERROR_TIMEOUT; got != (code);) {      \
        verbcore_error error = {0, 0, ""};                                    \
        run_until(reactor, descriptor);                                       \
        if ((got = (call)) != (code) && got != VERBCORE_ERROR_TIMEOUT)        \
            FAIL("%s gave %d: %s\n", #call, got, error.message);              \
    }

static void connect_in_loop(const verbcore_options *options, verbcore_connection *ends[2]) {
    verbcore_acceptor *acceptor;
    verbcore_connecting *connecting;
    char address[VERBCORE_ADDRESS_SIZE];
    int accepts, connects;
    OK(verbcore_acceptor_bind("127.0.0.1:0", options, &acceptor, &error));
    OK(verbcore_acceptor_set_timeout(acceptor, 0, &error));
    OK(verbcore_acceptor_address(acceptor, address, sizeof address, &error));
    OK(verbcore_acceptor_descriptor(acceptor, &accepts, &error));
    GIVES(VERBCORE_ERROR_TIMEOUT, "", verbcore_acceptor_accept(acceptor, &ends[1], &error));
    ASSERT(!is_readable(accepts, 0));

    OK(verbcore_connecting_start(address, options, &connecting, &error));
    OK(verbcore_connecting_descriptor(connecting, &connects, &error));
    GIVES(VERBCORE_NOTHING, "", verbcore_connecting_poll(connecting, &ends[0], &error));
    run_until(options->reactor, connects);
    OK(verbcore_connecting_poll(connecting, &ends[0], &error));
    GIVES(VERBCORE_ERROR_INVALID, "has had its outcome", verbcore_connecting_poll(connecting, &ends[1], &error));
    OK(verbcore_connecting_close(connecting, &error));
    AWAIT(VERBCORE_OK, options->reactor, accepts, verbcore_acceptor_accept(acceptor, &ends[1], &error));
    OK(verbcore_acceptor_close(acceptor, &error));
}

static void connection_with_no_thread(const verbcore_options *options) {
    static uint8_t sent[LONG], received[LONG];
    verbcore_connection *ends[2];
    int descriptors[2];
    size_t length;
    connect_in_loop(options, ends);
    for (int i = 0; i < 2; i++) {
        OK(verbcore_connection_set_timeout(ends[i], 0, &error));
        OK(verbcore_connection_descriptor(ends[i], &descriptors[i], &error));
    }
    for (int i = 0; i < 2; i++) {
        for (size_t at = 0; at < LONG; at++) sent[at] = (uint8_t)(at % 251 + i);
        OK(verbcore_connection_send(ends[!i], sent, LONG, &error));
        OK(verbcore_connection_finish(ends[!i], &error));
        AWAIT(VERBCORE_OK, options->reactor, descriptors[i], verbcore_connection_receive(ends[i], received, LONG, &length, &error));
        ASSERT(length == LONG && memcmp(sent, received, LONG) == 0);
        AWAIT(VERBCORE_END, options->reactor, descriptors[i], verbcore_connection_receive(ends[i], NULL, 0, &length, &error));
    }
    ASSERT(count_threads() == 1);
    verbcore_statistics statistics = VERBCORE_INIT(verbcore_statistics);
    OK(verbcore_connection_statistics(ends[0], &statistics, &error));
    ASSERT(statistics.bytes_sent == LONG && statistics.bytes_received == LONG && statistics.rtt < VERBCORE_MS(PATIENCE_MS));
    ASSERT(statistics.link == (options->links ? VERBCORE_OVER_TCP : VERBCORE_OVER_SHM) && strstr(statistics.text, "soft over "));
    for (int i = 0; i < 2; i++) {
        OK(verbcore_connection_set_timeout(ends[i], VERBCORE_MS(PATIENCE_MS), &error));
        OK(verbcore_connection_close(ends[i], &error));
    }
}

static void nodes_with_no_thread(const verbcore_options *options) {
    verbcore_node *nodes[2];
    verbcore_identity names[2] = {{1, "a"}, {1, "b"}}, from;
    char address[VERBCORE_ADDRESS_SIZE], text[6];
    int descriptor;
    size_t length;
    for (int i = 0; i < 2; i++) OK(verbcore_node_bind("127.0.0.1:0", &names[i], options, &nodes[i], &error));
    OK(verbcore_node_set_timeout(nodes[1], 0, &error));
    OK(verbcore_node_descriptor(nodes[1], &descriptor, &error));
    OK(verbcore_node_address(nodes[1], address, sizeof address, &error));
    OK(verbcore_node_add_peer(nodes[0], &names[1], address, &error));
    verbcore_statistics statistics = VERBCORE_INIT(verbcore_statistics);
    GIVES(VERBCORE_NOTHING, "", verbcore_node_statistics(nodes[0], &names[1], &statistics, &error));
    OK(verbcore_node_send(nodes[0], &names[1], "hello", 6, &error));
    AWAIT(VERBCORE_OK, options->reactor, descriptor, verbcore_node_receive(nodes[1], &from, text, 6, &length, &error));
    ASSERT(from.bytes[0] == 'a' && strcmp(text, "hello") == 0 && count_threads() == 1);
    OK(verbcore_node_drain(nodes[0], &error));
    OK(verbcore_node_statistics(nodes[0], &names[1], &statistics, &error));
    ASSERT(statistics.bytes_sent == 6 && statistics.limited_by == VERBCORE_LIMIT_PROGRAM);
    for (int i = 0; i < 2; i++) OK(verbcore_node_close(nodes[i], &error));
}

static void with_no_thread(void) {
    verbcore_options options = {.size = sizeof options, .device = "soft"};
    uint64_t timeout = 0;
    GIVES(VERBCORE_ERROR_INVALID, "flags", verbcore_reactor_create(VERBCORE_VIA_CM, &options.reactor, &error));
    OK(verbcore_reactor_create(VERBCORE_NO_THREAD, &options.reactor, &error));
    OK(verbcore_reactor_progress(options.reactor, &timeout, &error));
    ASSERT(timeout == VERBCORE_NEVER);
    connection_with_no_thread(&options);
    nodes_with_no_thread(&options);
    options.links = "tcp";
    connection_with_no_thread(&options);
    options.links = NULL;
    OK(verbcore_reactor_close(options.reactor, &error));
    GIVES(VERBCORE_ERROR_STALE, "reactor", verbcore_reactor_progress(options.reactor, NULL, &error));
    GIVES(VERBCORE_ERROR_STALE, "reactor", verbcore_device_open(&options, &(verbcore_device *){NULL}, &error));

    verbcore_acceptor *acceptor;
    options.reactor = NULL;
    options.flags = VERBCORE_NO_THREAD;
    OK(verbcore_acceptor_bind("127.0.0.1:0", &options, &acceptor, &error));
    ASSERT(count_threads() == 1);
    OK(verbcore_acceptor_close(acceptor, &error));
}

// Two devices share one thread, and outlive the reactor's pointer. No call moves the packets.
static void completion_makes_descriptor_readable(void) {
    verbcore_options options = {.size = sizeof options, .device = "soft"};
    verbcore_device *devices[2];
    verbcore_qp_spec specs[2] = {{0}, {0}};
    verbcore_qp qps[2];
    verbcore_endpoint ends[2] = {VERBCORE_INIT(verbcore_endpoint), VERBCORE_INIT(verbcore_endpoint)};
    OK(verbcore_reactor_create(0, &options.reactor, &error));
    for (int i = 0; i < 2; i++) {
        verbcore_gid_entry gid;
        OK(verbcore_device_open(&options, &devices[i], &error));
        OK(verbcore_device_query_gid(devices[i], 1, 0, &gid, &error));
        qps[i] = new_qp(devices[i], VERBCORE_RC, &specs[i]);
        OK(verbcore_qp_describe(devices[i], qps[i], 1, &gid.slot, 7, NULL, &ends[i], &error));
    }
    OK(verbcore_reactor_close(options.reactor, &error));
    ASSERT(count_threads() == 2);
    for (int i = 0; i < 2; i++) OK(verbcore_qp_connect(devices[i], qps[i], &ends[i], &ends[!i], NULL, &error));

    int descriptor;
    verbcore_event event = VERBCORE_INIT(verbcore_event);
    OK(verbcore_device_descriptor(devices[0], &descriptor, &error));
    OK(verbcore_cq_arm(devices[0], specs[0].send_cq, false, &error));
    ASSERT(!is_readable(descriptor, 0));
    OK(verbcore_qp_post_send(devices[0], qps[0], &(verbcore_send){.opcode = VERBCORE_OP_WRITE}, 1, NULL, &error));
    // The ACK has long left the socket when the second look comes.
    ASSERT(is_readable(descriptor, PATIENCE_MS) && poll(NULL, 0, 50) == 0 && is_readable(descriptor, 0));
    OK(verbcore_device_poll_event(devices[0], &event, &error));
    ASSERT(event.kind == VERBCORE_EVENT_COMPLETION);
    GIVES(VERBCORE_NOTHING, "", verbcore_device_poll_event(devices[0], &event, &error));
    ASSERT(!is_readable(descriptor, 0));
    for (int i = 0; i < 2; i++) OK(verbcore_device_close(devices[i], &error));
}

static uint16_t open_on_port(const verbcore_options *options, verbcore_device **device) {
    verbcore_port port = VERBCORE_INIT(verbcore_port);
    OK(verbcore_device_open(options, device, &error));
    OK(verbcore_device_query_port(*device, 1, &port, &error));
    return port.udp_port;
}

static void udp_ports(void) {
    // They lie below the ports that the kernel gives out by itself.
    verbcore_options options = {.size = sizeof options, .device = "soft", .first_udp_port = 21000, .last_udp_port = 21099};
    verbcore_device *first, *second;
    uint16_t taken = open_on_port(&options, &first), other = open_on_port(&options, &second);
    ASSERT(21000 <= taken && taken <= 21099 && 21000 <= other && other <= 21099 && other != taken);
    OK(verbcore_device_close(second, &error));

    options.first_udp_port = taken;
    options.last_udp_port = 0;
    GIVES(VERBCORE_ERROR_SYSTEM, "bind a UDP port", verbcore_device_open(&options, &second, &error));
    options.last_udp_port = taken - 1;
    GIVES(VERBCORE_ERROR_INVALID, "is below", verbcore_device_open(&options, &second, &error));
    options.first_udp_port = 0;
    GIVES(VERBCORE_ERROR_INVALID, "first_udp_port is not", verbcore_device_open(&options, &second, &error));
    OK(verbcore_device_close(first, &error));
}

// It counts threads, so it runs before any test that starts one.
void test_reactor(void) {
    with_no_thread();
    completion_makes_descriptor_readable();
    udp_ports();
}
