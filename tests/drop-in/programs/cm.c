/* librdmacm, as far as no packaged program tries it. */

#include "support.h"

#include <sys/resource.h>

enum { PORT = 7471 };

/* The event stays readable until the next call. */
static struct rdma_cm_event *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    static struct rdma_cm_event copy;
    static char data[256];
    struct rdma_cm_event *event = next_event(channel);
    if (event->event != type)
        fprintf(stderr, "%s in place of %s\n", rdma_event_str(event->event), rdma_event_str(type));
    CHECK(event->event == type);
    copy = *event;
    if (copy.param.conn.private_data_len > 0)
        copy.param.conn.private_data = memcpy(data, copy.param.conn.private_data, copy.param.conn.private_data_len);
    CHECK(rdma_ack_cm_event(event) == 0);
    return &copy;
}

static struct rdma_cm_id *create_id(struct rdma_event_channel *channel, enum rdma_port_space space) {
    struct rdma_cm_id *id;
    CHECK(rdma_create_id(channel ? channel : rdma_create_event_channel(), &id, NULL, space) == 0);
    return id;
}

static struct rdma_cm_id *listen_on(const char *text, enum rdma_port_space space) {
    struct rdma_cm_id *id = create_id(NULL, space);
    CHECK(rdma_bind_addr(id, address(text, PORT)) == 0 && rdma_listen(id, 1) == 0);
    return id;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id) {
    static struct ibv_cq *cq;
    static pid_t owner;
    if (owner != getpid())
        owner = getpid(), cq = ibv_create_cq(id->verbs, 64, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1, 0}, .qp_type = id->qp_type};
    CHECK(rdma_create_qp(id, NULL, &init) == 0);
    return id;
}

static struct rdma_cm_id *resolve(struct rdma_cm_id *id) {
    CHECK(rdma_resolve_addr(id, NULL, address("127.0.0.1", PORT), 1000) == 0);
    expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(rdma_resolve_route(id, 1000) == 0);
    expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return with_qp(id);
}

static struct rdma_cm_id *call(enum rdma_port_space space) {
    struct rdma_cm_id *id = resolve(create_id(NULL, space));
    CHECK(rdma_connect(id, NULL) == 0);
    return id;
}

static struct rdma_cm_id *accept_next(struct rdma_cm_id *listener) {
    struct rdma_cm_id *id = with_qp(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
    CHECK(rdma_accept(id, NULL) == 0);
    return id;
}

static void terms(void) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP), *caller = resolve(create_id(NULL, RDMA_PS_TCP));
    char text[197] = "question";
    struct rdma_conn_param param = {.private_data = text, .private_data_len = 57, .responder_resources = 2, .initiator_depth = 5};
    listener->context = text;
    CHECK(!listener->verbs && rdma_connect(caller, &param) == -1 && errno == EINVAL);
    param.private_data_len = 56;
    CHECK(rdma_connect(caller, &param) == 0);

    struct rdma_cm_event *event = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_cm_id *callee = with_qp(event->id);
    struct rdma_conn_param *seen = &event->param.conn;
    CHECK(event->listen_id == listener && callee->context == text && callee->verbs == caller->verbs);
    CHECK(seen->private_data_len == 56 && !strcmp(seen->private_data, "question") && seen->qp_num == caller->qp->qp_num);
    CHECK(seen->responder_resources == 5 && seen->initiator_depth == 2);
    CHECK(!memcmp(rdma_get_peer_addr(callee), rdma_get_local_addr(caller), sizeof(struct sockaddr_in)));
    CHECK(!memcmp(rdma_get_local_addr(callee), address("127.0.0.1", PORT), sizeof(struct sockaddr_in)));
    param = (struct rdma_conn_param){.private_data = strcpy(text, "answer"), .private_data_len = 196, .responder_resources = 3};
    CHECK(rdma_accept(callee, &param) == 0 && rdma_accept(callee, &param) == -1);
    CHECK(!strcmp(expect(caller->channel, RDMA_CM_EVENT_ESTABLISHED)->param.conn.private_data, "answer"));
    CHECK(expect(listener->channel, RDMA_CM_EVENT_ESTABLISHED)->id == callee);
    struct ibv_qp_attr attr;
    CHECK(ibv_query_qp(caller->qp, &attr, 0, &(struct ibv_qp_init_attr){0}) == 0 && attr.qp_state == IBV_QPS_RTS && attr.max_rd_atomic == 3);

    post_receive(callee->qp, ibv_reg_mr(callee->pd, text, 8, IBV_ACCESS_LOCAL_WRITE), 0, 8);
    CHECK(rdma_disconnect(caller) == 0);
    expect(caller->channel, RDMA_CM_EVENT_DISCONNECTED);
    expect(listener->channel, RDMA_CM_EVENT_DISCONNECTED);
    CHECK(rdma_disconnect(callee) == 0 && next_completion(callee->qp->recv_cq).status == IBV_WC_WR_FLUSH_ERR);
    expect(listener->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

static void rejection(void) {
    CHECK(expect(call(RDMA_PS_TCP)->channel, RDMA_CM_EVENT_REJECTED)->status == 8);
    CHECK(expect(call(RDMA_PS_UDP)->channel, RDMA_CM_EVENT_UNREACHABLE)->status == 1);
    struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP), *caller = call(RDMA_PS_TCP);
    CHECK(rdma_reject(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id, "busy", 5) == 0);
    struct rdma_cm_event *event = expect(caller->channel, RDMA_CM_EVENT_REJECTED);
    CHECK(event->status == 28 && !strcmp(event->param.conn.private_data, "busy"));

    caller = call(RDMA_PS_TCP);
    CHECK(is_readable(listener->channel->fd, PATIENCE));
    struct rdma_event_channel *channel = listener->channel;
    CHECK(rdma_destroy_id(listener) == 0 && !is_readable(channel->fd, 0));
    CHECK(expect(caller->channel, RDMA_CM_EVENT_REJECTED)->status == 28);

    listener = listen_on("0.0.0.0", RDMA_PS_UDP), caller = call(RDMA_PS_UDP);
    CHECK(rdma_reject(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id, NULL, 0) == 0);
    CHECK(expect(caller->channel, RDMA_CM_EVENT_UNREACHABLE)->status == 2);
}

static void ports(void) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP), *other = create_id(NULL, RDMA_PS_TCP);
    CHECK(rdma_bind_addr(other, address("127.0.0.1", PORT)) == -1 && errno == EADDRINUSE);
    CHECK(rdma_bind_addr(other, address("203.0.113.9", 0)) == -1 && errno == EADDRNOTAVAIL);
    CHECK(rdma_bind_addr(other, address("127.0.0.1", 0)) == 0 && rdma_get_src_port(other) != 0 && other->verbs);
    listen_on("0.0.0.0", RDMA_PS_UDP);
    pid_t child = fork();
    if (child == 0)
        exit(rdma_bind_addr(create_id(NULL, RDMA_PS_TCP), address("0.0.0.0", PORT)) == 0 || errno != EADDRINUSE);
    await_success(child);
    rdma_destroy_event_channel(listener->channel);
    listen_on("127.0.0.1", RDMA_PS_TCP);
    listen_on("127.0.0.2", RDMA_PS_TCP);
}

static void migration(void) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP), *caller = call(RDMA_PS_TCP);
    struct rdma_event_channel *first = listener->channel, *second = rdma_create_event_channel();
    CHECK(is_readable(first->fd, PATIENCE) && rdma_migrate_id(listener, second) == 0 && !is_readable(first->fd, 0));
    struct rdma_cm_id *callee = accept_next(listener);
    expect(caller->channel, RDMA_CM_EVENT_ESTABLISHED);
    expect(second, RDMA_CM_EVENT_ESTABLISHED);
    CHECK(rdma_migrate_id(callee, NULL) == 0 && rdma_disconnect(callee) == 0 && callee->event->event == RDMA_CM_EVENT_DISCONNECTED);
    CHECK(rdma_disconnect(callee) == 0);
    rdma_destroy_ep(callee);
}

/* A peer that is stopped is alive. One that has ended, in any way, is disconnected long before a timeout. */
static void endings(void) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP);
    for (int way = 0; way < 3; way++) {
        pid_t child = fork();
        if (child == 0) {
            expect(call(RDMA_PS_TCP)->channel, RDMA_CM_EVENT_ESTABLISHED);
            if (way == 0)
                pause();
            way == 1 ? exit(0) : _exit(0);
        }
        struct rdma_cm_id *callee = accept_next(listener);
        expect(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
        if (way == 0)
            CHECK(kill(child, SIGSTOP) == 0 && !is_readable(listener->channel->fd, 1000) && kill(child, SIGKILL) == 0);
        CHECK(expect(listener->channel, RDMA_CM_EVENT_DISCONNECTED)->id == callee && waitpid(child, NULL, 0) == child);
        rdma_destroy_ep(callee);
    }
}

/* Children that drew the same numbers would also give their connections the same ids. */
static void siblings(void) {
    listen_on("0.0.0.0", RDMA_PS_TCP);
    int drawn[5], distinct = 0;
    for (int index = 0; index < 5; index++) {
        pid_t child = fork();
        if (child == 0) {
            struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);
            CHECK(rdma_bind_addr(id, address("0.0.0.0", 0)) == 0);
            _exit(ntohs(rdma_get_src_port(id)) % 251);
        }
        CHECK(waitpid(child, &drawn[index], 0) == child);
        distinct += drawn[index] != drawn[0];
    }
    CHECK(distinct > 0);
}

/* An id costs no descriptor on a NIC. */
static void thousands(void) {
    enum { COUNT = 3000 };
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}) == 0);
    struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP), *callers[COUNT];
    struct rdma_event_channel *channel = rdma_create_event_channel();
    for (int index = 0; index < COUNT; index++)
        callers[index] = resolve(create_id(channel, RDMA_PS_TCP));
    for (int index = 0; index < COUNT; index++)
        CHECK(rdma_connect(callers[index], NULL) == 0);
    for (int index = 0; index < COUNT; index++)
        accept_next(listener);
    for (int index = 0; index < COUNT; index++)
        expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    for (int index = 0; index < COUNT; index++)
        expect(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
}

/* The call comes first, and the listener is synchronous. */
static void late_service(void) {
    struct rdma_cm_id *caller = resolve(create_id(NULL, RDMA_PS_UDP)), *listener, *served;
    CHECK(rdma_create_id(NULL, &listener, NULL, RDMA_PS_UDP) == 0 && rdma_bind_addr(listener, address("0.0.0.0", PORT)) == 0);
    CHECK(rdma_connect(caller, NULL) == 0 && usleep(10000) == 0 && rdma_listen(listener, 1) == 0);
    CHECK(rdma_get_request(listener, &served) == 0 && rdma_accept(with_qp(served), NULL) == 0 && !served->event);
    CHECK(expect(caller->channel, RDMA_CM_EVENT_ESTABLISHED)->param.ud.qp_num == served->qp->qp_num);
}

static const struct test_case CASES[] = {
    {"terms", terms},     {"rejection", rejection}, {"ports", ports}, {"migration", migration},
    {"endings", endings}, {"siblings", siblings}, {"thousands", thousands}, {"late-service", late_service}, {NULL, NULL},
};

int main(int count, char **words) {
    return run_case(CASES, count > 1 ? words[1] : NULL);
}
