/* The NIC at work. One thread sends packets over a Unix socket, and another takes them.
 *
 * Nothing is lost, so nothing is retried. A request to a queue pair that has gone never completes, and a message
 * on RC that finds no receive is a misuse.
 */
#include "fake.h"

#include <sys/socket.h>
#include <sys/un.h>

enum { PAYLOAD = 1 << 16, SCATTERED_TO_CQE = 32 };

typedef struct {
    enum { REQUEST, RESPONSE, STOP } kind;
    uint32_t from, to, immediate, qkey, offset;
    /* The request. A response repeats it. */
    uint64_t id;
    enum ibv_wr_opcode opcode;
    bool is_signalled;
    struct ibv_sge local, remote;
    enum ibv_wc_status status;
} header;

typedef struct job {
    struct job *next;
    header head;
    /* The payload, in a region or inline. */
    struct ibv_sge source;
    bool is_inline;
    /* A receive completes only once its ACK has left, because the process may exit next. */
    bool completes;
    struct ibv_wc completion;
    unsigned char bytes[];
} job;

typedef struct { header head; unsigned char payload[PAYLOAD]; } packet;

uint32_t slot;
static pid_t fabric;
static int wire;
static pthread_t sender, receiver;
static pthread_cond_t has_jobs = PTHREAD_COND_INITIALIZER;
static job *first_job, **after_jobs = &first_job;

__attribute__((constructor)) static void name_fabric(void) {
    fabric = getpid();
}

static struct sockaddr_un address_of(uint32_t its_slot) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    sprintf(address.sun_path + 1, "verbcore-fake-%d-%u", fabric, its_slot);
    return address;
}

static job *add_job(header head, size_t inline_bytes) {
    job *new = *after_jobs = malloc(sizeof *new + inline_bytes);
    *new = (job){.head = head};
    after_jobs = &new->next;
    pthread_cond_signal(&has_jobs);
    return new;
}

static void end_request(queue_pair *own, const header *request, enum ibv_wc_status status) {
    own->sends--;
    if (status != IBV_WC_SUCCESS || request->is_signalled)
        complete(own->qp.send_cq, (struct ibv_wc){.wr_id = request->id, .status = status, .qp_num = own->qp.qp_num});
    if (status != IBV_WC_SUCCESS) fail_qp(own);
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    LOCKED;
    queue_pair *own = (queue_pair *)qp;
    for (; request; request = request->next) {
        struct ibv_sge sge = request->num_sge ? *request->sg_list : (struct ibv_sge){0};
        bool is_inline = request->send_flags & IBV_SEND_INLINE && !habits.ignores_inline, is_ud = qp->qp_type == IBV_QPT_UD;
        if (is_inline && sge.length > own->cap.max_inline_data) return *bad = request, EINVAL;
        REQUIRE(own->sends++ < own->cap.max_send_wr && request->num_sge <= 1 && request->opcode <= IBV_WR_RDMA_READ);
        REQUIRE(sge.length <= habits.longest_message);
        header head = {
            REQUEST, qp->qp_num, is_ud ? request->wr.ud.remote_qpn : own->peer, request->imm_data,
            is_ud ? request->wr.ud.remote_qkey : 0, 0, request->wr_id, request->opcode, request->send_flags & IBV_SEND_SIGNALED,
            sge, {request->wr.rdma.remote_addr, sge.length, request->wr.rdma.rkey}, IBV_WC_SUCCESS,
        };
        /* What leaves from this GID goes to a slot that nobody has. */
        const char *dead_gid = getenv("FAKE_DEAD_GID");
        if (dead_gid && atol(dead_gid) == (is_ud ? request->wr.ud.ah->handle : own->source_gid)) head.to = 0;
        job *new = add_job(head, is_inline ? sge.length : 0);
        if (head.opcode != IBV_WR_RDMA_READ) new->source = sge;
        if ((new->is_inline = is_inline)) memcpy(new->bytes, (void *)(uintptr_t)sge.addr, sge.length), count("inline sends");
        if (head.opcode == IBV_WR_SEND && !is_ud) count("SENDs");
        if (head.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) count("WRITEs with immediate");
        if (head.opcode == IBV_WR_RDMA_READ) count("READs");
    }
    return 0;
}

/* Returns false if the job has ended early. */
static bool fetch(const job *work, packet *out, size_t length) {
    queue_pair *own = find_qp(work->head.from);
    uint64_t address = work->source.addr + out->head.offset;
    if (!own) return work->head.kind == RESPONSE && length == 0;
    region *from = find_region(own->qp.pd, work->source.lkey, address, length, 0);
    bool has_failed = own->qp.state == IBV_QPS_ERR;
    if (work->head.kind == REQUEST && has_failed) return end_request(own, &work->head, IBV_WC_WR_FLUSH_ERR), false;
    if (work->is_inline) memcpy(out->payload, work->bytes, length);
    else if (from) dma_read(from, address, out->payload, length);
    else if (length > 0 && work->head.kind == REQUEST) return end_request(own, &work->head, IBV_WC_LOC_PROT_ERR), false;
    else if (length > 0) out->head.status = IBV_WC_REM_ACCESS_ERR;
    return true;
}

/* It releases the lock around each packet. */
static void run(const job *work) {
    static packet out;
    struct sockaddr_un to = address_of(work->head.to >> 16);
    out.head = work->head;
    do {
        size_t left = work->source.length - out.head.offset, length = left < PAYLOAD ? left : PAYLOAD;
        if (work->head.kind != STOP && !fetch(work, &out, length)) return;
        pthread_mutex_unlock(&lock);
        sendto(wire, &out, sizeof out.head + length, MSG_NOSIGNAL, (struct sockaddr *)&to, sizeof to);
        pthread_mutex_lock(&lock);
        out.head.offset += length;
    } while (out.head.offset < work->source.length && out.head.status == IBV_WC_SUCCESS);
    queue_pair *own = find_qp(work->head.from);
    if (own && work->completes) complete(own->qp.recv_cq, work->completion);
    if (own && own->qp.qp_type == IBV_QPT_UD) end_request(own, &work->head, IBV_WC_SUCCESS);
}

static void *send_packets(void *unused) {
    LOCKED;
    for (bool stops = false; !stops;) {
        while (!first_job) pthread_cond_wait(&has_jobs, &lock);
        job *work = first_job;
        if (!(first_job = work->next)) after_jobs = &first_job;
        run(work);
        stops = work->head.kind == STOP;
        free(work);
    }
    return NULL;
}

static job *respond(const header *request, enum ibv_wc_status status) {
    header head = *request;
    head.kind = RESPONSE, head.from = request->to, head.to = request->from, head.offset = 0, head.status = status;
    return add_job(head, 0);
}

static bool place(queue_pair *own, struct ibv_sge into, size_t offset, unsigned access, const packet *in, size_t length) {
    region *to = find_region(own->qp.pd, into.lkey, into.addr, into.length, access);
    if (to && offset + length <= into.length) dma_write(to, into.addr + offset, in->payload, length);
    return to && offset + length <= into.length;
}

static void take_request(queue_pair *own, const packet *in, size_t length) {
    const header *head = &in->head;
    bool is_ud = own->qp.qp_type == IBV_QPT_UD, is_read = head->opcode == IBV_WR_RDMA_READ;
    bool is_send = head->opcode == IBV_WR_SEND || head->opcode == IBV_WR_SEND_WITH_IMM;
    bool has_immediate = head->opcode == IBV_WR_SEND_WITH_IMM || head->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    if (is_ud ? head->qkey != own->qkey || own->receive_count == 0 : head->from != own->peer) return;
    REQUIRE(own->receive_count > 0 || !(is_send || has_immediate));
    receive next = own->receives[own->first_receive % own->cap.max_recv_wr];
    unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    /* As some NICs do, it checks the key of an empty WRITE too. */
    if (!is_send && !(own->access & access && find_region(own->qp.pd, head->remote.lkey, head->remote.addr, head->remote.length, access))) {
        respond(head, IBV_WC_REM_ACCESS_ERR);
        return fail_qp(own);
    }
    if (is_read) return (void)(respond(head, IBV_WC_SUCCESS)->source = head->remote);
    const char *scatters = getenv("MLX5_SCATTER_TO_CQE");
    if (!is_send) place(own, head->remote, head->offset, access, in, length);
    else if (habits.is_mlx5 && head->local.length <= SCATTERED_TO_CQE && !is_ud && !(scatters && *scatters == '0'))
        memcpy((void *)(uintptr_t)next.sge.addr, in->payload, length);
    else REQUIRE(length == 0 || place(own, next.sge, head->offset + (is_ud ? GRH : 0), IBV_ACCESS_LOCAL_WRITE, in, length));
    if (head->offset + length < head->local.length) return;

    struct ibv_wc completion = {
        .wr_id = next.id, .opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, .qp_num = head->to, .src_qp = head->from,
        .byte_len = head->local.length + (is_ud ? GRH : 0), .imm_data = head->immediate, .wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0,
    };
    if (is_send || has_immediate) own->first_receive++, own->receive_count--;
    if (is_ud) return complete(own->qp.recv_cq, completion);
    job *ack = respond(head, IBV_WC_SUCCESS);
    ack->completes = is_send || has_immediate, ack->completion = completion;
}

static void take_response(queue_pair *own, const packet *in, size_t length) {
    const header *head = &in->head;
    bool has_data = head->opcode == IBV_WR_RDMA_READ && head->status == IBV_WC_SUCCESS && length > 0;
    REQUIRE(!has_data || place(own, head->local, head->offset, IBV_ACCESS_LOCAL_WRITE, in, length));
    if (!has_data || head->offset + length == head->local.length) end_request(own, head, head->status);
}

static void *receive_packets(void *unused) {
    static packet in;
    for (;;) {
        ssize_t length = recv(wire, &in, sizeof in, 0) - (ssize_t)sizeof in.head;
        if (length < 0) continue;
        if (in.head.kind == STOP) return NULL;
        LOCKED;
        queue_pair *own = find_qp(in.head.to);
        if (own && (own->qp.state == IBV_QPS_RTR || own->qp.state == IBV_QPS_RTS))
            (in.head.kind == REQUEST ? take_request : take_response)(own, &in, length);
    }
}

void start_wire(void) {
    wire = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (slot = 1;; slot++) {
        struct sockaddr_un own = address_of(slot);
        REQUIRE(slot < 256);
        if (bind(wire, (struct sockaddr *)&own, sizeof own) == 0) break;
    }
    REQUIRE(pthread_create(&sender, NULL, send_packets, NULL) == 0 && pthread_create(&receiver, NULL, receive_packets, NULL) == 0);
}

void stop_wire(void) {
    pthread_mutex_lock(&lock);
    add_job((header){.kind = STOP, .to = slot << 16}, 0);
    pthread_mutex_unlock(&lock);
    REQUIRE(pthread_join(sender, NULL) == 0 && pthread_join(receiver, NULL) == 0 && close(wire) == 0);
}
