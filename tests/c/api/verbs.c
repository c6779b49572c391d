// Each field of a request and of a completion crosses the boundary.
#include "test.h"

static verbcore_completion next(Host *hosts, int side, verbcore_cq cq) {
    verbcore_completion completion;
    for (size_t count = 0; count == 0; hosts_turn(hosts)) {
        OK(verbcore_cq_poll(hosts[side].device, cq, &completion, 1, &count, &error));
    }
    return completion;
}

static void connected(Host *hosts) {
    verbcore_device *a = hosts[0].device, *b = hosts[1].device;
    verbcore_qp_spec spec[2] = {{0}, {0}};
    verbcore_qp qp[2];
    verbcore_mr mr[2];
    verbcore_endpoint end[2] = {VERBCORE_INIT(verbcore_endpoint), VERBCORE_INIT(verbcore_endpoint)};
    static uint64_t memory[2][4] = {{0}, {40, 50}};
    verbcore_connect_options options = {.size = sizeof options, .max_mtu = 512};
    memset(&end[1].transport, 0xff, sizeof end[1] - sizeof end[1].size);
    for (int i = 0; i < 2; i++) {
        qp[i] = new_qp(hosts[i].device, VERBCORE_RC, &spec[i]);
        OK(verbcore_mr_register(hosts[i].device, spec[i].pd, memory[i], 32, 15, &mr[i], &error));
        OK(verbcore_qp_describe(hosts[i].device, qp[i], 1, &hosts[i].source, 77u * i, i ? NULL : &options, &end[i], &error));
    }
    for (int i = 0; i < 2; i++) OK(verbcore_qp_connect(hosts[i].device, qp[i], &end[i], &end[!i], NULL, &error));
    verbcore_qp_info info = VERBCORE_INIT(verbcore_qp_info);
    OK(verbcore_qp_query(b, qp[1], &info, &error));
    ASSERT(info.state == VERBCORE_QP_RTS && info.path_mtu == 512 && info.dest_qpn == end[0].qpn && info.qpn == end[1].qpn);

    verbcore_remote there;
    memset(&there, 0xff, sizeof there);
    OK(verbcore_mr_remote(b, mr[1], &there, &error));
    // Programs send these two whole, so their padding must not come from the stack.
    for (uint8_t *byte = (uint8_t *)(&there.key + 1); byte < (uint8_t *)(&there + 1); byte++) ASSERT(*byte == 0);
    for (uint8_t *byte = &end[1].max_dest_rd_atomic + 1; byte < (uint8_t *)(end + 2); byte++) ASSERT(*byte == 0);
    verbcore_sge first = {mr[0], 0, 8}, halves[2] = {{mr[0], 24, 8}, {mr[0], 16, 8}}, landing = {mr[1], 16, 16};
    OK(verbcore_qp_post_recv(b, qp[1], &(verbcore_recv){9, &landing, 1}, 1, NULL, &error));
    OK(verbcore_cq_arm(b, spec[1].send_cq, true, &error));
    verbcore_send requests[] = {
        {.opcode = VERBCORE_OP_FETCH_ADD, .sges = &first, .sge_count = 1, .remote = there, .operand = 2},
        {.opcode = VERBCORE_OP_COMPARE_SWAP, .sges = &first, .sge_count = 1, .remote = there, .compare = 42, .operand = 7},
        {.opcode = VERBCORE_OP_READ, .sges = halves, .sge_count = 2, .remote = there},
        {.opcode = VERBCORE_OP_SEND, .inline_data = "hello", .inline_length = 6, .immediate = 0x01020304},
    };
    for (int i = 0; i < 3; i++) requests[i].flags = VERBCORE_FLAG_UNSIGNALLED;
    requests[3].flags = VERBCORE_FLAG_FENCE | VERBCORE_FLAG_IMMEDIATE | VERBCORE_FLAG_SOLICITED;
    requests[3].id = UINT64_MAX;
    OK(verbcore_qp_post_send(a, qp[0], requests, 4, NULL, &error));
    verbcore_completion sent = next(hosts, 0, spec[0].send_cq), got = next(hosts, 1, spec[1].send_cq);
    ASSERT(sent.id == UINT64_MAX && sent.opcode == VERBCORE_OP_SEND && sent.status == 0 && sent.qpn == end[0].qpn);
    ASSERT(got.id == 9 && got.opcode == VERBCORE_OP_RECV && got.length == 6);
    ASSERT(got.flags == VERBCORE_FLAG_IMMEDIATE && got.immediate == 0x01020304);
    ASSERT(strcmp((char *)&memory[1][2], "hello") == 0);
    ASSERT(memory[0][0] == 42 && memory[0][3] == 7 && memory[0][2] == 50);
    verbcore_event event = VERBCORE_INIT(verbcore_event);
    OK(verbcore_device_poll_event(b, &event, &error));
    ASSERT(event.kind == VERBCORE_EVENT_COMPLETION && event.cq.generation == spec[1].send_cq.generation);
    GIVES(VERBCORE_NOTHING, "", verbcore_device_poll_event(b, &event, &error));

    // A mistake in a later batch leaves all before it posted, and one poll takes more than a batch.
    verbcore_send many[19];
    verbcore_completion all[30];
    for (int i = 0; i < 19; i++) many[i] = (verbcore_send){.id = i, .opcode = i < 18 ? VERBCORE_OP_WRITE : 99};
    size_t count;
    GIVES(VERBCORE_ERROR_INVALID, "opcode", verbcore_qp_post_send(a, qp[0], many, 19, &count, &error));
    ASSERT(count == 18);
    GIVES(VERBCORE_ERROR_FULL, "full", verbcore_qp_post_send(a, qp[0], many, 19, &count, &error));
    ASSERT(count == 2);
    for (int i = 0; i < 20; i++) hosts_turn(hosts);
    OK(verbcore_cq_poll(a, spec[0].send_cq, all, 30, &count, &error));
    ASSERT(count == 20 && all[17].id == 17 && all[19].id == 1 && all[19].opcode == VERBCORE_OP_WRITE);

    requests[2].remote.key ^= 1;
    OK(verbcore_qp_post_send(a, qp[0], &requests[2], 1, NULL, &error));
    uint8_t status = next(hosts, 0, spec[0].send_cq).status;
    GIVES(VERBCORE_ERROR_DEVICE, "REM_ACCESS_ERR", verbcore_status_check(status, &error));
    verbcore_counters counters = VERBCORE_INIT(verbcore_counters);
    OK(verbcore_device_counters(b, &counters, &error));
    ASSERT(status == VERBCORE_STATUS_REM_ACCESS_ERR && counters.naks_sent == 1 && counters.dropped == 1);
    verbcore_counter counter = VERBCORE_INIT(verbcore_counter);
    uint32_t index = 0;
    do OK(verbcore_device_counter(b, index++, &counter, &error));
    while (strcmp(counter.name, "dropped_access_denied") != 0);
    ASSERT(counter.value == 1);
    GIVES(VERBCORE_NOTHING, "", verbcore_device_counter(b, 1000, &counter, &error));
    verbcore_statistics statistics = VERBCORE_INIT(verbcore_statistics);
    OK(verbcore_qp_statistics(b, qp[1], &statistics, &error));
    ASSERT(statistics.link == VERBCORE_OVER_ETHERNET && statistics.mtu == 512 && statistics.rtt == VERBCORE_UNKNOWN);
}

static void step(verbcore_device *device, verbcore_qp qp, uint32_t state, uint32_t mask) {
    verbcore_qp_attrs attrs = {.size = sizeof attrs, .mask = VERBCORE_ATTR_STATE | mask, .state = state, .port = 1, .qkey = 5};
    OK(verbcore_qp_modify(device, qp, &attrs, &error));
}

static void datagrams(Host *hosts) {
    verbcore_qp_spec spec[2] = {{0}, {0}};
    verbcore_qp qp[2];
    verbcore_qp_info info[2] = {VERBCORE_INIT(verbcore_qp_info), VERBCORE_INIT(verbcore_qp_info)};
    verbcore_device *a = hosts[0].device, *b = hosts[1].device;
    OK(verbcore_pd_create(b, &spec[1].pd, &error));
    OK(verbcore_srq_create(b, &(verbcore_srq_spec){sizeof(verbcore_srq_spec), spec[1].pd, 2, 0}, &spec[1].srq, &error));
    for (int i = 0; i < 2; i++) {
        qp[i] = new_qp(hosts[i].device, VERBCORE_UD, &spec[i]);
        step(hosts[i].device, qp[i], VERBCORE_QP_INIT, VERBCORE_ATTR_PORT | VERBCORE_ATTR_PKEY_INDEX | VERBCORE_ATTR_QKEY);
        step(hosts[i].device, qp[i], VERBCORE_QP_RTR, 0);
        step(hosts[i].device, qp[i], VERBCORE_QP_RTS, VERBCORE_ATTR_SQ_PSN);
        OK(verbcore_qp_query(hosts[i].device, qp[i], &info[i], &error));
    }
    static char landing[48];
    char text[3];
    verbcore_sge sge = {.length = sizeof landing};
    OK(verbcore_mr_register(b, spec[1].pd, landing, sizeof landing, VERBCORE_ACCESS_LOCAL_WRITE, &sge.mr, &error));
    OK(verbcore_mr_write(b, sge.mr, 42, "", 1, &error));
    OK(verbcore_srq_post_recv(b, spec[1].srq, &(verbcore_recv){1, &sge, 1}, 1, NULL, &error));
    OK(verbcore_srq_arm(b, spec[1].srq, 1, &error));
    verbcore_send send = {.opcode = VERBCORE_OP_SEND, .inline_data = "hi", .inline_length = 2, .dest_qpn = info[1].qpn, .qkey = 5};
    verbcore_path path = {.size = sizeof path, .source = hosts[0].source, .destination = hosts[1].source.gid};
    OK(verbcore_ah_create(a, spec[0].pd, &path, &send.ah, &error));
    OK(verbcore_qp_post_send(a, qp[0], &send, 1, NULL, &error));
    verbcore_completion got = next(hosts, 1, spec[1].send_cq);
    OK(verbcore_mr_read(b, sge.mr, 40, text, 3, &error));
    ASSERT(got.length == 42 && got.source_qpn == info[0].qpn && got.flags == 0 && strcmp(text, "hi") == 0);
    verbcore_event event = VERBCORE_INIT(verbcore_event);
    while (verbcore_device_poll_event(b, &event, NULL) == VERBCORE_OK && event.kind != VERBCORE_EVENT_SRQ_LIMIT) continue;
    ASSERT(event.kind == VERBCORE_EVENT_SRQ_LIMIT);
    OK(verbcore_ah_destroy(a, send.ah, &error));
    OK(verbcore_qp_destroy(b, qp[1], &error));
    OK(verbcore_srq_destroy(b, spec[1].srq, &error));
    OK(verbcore_cq_destroy(b, spec[1].send_cq, &error));
}

static void regions(verbcore_device *device) {
    static const char text[] = "constant";
    static char target[16];
    verbcore_pd pd;
    verbcore_mr from, to;
    verbcore_remote remote;
    OK(verbcore_pd_create(device, &pd, &error));
    verbcore_mr_spec spec = {.size = sizeof spec, .start = text, .length = sizeof text, .kind = VERBCORE_MEMORY_READ_ONLY};
    OK(verbcore_mr_register_with(device, pd, &spec, &from, &error));
    spec.access = VERBCORE_ACCESS_LOCAL_WRITE;
    GIVES(VERBCORE_ERROR_INVALID, "read-only", verbcore_mr_register_with(device, pd, &spec, &to, &error));
    spec.kind = VERBCORE_MEMORY_DMABUF;
    GIVES(VERBCORE_ERROR_UNSUPPORTED, "kind of memory", verbcore_mr_register_with(device, pd, &spec, &to, &error));
    spec.kind = VERBCORE_MEMORY_PEER;
    GIVES(VERBCORE_ERROR_UNSUPPORTED, "kind of memory", verbcore_mr_register_with(device, pd, &spec, &to, &error));
    spec.flags = 2;
    GIVES(VERBCORE_ERROR_INVALID, "flags", verbcore_mr_register_with(device, pd, &spec, &to, &error));
    spec.kind = 99;
    GIVES(VERBCORE_ERROR_INVALID, "kind", verbcore_mr_register_with(device, pd, &spec, &to, &error));
    spec = (verbcore_mr_spec){.size = sizeof spec, .start = target, .length = sizeof target, .iova = 0x5000, .has_iova = 1};
    spec.flags = VERBCORE_MR_RELAXED_ORDERING;
    OK(verbcore_mr_register_with(device, pd, &spec, &to, &error));
    OK(verbcore_mr_remote(device, to, &remote, &error));
    OK(verbcore_mr_copy(device, from, 3, to, 1, 6, &error));
    ASSERT(remote.address == 0x5000 && strcmp(target + 1, "stant") == 0);
    GIVES(VERBCORE_ERROR_ACCESS, "do not fit", verbcore_mr_copy(device, from, 3, to, 11, 6, &error));
    GIVES(VERBCORE_ERROR_INVALID, "read-only", verbcore_mr_copy(device, to, 0, from, 0, 1, &error));
}

void test_verbs(void) {
    Host *hosts = hosts_open();
    verbcore_device_info info = VERBCORE_INIT(verbcore_device_info);
    OK(verbcore_device_query(hosts[0].device, &info, &error));
    ASSERT(strcmp(info.name, "soft") == 0 && info.max_qps == 8 && info.max_inline == 64 && info.features & VERBCORE_FEATURE_UD);
    connected(hosts);
    datagrams(hosts);
    ASSERT(info.region_features == (VERBCORE_REGION_IOVA | VERBCORE_REGION_FOREIGN | VERBCORE_REGION_READ_ONLY | VERBCORE_REGION_SHARED));
    regions(hosts[0].device);
    hosts_close(hosts);
}
