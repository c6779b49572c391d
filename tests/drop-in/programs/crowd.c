/* 32 processes in a ring, each of which keeps sending to the next. They are killed one by one, and each time
 * exactly the two neighbours must notice, while all other messages go on. */

#include "support.h"

enum { COUNT = 32, FIRST_PORT = 8000, KILLS = 4 };

static struct state {
    _Atomic unsigned long received;
    _Atomic int disconnects;
} *states;

static void add_qp(struct rdma_cm_id *id, struct ibv_cq *cq) {
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 8}, .qp_type = IBV_QPT_RC};
    CHECK(rdma_create_qp(id, NULL, &init) == 0);
}

static void be_member(int rank, int listening, int start) {
    static unsigned long inbox;
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *listener, *next, *previous = NULL;
    CHECK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0 && rdma_create_id(channel, &next, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_bind_addr(listener, address("127.0.0.1", FIRST_PORT + rank)) == 0 && rdma_listen(listener, 1) == 0);
    struct ibv_cq *cq = ibv_create_cq(listener->verbs, 4, NULL, NULL, 0);
    struct ibv_mr *mr = ibv_reg_mr(listener->pd, &inbox, sizeof inbox, IBV_ACCESS_LOCAL_WRITE);
    CHECK(close(listening) == 0 && is_readable(start, PATIENCE));
    CHECK(rdma_resolve_addr(next, NULL, address("127.0.0.1", FIRST_PORT + (rank + 1) % COUNT), 1000) == 0);

    for (unsigned long message = rank;;) {
        for (struct ibv_wc done; !is_readable(channel->fd, 5);) {
            if (ibv_poll_cq(cq, 1, &done) != 1 || done.status != IBV_WC_SUCCESS)
                continue;
            if (done.opcode == IBV_WC_SEND) {
                message += COUNT;
                CHECK(send_inline(next->qp, &message, sizeof message) == 0);
            } else {
                CHECK(inbox == states[rank].received++ * COUNT + (rank + COUNT - 1) % COUNT);
                post_receive(previous->qp, mr, 0, sizeof inbox);
            }
        }
        struct rdma_cm_event *event = next_event(channel);
        switch (event->event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            CHECK(rdma_resolve_route(next, 1000) == 0);
            break;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            add_qp(next, cq);
            CHECK(rdma_connect(next, NULL) == 0);
            break;
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            add_qp(previous = event->id, cq);
            post_receive(previous->qp, mr, 0, sizeof inbox);
            CHECK(rdma_accept(previous, NULL) == 0);
            break;
        case RDMA_CM_EVENT_ESTABLISHED:
            CHECK(event->id != next || send_inline(next->qp, &message, sizeof message) == 0);
            break;
        case RDMA_CM_EVENT_DISCONNECTED:
            states[rank].disconnects++;
            break;
        default:
            CHECK(event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
        }
        CHECK(rdma_ack_cm_event(event) == 0);
    }
}

static void await_peace(const bool *is_dead) {
    time_t give_up = time(NULL) + PATIENCE / 1000;
    for (int rank = 0; rank < COUNT; rank++) {
        bool has_sender = !is_dead[(rank + COUNT - 1) % COUNT];
        int lost = !has_sender + is_dead[(rank + 1) % COUNT];
        unsigned long wanted = has_sender ? states[rank].received + 2 : 0;
        while (!is_dead[rank] && (states[rank].received < wanted || states[rank].disconnects != lost))
            CHECK(usleep(1000) == 0 && time(NULL) < give_up);
    }
}

int main(void) {
    pid_t members[COUNT];
    bool is_dead[COUNT] = {false};
    int listening[2], start[2];
    states = mmap(NULL, COUNT * sizeof *states, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(states != MAP_FAILED && pipe(listening) == 0 && pipe(start) == 0);
    for (int rank = 0; rank < COUNT; rank++)
        if ((members[rank] = fork()) == 0)
            be_member(rank, listening[1], start[0]);
    CHECK(close(listening[1]) == 0 && read(listening[0], &(char){0}, 1) == 0 && write(start[1], "", 1) == 1);
    await_peace(is_dead);
    for (int kills = 0, rank = 0; kills < KILLS; kills++, rank = (rank + 11) % COUNT) {
        CHECK(kill(members[rank], SIGKILL) == 0);
        is_dead[rank] = true;
        await_peace(is_dead);
    }
    for (int rank = 0, status; rank < COUNT; rank++)
        CHECK(kill(members[rank], SIGKILL) == 0 && waitpid(members[rank], &status, 0) > 0 && WIFSIGNALED(status));
}
