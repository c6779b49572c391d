// One process RDMA-READs another's memory, with plain verbs.
//
//   cc read.c $(pkg-config --cflags --libs verbcore) -o read
//   ./read listen 127.0.0.1:7500 &
//   ./read connect 127.0.0.1:7500
#include <string.h>

#include "check.h"

static unsigned char memory[100000];

static unsigned char pattern(size_t offset) { return (unsigned char)(offset % 251); }

static void serve(verbcore_peer *peer, verbcore_device *device, verbcore_mr mr) {
    for (size_t i = 0; i < sizeof memory; i++) memory[i] = pattern(i);
    verbcore_remote remote;
    CHECK(verbcore_mr_remote(device, mr, &remote, &error));
    // The struct has padding, which should not travel.
    uint64_t place[2] = {remote.address, remote.key};
    CHECK(verbcore_peer_send(peer, place, sizeof place, &error));
    // The device answers the READ by itself, while this waits for the peer's word.
    size_t length;
    CHECK(verbcore_peer_receive(peer, NULL, 0, &length, &error));
}

static void fetch(verbcore_peer *peer, verbcore_device *device, verbcore_mr mr, verbcore_qp qp, verbcore_cq cq) {
    uint64_t place[2] = {0, 0};
    size_t count;
    CHECK(verbcore_peer_receive(peer, place, sizeof place, &count, &error));
    verbcore_sge into = {.mr = mr, .length = sizeof memory};
    verbcore_send request = {
        .opcode = VERBCORE_OP_READ, .sges = &into, .sge_count = 1, .remote = {place[0], (uint32_t)place[1]}};
    CHECK(verbcore_qp_post_send(device, qp, &request, 1, NULL, &error));

    verbcore_completion completion;
    CHECK(verbcore_cq_wait(device, cq, VERBCORE_MS(30000), &completion, 1, &count, &error));
    if (count == 0) fputs("the READ did not complete\n", stderr), exit(1);
    CHECK(verbcore_status_check(completion.status, &error));
    for (size_t i = 0; i < sizeof memory; i++) {
        if (memory[i] != pattern(i)) fprintf(stderr, "byte %zu is wrong\n", i), exit(1);
    }
    printf("read and checked %zu bytes\n", sizeof memory);
    CHECK(verbcore_peer_send(peer, NULL, 0, &error));
}

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: read listen|connect HOST:PORT\n", stderr), 2;
    bool listens = strcmp(argv[1], "listen") == 0;

    verbcore_peer *peer;
    if (listens) {
        verbcore_listener *listener;
        CHECK(verbcore_listener_bind(argv[2], NULL, &listener, &error));
        CHECK(verbcore_listener_accept(listener, &peer, &error));
        CHECK(verbcore_listener_close(listener, &error));
    } else {
        CHECK(verbcore_peer_connect(argv[2], NULL, &peer, &error));
    }

    verbcore_device *device;
    verbcore_qp_spec spec = {.size = sizeof spec, .transport = VERBCORE_RC, .send_depth = 1};
    verbcore_qp qp;
    verbcore_mr mr;
    CHECK(verbcore_peer_open_device(peer, &device, &error));
    CHECK(verbcore_pd_create(device, &spec.pd, &error));
    CHECK(verbcore_cq_create(device, 1, &spec.send_cq, &error));
    CHECK(verbcore_qp_create(device, &spec, &qp, &error));
    uint32_t access = listens ? VERBCORE_ACCESS_REMOTE_READ : VERBCORE_ACCESS_LOCAL_WRITE;
    CHECK(verbcore_mr_register(device, spec.pd, memory, sizeof memory, access, &mr, &error));
    CHECK(verbcore_peer_connect_qp(peer, device, qp, NULL, &error));

    if (listens) {
        serve(peer, device, mr);
    } else {
        fetch(peer, device, mr, qp, spec.send_cq);
    }
    CHECK(verbcore_device_close(device, &error));
    CHECK(verbcore_peer_close(peer, &error));
    return 0;
}
