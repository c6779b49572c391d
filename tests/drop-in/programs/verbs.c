/* libibverbs, as far as no packaged program tries it. */

#include "support.h"

#include <dlfcn.h>
#include <glob.h>

enum { SIZE = 1 << 16, DEPTH = 256, QKEY = 7, GRH = 40 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static union ibv_gid gid;

struct end {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    char *bytes;
};

static void open_device(void) {
    struct ibv_device **list = ibv_get_device_list(NULL);
    CHECK(list && list[0] && !list[1] && (context = ibv_open_device(list[0])));
    ibv_free_device_list(list);
    CHECK((pd = ibv_alloc_pd(context)) && ibv_query_gid(context, 1, 1, &gid) == 0);
}

static char *pages(int rights) {
    char *start = mmap(NULL, SIZE, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static struct end create_end(enum ibv_qp_type type, struct ibv_comp_channel *channel, struct ibv_srq *srq) {
    struct end end = {.cq = ibv_create_cq(context, 2 * DEPTH, &gid, channel, 0), .bytes = pages(PROT_READ | PROT_WRITE)};
    struct ibv_qp_init_attr_ex init = {.send_cq = end.cq, .recv_cq = end.cq, .srq = srq, .qp_type = type, .pd = pd};
    init.cap = (struct ibv_qp_cap){DEPTH, DEPTH, 2, 2, 64};
    init.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = IBV_QP_EX_WITH_SEND;
    CHECK((end.qp = ibv_create_qp_ex(context, &init)) && (end.mr = ibv_reg_mr(pd, end.bytes, SIZE, ALL_RIGHTS)));
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_RIGHTS, .qkey = QKEY};
    int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    CHECK(ibv_modify_qp(end.qp, &attr, mask) == 0);
    if (type == IBV_QPT_UD) {
        CHECK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE) == 0);
        CHECK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
    }
    return end;
}

enum { TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC };

static struct ibv_qp_attr path_to(uint32_t qpn) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = qpn, .min_rnr_timer = 12};
    attr.ah_attr = (struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh = {.dgid = gid, .hop_limit = 1}};
    attr.max_dest_rd_atomic = attr.max_rd_atomic = 4, attr.timeout = 17, attr.retry_cnt = attr.rnr_retry = 7;
    return attr;
}

static void connect_to(struct ibv_qp *qp, uint32_t qpn) {
    struct ibv_qp_attr attr = path_to(qpn);
    CHECK(ibv_modify_qp(qp, &attr, TO_RTR | IBV_QP_MIN_RNR_TIMER) == 0);
    attr.qp_state = IBV_QPS_RTS;
    int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries) == 0);
}

static void create_pair(struct end *a, struct end *b, struct ibv_comp_channel *channel, struct ibv_srq *srq) {
    *a = create_end(IBV_QPT_RC, NULL, NULL), *b = create_end(IBV_QPT_RC, channel, srq);
    connect_to(a->qp, b->qp->qp_num);
    connect_to(b->qp, a->qp->qp_num);
}

static enum ibv_wc_status one_sided(struct end *from, enum ibv_wr_opcode opcode, struct ibv_sge local, uint64_t to, uint32_t rkey) {
    struct ibv_send_wr request = {.sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED}, *bad;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic.remote_addr = to, request.wr.atomic.rkey = rkey, request.wr.atomic.compare_add = 1;
    else
        request.wr.rdma.remote_addr = to, request.wr.rdma.rkey = rkey;
    CHECK(ibv_post_send(from->qp, &request, &bad) == 0);
    return next_completion(from->cq).status;
}

static struct ibv_sge start_of(struct end *end, uint32_t length) {
    return (struct ibv_sge){(uintptr_t)end->bytes, length, end->mr->lkey};
}

static void expect_async_event(enum ibv_event_type type, void *element) {
    struct ibv_async_event event;
    CHECK(is_readable(context->async_fd, PATIENCE) && ibv_get_async_event(context, &event) == 0);
    CHECK(event.event_type == type && event.element.qp == element);
    ibv_ack_async_event(&event);
}

static void registration(void) {
    char *gone = pages(PROT_READ | PROT_WRITE), *constant = pages(PROT_READ);
    struct end a, b;
    create_pair(&a, &b, NULL, NULL);
    CHECK(munmap(gone + SIZE / 2, SIZE / 2) == 0 && !ibv_reg_mr(pd, gone, SIZE, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, pages(PROT_NONE), SIZE, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, constant, SIZE, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, gone, 0, 0) && errno == EINVAL);
    CHECK(!ibv_reg_mr(pd, gone, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    struct ibv_mr *read_only = ibv_reg_mr(pd, constant, SIZE, IBV_ACCESS_REMOTE_READ);
    a.bytes[0] = 1;
    CHECK(read_only && one_sided(&a, IBV_WR_RDMA_READ, start_of(&a, SIZE), (uintptr_t)constant, read_only->rkey) == 0 && !a.bytes[0]);
    CHECK(munmap(constant, SIZE) == 0 && ibv_dereg_mr(read_only) == 0);

    struct ibv_mr *moved = ibv_reg_mr_iova(pd, b.bytes, SIZE, 0x5000, ALL_RIGHTS);
    strcpy(a.bytes, "iova");
    CHECK(moved && one_sided(&a, IBV_WR_RDMA_WRITE, start_of(&a, 5), 0x5010, moved->rkey) == 0 && !strcmp(b.bytes + 0x10, "iova"));
    CHECK(ibv_dealloc_pd(pd) == EBUSY && ibv_destroy_cq(a.cq) == EBUSY);
}

static void absent(void) {
    struct ibv_device_attr_ex attr;
    CHECK(ibv_query_device_ex(context, NULL, &attr) == 0 && attr.phys_port_cnt_ex == 1);
    CHECK(attr.odp_caps.general_caps == 0 && !(attr.orig_attr.device_cap_flags & IBV_DEVICE_XRC) && attr.max_dm_size == 0);
    CHECK(!ibv_reg_mr(pd, &attr, sizeof attr, IBV_ACCESS_ON_DEMAND) && errno == EOPNOTSUPP);
    CHECK(!ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){0}) && errno == EOPNOTSUPP);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    CHECK(!ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET}) && errno == EOPNOTSUPP);
}

static void mistakes(void) {
    struct end a = create_end(IBV_QPT_RC, NULL, NULL), b;
    struct ibv_qp_attr attr = path_to(a.qp->qp_num);
    CHECK(ibv_modify_qp(a.qp, &attr, TO_RTR) == EINVAL && send_inline(a.qp, "early", 5) == EINVAL);

    create_pair(&a, &b, NULL, NULL);
    struct ibv_sge wrong = {(uintptr_t)a.bytes, 8, ~a.mr->lkey};
    CHECK(one_sided(&a, IBV_WR_RDMA_WRITE, wrong, (uintptr_t)b.bytes, b.mr->rkey) == IBV_WC_LOC_PROT_ERR);
    CHECK(one_sided(&a, IBV_WR_RDMA_WRITE, start_of(&a, 8), (uintptr_t)b.bytes, b.mr->rkey) == IBV_WC_WR_FLUSH_ERR);

    create_pair(&a, &b, NULL, NULL);
    CHECK(one_sided(&a, IBV_WR_RDMA_WRITE, start_of(&a, 8), (uintptr_t)b.bytes + SIZE - 7, b.mr->rkey) == IBV_WC_REM_ACCESS_ERR);
    expect_async_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);

    create_pair(&a, &b, NULL, NULL);
    post_receive(b.qp, b.mr, 0, 4);
    CHECK(send_inline(a.qp, "too long", 8) == 0);
    CHECK(next_completion(b.cq).status == IBV_WC_LOC_LEN_ERR && next_completion(a.cq).status == IBV_WC_REM_INV_REQ_ERR);

    create_pair(&a, &b, NULL, NULL);
    post_receive(b.qp, b.mr, SIZE - 4, 8);
    CHECK(send_inline(a.qp, "past end", 8) == 0);
    CHECK(next_completion(b.cq).status == IBV_WC_LOC_PROT_ERR && next_completion(a.cq).status == IBV_WC_REM_OP_ERR);
}

static void shared_queue(void) {
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4, .max_sge = 1}});
    struct end a, b;
    create_pair(&a, &b, NULL, srq);
    struct ibv_sge place = start_of(&b, 64);
    struct ibv_recv_wr request = {.sg_list = &place, .num_sge = 1}, *bad = NULL;
    for (int count = 0; count < 4; count++)
        CHECK(ibv_post_srq_recv(srq, &request, &bad) == 0);
    CHECK(ibv_post_srq_recv(srq, &request, &bad) == ENOMEM && bad == &request);
    CHECK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 4}, IBV_SRQ_LIMIT) == 0 && send_inline(a.qp, "x", 1) == 0);
    expect_async_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
    CHECK(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    expect_async_event(IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);
    CHECK(ibv_destroy_srq(srq) == EBUSY && ibv_destroy_qp(b.qp) == 0 && ibv_destroy_srq(srq) == 0);
}

static void resizing(void) {
    struct end a, b;
    create_pair(&a, &b, NULL, NULL);
    for (int count = 0; count < 8; count++) {
        post_receive(b.qp, b.mr, count, 1);
        CHECK(send_inline(a.qp, "x", 1) == 0 && next_completion(a.cq).status == 0);
    }
    CHECK(ibv_resize_cq(b.cq, 2) == EINVAL && ibv_resize_cq(b.cq, 5000) == 0 && b.cq->cqe >= 5000);
    for (unsigned count = 0; count < 8; count++)
        CHECK(next_completion(b.cq).wr_id == count);
    CHECK(ibv_resize_cq(b.cq, 1) == 0);
    for (int count = b.cq->cqe; count >= 0; count--) {
        post_receive(b.qp, b.mr, 0, 1);
        CHECK(send_inline(a.qp, "x", 1) == 0);
    }
    struct ibv_async_event events[2];
    CHECK(ibv_get_async_event(context, &events[0]) == 0 && ibv_get_async_event(context, &events[1]) == 0);
    CHECK(events[0].event_type + events[1].event_type == IBV_EVENT_CQ_ERR + IBV_EVENT_QP_FATAL);
}

static void *await_event(void *channel) {
    struct ibv_cq *cq;
    void *tag;
    ibv_get_cq_event(channel, &cq, &tag);
    return NULL;
}

static void ignore(int signal) {
    (void)signal;
}

static void channels(void) {
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    struct end a, b;
    struct ibv_cq *cq;
    void *tag;
    pthread_t waiter;
    create_pair(&a, &b, channel, NULL);
    CHECK(pthread_create(&waiter, NULL, await_event, channel) == 0 && usleep(20000) == 0);
    CHECK(pthread_cancel(waiter) == 0 && pthread_join(waiter, &tag) == 0 && tag == PTHREAD_CANCELED);
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    ualarm(20000, 20000);
    CHECK(ibv_get_cq_event(channel, &cq, &tag) == -1 && errno == EINTR);
    ualarm(0, 0);

    CHECK(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0 && ibv_req_notify_cq(b.cq, 0) == 0);
    CHECK(ibv_get_cq_event(channel, &cq, &tag) == -1 && errno == EAGAIN && !is_readable(channel->fd, 0));
    post_receive(b.qp, b.mr, 0, 8);
    CHECK(send_inline(a.qp, "x", 1) == 0 && is_readable(channel->fd, PATIENCE));
    CHECK(ibv_get_cq_event(channel, &cq, &tag) == 0 && cq == b.cq && tag == &gid && !is_readable(channel->fd, 0));
    ibv_ack_cq_events(cq, 1);
    CHECK(ibv_destroy_comp_channel(channel) == EBUSY);
    CHECK(ibv_destroy_qp(b.qp) == 0 && ibv_destroy_cq(b.cq) == 0 && ibv_destroy_comp_channel(channel) == 0);
}

static int send_batch(struct ibv_qp_ex *qp, int count) {
    ibv_wr_start(qp);
    for (qp->wr_id = 0, qp->wr_flags = IBV_SEND_SIGNALED; count-- > 0; qp->wr_id++) {
        ibv_wr_send(qp);
        ibv_wr_set_inline_data(qp, "batch", 5);
    }
    return ibv_wr_complete(qp);
}

static void batches(void) {
    struct end a, b;
    create_pair(&a, &b, NULL, NULL);
    CHECK(send_batch(ibv_qp_to_qp_ex(a.qp), DEPTH + 1) == ENOMEM && send_batch(ibv_qp_to_qp_ex(a.qp), DEPTH) == 0);
    for (unsigned count = 0; count < DEPTH; count++) {
        post_receive(b.qp, b.mr, 0, 8);
        CHECK(next_completion(a.cq).wr_id == count && next_completion(b.cq).byte_len == 5);
    }
}

enum { THREADS = 8, ADDITIONS = 500 };
static struct ibv_mr *counter;

/* Half of its additions are the device's, and half the processor's. */
static void *add(void *unused) {
    struct end a, b;
    create_pair(&a, &b, NULL, NULL);
    for (int count = 0; count < ADDITIONS; count++) {
        CHECK(one_sided(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, start_of(&a, 8), (uintptr_t)counter->addr, counter->rkey) == 0);
        __atomic_fetch_add((uint64_t *)counter->addr, 1, __ATOMIC_RELAXED);
    }
    return unused;
}

static void threads(void) {
    pthread_t all[THREADS];
    CHECK(counter = ibv_reg_mr(pd, pages(PROT_READ | PROT_WRITE), 8, ALL_RIGHTS));
    for (int index = 0; index < THREADS; index++)
        CHECK(pthread_create(&all[index], NULL, add, NULL) == 0);
    for (int index = 0; index < THREADS; index++)
        CHECK(pthread_join(all[index], NULL) == 0);
    CHECK(*(uint64_t *)counter->addr == 2 * THREADS * ADDITIONS);
}

struct card {
    uint32_t qpn, rkey;
    uint64_t address;
};

/* Forks. Both return with an end that is connected to the other's. */
static pid_t fork_pair(struct end *end, struct card *peer) {
    int sockets[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(!ibv_reg_mr(pd, sockets, sizeof sockets, 0) && ibv_dealloc_pd(pd) == 0);
        open_device();
    }
    int socket = sockets[child == 0];
    *end = create_end(IBV_QPT_RC, NULL, NULL);
    struct card own = {end->qp->qp_num, end->mr->rkey, (uintptr_t)end->bytes};
    CHECK(write(socket, &own, sizeof own) == sizeof own && read(socket, peer, sizeof *peer) == sizeof *peer);
    connect_to(end->qp, peer->qpn);
    CHECK(write(socket, "", 1) == 1 && read(socket, &own, 1) == 1);
    return child;
}

/* The child calls no verb while it waits, and then ends without closing anything. */
static void spinning(void) {
    struct end end;
    struct card peer;
    pid_t child = fork_pair(&end, &peer);
    if (child == 0) {
        while (__atomic_load_n(&end.bytes[SIZE - 1], __ATOMIC_ACQUIRE) == 0) {}
        _exit(memchr(end.bytes, 0, SIZE) != NULL);
    }
    memset(end.bytes, 1, SIZE);
    CHECK(one_sided(&end, IBV_WR_RDMA_WRITE, start_of(&end, SIZE), peer.address, peer.rkey) == 0);
    await_success(child);
    CHECK(one_sided(&end, IBV_WR_RDMA_WRITE, start_of(&end, 8), peer.address, peer.rkey) == IBV_WC_RETRY_EXC_ERR);
}

/* However a receiver ends right after its last completion, the sender gets its ACK. */
static void last_ack(void) {
    for (int round = 0; round < 40; round++) {
        struct end end;
        struct card peer;
        pid_t child = fork_pair(&end, &peer);
        for (int turn = 0; turn < 21; turn++) {
            post_receive(end.qp, end.mr, 0, 8);
            if ((child == 0) == turn % 2)
                CHECK(send_inline(end.qp, "x", 1) == 0);
            CHECK(next_completion(end.cq).status == 0);
        }
        if (child != 0) {
            await_success(child);
            continue;
        }
        if (round % 4 == 1)
            CHECK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
        if (round % 4 == 2)
            CHECK(ibv_close_device(context) == 0);
        round % 4 == 3 ? _exit(0) : exit(0);
    }
}

/* As NCCL loads it. */
static void loading(void) {
    void *library = dlopen("libibverbs.so", RTLD_NOW);
    CHECK(library && dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1") == (void *)ibv_get_device_list);
    CHECK(dlvsym(library, "ibv_reg_mr_iova2", "IBVERBS_1.8") && dlclose(library) == 0);
    CHECK(dlopen("libmlx5.so.1", RTLD_NOW) && dlopen("libefa.so.1", RTLD_NOW));
}

static void send_datagram(struct end *from, union ibv_gid to, uint32_t qpn, const void *bytes, uint32_t length) {
    struct ibv_sge place = {(uintptr_t)bytes, length, 0};
    struct ibv_send_wr request = {.sg_list = &place, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
    request.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    request.wr.ud.ah = ibv_create_ah(pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh.dgid = to});
    request.wr.ud.remote_qpn = qpn, request.wr.ud.remote_qkey = QKEY;
    CHECK(request.wr.ud.ah && ibv_post_send(from->qp, &request, &bad) == 0 && next_completion(from->cq).status == 0);
    CHECK(ibv_destroy_ah(request.wr.ud.ah) == 0);
}

/* Sends 200 numbers, and prints those that arrive. */
static void datagrams(void) {
    struct end a = create_end(IBV_QPT_UD, NULL, NULL), b = create_end(IBV_QPT_UD, NULL, NULL);
    for (int number = 0; number < 200; number++) {
        post_receive(b.qp, b.mr, 64 * number, 64);
        send_datagram(&a, gid, b.qp->qp_num, &number, sizeof number);
    }
    struct ibv_wc arrival;
    for (int idle = 0; idle < 100; idle++, usleep(1000))
        while (ibv_poll_cq(b.cq, 1, &arrival) == 1)
            printf("%d\n", *(int *)(b.bytes + arrival.wr_id + GRH));
}

/* A queue pair that is reset or destroyed takes its completions with it, and no others. */
static void purging(void) {
    struct end end = create_end(IBV_QPT_UD, NULL, NULL);
    struct ibv_qp_init_attr init = {.send_cq = end.cq, .recv_cq = end.cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *others[] = {ibv_create_qp(pd, &init), ibv_create_qp(pd, &init), end.qp};
    for (int index = 0; index < 3; index++) {
        int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
        CHECK(index == 2 || ibv_modify_qp(others[index], &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1}, mask) == 0);
        CHECK(ibv_modify_qp(others[index], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
        post_receive(others[index], end.mr, index, 1);
    }
    CHECK(ibv_destroy_qp(others[0]) == 0);
    CHECK(ibv_modify_qp(others[2], &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE) == 0);
    struct ibv_wc left[3];
    CHECK(ibv_poll_cq(end.cq, 3, left) == 1 && left[0].wr_id == 1);
}

static void globbing(void) {
    glob_t found;
    CHECK(glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found) == 0 && found.gl_pathc == 1);
    CHECK(strcmp(found.gl_pathv[0], "/sys/class/infiniband/verbcore0/ports/1/state") == 0);
}

static bool has_worker_finished;

static void *finish_late(void *unused) {
    usleep(200000);
    has_worker_finished = true;
    return unused;
}

static void check_worker(void) {
    if (!has_worker_finished)
        _exit(1);
}

static void last_thread(void) {
    pthread_t worker;
    CHECK(atexit(check_worker) == 0 && pthread_create(&worker, NULL, finish_late, NULL) == 0);
    pthread_exit(NULL);
}

static const struct test_case CASES[] = {
    {"registration", registration}, {"absent", absent},     {"mistakes", mistakes}, {"shared-queue", shared_queue},
    {"resizing", resizing},         {"channels", channels}, {"batches", batches},   {"threads", threads},
    {"spinning", spinning},         {"last-ack", last_ack}, {"loading", loading},   {"purging", purging},
    {"globbing", globbing},         {"last-thread", last_thread}, {NULL, NULL},
};

int main(int count, char **words) {
    if (count > 1)
        open_device();
    if (count == 2 && strcmp(words[1], "datagrams") == 0) {
        datagrams();
    } else if (count == 2 && strcmp(words[1], "await-datagram") == 0) {
        struct end end = create_end(IBV_QPT_UD, NULL, NULL);
        post_receive(end.qp, end.mr, 0, 128);
        dprintf(1, "qpn %u\n", end.qp->qp_num);
        CHECK(next_completion(end.cq).status == 0);
        printf("got %s\n", end.bytes + GRH);
    } else if (count == 5 && strcmp(words[1], "send-datagram") == 0) {
        struct end end = create_end(IBV_QPT_UD, NULL, NULL);
        CHECK(inet_pton(AF_INET, words[2], gid.raw + 12) == 1);
        send_datagram(&end, gid, atoi(words[3]), words[4], strlen(words[4]));
    } else {
        return run_case(CASES, words[1]);
    }
}
