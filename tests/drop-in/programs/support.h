/* What the programs share. They know only rdma-core's headers. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                          \
    do {                                                                                          \
        if (!(condition)) {                                                                       \
            fprintf(stderr, "%s:%d: not so: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            exit(1);                                                                              \
        }                                                                                         \
    } while (0)

/* In milliseconds. Only a hang should reach it. */
enum { PATIENCE = 20000 };
enum { ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

static inline bool is_readable(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) == 1;
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq) {
    struct ibv_wc completion;
    int count;
    for (time_t give_up = time(NULL) + PATIENCE / 1000; (count = ibv_poll_cq(cq, 1, &completion)) == 0;)
        CHECK(time(NULL) < give_up);
    CHECK(count == 1);
    return completion;
}

static inline void post_receive(struct ibv_qp *qp, struct ibv_mr *mr, size_t offset, uint32_t length) {
    struct ibv_sge place = {(uintptr_t)mr->addr + offset, length, mr->lkey};
    struct ibv_recv_wr request = {.wr_id = offset, .sg_list = &place, .num_sge = 1}, *bad;
    CHECK(ibv_post_recv(qp, &request, &bad) == 0);
}

static inline int send_inline(struct ibv_qp *qp, const void *bytes, uint32_t length) {
    struct ibv_sge place = {(uintptr_t)bytes, length, 0};
    struct ibv_send_wr request = {.sg_list = &place, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
    request.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    return ibv_post_send(qp, &request, &bad);
}

static inline void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The caller acknowledges it. */
static inline struct rdma_cm_event *next_event(struct rdma_event_channel *channel) {
    struct rdma_cm_event *event;
    CHECK(is_readable(channel->fd, PATIENCE) && rdma_get_cm_event(channel, &event) == 0);
    return event;
}

static inline struct sockaddr *address(const char *text, uint16_t port) {
    static __thread struct sockaddr_in places[2];
    static __thread int turn;
    struct sockaddr_in *place = &places[turn ^= 1];
    *place = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(text)};
    return (struct sockaddr *)place;
}

struct test_case {
    const char *name;
    void (*run)(void);
};

/* Runs the case that the first argument names, or with none lists them. */
static inline int run_case(const struct test_case *cases, const char *name) {
    for (; cases->name; cases++) {
        if (!name)
            puts(cases->name);
        else if (strcmp(name, cases->name) == 0)
            return cases->run(), 0;
    }
    return name ? 2 : 0;
}
