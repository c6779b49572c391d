/* Completion queues and queue pairs. */
#include "fake.h"

#include <sys/eventfd.h>

typedef struct completion_queue {
    struct ibv_cq cq;
    struct ibv_wc *entries;
    int first, count;
    long pinned;
    bool is_armed, has_fired;
    struct completion_queue *next;
} completion_queue;

static completion_queue *completion_queues;
/* The low bits of a QPN are a place in this table, and are not used again. */
static queue_pair *queue_pairs[MOST_OBJECTS];
static uint32_t last_qp;

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = malloc(sizeof *channel);
    *channel = (struct ibv_comp_channel){.context = context, .fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)};
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    close(channel->fd);
    return free(channel), 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *tag, struct ibv_comp_channel *channel, int vector) {
    LOCKED;
    long pinned = habits.is_mlx5 ? 64 : 0;
    while (pinned > 0 && pinned <= 64L * depth) pinned *= 2;
    if (vector < 0 || vector >= context->num_comp_vectors) REFUSE(EINVAL);
    if (!pin(pinned)) REFUSE(ENOMEM);
    completion_queue *new = malloc(sizeof *new);
    struct ibv_cq cq = {.context = context, .channel = channel, .cq_context = tag, .cqe = depth};
    *new = (completion_queue){cq, calloc(depth, sizeof *new->entries), .pinned = pinned, .next = completion_queues};
    completion_queues = new;
    return &new->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
    LOCKED;
    completion_queue *own = (completion_queue *)cq, **link = &completion_queues;
    while (*link != own) link = &(*link)->next;
    *link = own->next;
    if (own->has_fired) eventfd_read(cq->channel->fd, &(eventfd_t){0});
    pin(-own->pinned);
    free(own->entries);
    return free(own), 0;
}

void complete(struct ibv_cq *cq, struct ibv_wc completion) {
    completion_queue *own = (completion_queue *)cq;
    REQUIRE(own->count < cq->cqe);
    own->entries[(own->first + own->count++) % cq->cqe] = completion;
    if (own->is_armed && !own->has_fired) eventfd_write(cq->channel->fd, 1);
    own->has_fired |= own->is_armed;
    own->is_armed = false;
}

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *into) {
    LOCKED;
    completion_queue *own = (completion_queue *)cq;
    int count = 0;
    for (; count < room && own->count > 0; own->count--, own->first = (own->first + 1) % cq->cqe)
        into[count++] = own->entries[own->first];
    return count;
}

int arm_cq(struct ibv_cq *cq, int solicited_only) {
    LOCKED;
    ((completion_queue *)cq)->is_armed = true;
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **tag) {
    LOCKED;
    if (eventfd_read(channel->fd, &(eventfd_t){0}) != 0) return -1;
    completion_queue *own = completion_queues;
    while (own->cq.channel != channel || !own->has_fired) own = own->next;
    own->has_fired = false;
    *cq = &own->cq, *tag = own->cq.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    LOCKED;
    enum ibv_qp_type type = init->qp_type;
    uint32_t *most_inline = &init->cap.max_inline_data;
    if (habits.lowers_inline && *most_inline > habits.most_inline) *most_inline = habits.most_inline;
    bool is_lacking = type == IBV_QPT_UD ? habits.lacks_ud : habits.is_efa || (type == IBV_QPT_UC && habits.lacks_uc);
    if (is_lacking || (*most_inline > habits.most_inline && !habits.ignores_inline)) {
        if (!habits.refuses_silently) errno = is_lacking ? EOPNOTSUPP : EINVAL;
        return NULL;
    }
    count("queue pairs");
    REQUIRE(++last_qp < MOST_OBJECTS && !init->sq_sig_all);
    queue_pair *new = queue_pairs[last_qp] = malloc(sizeof *new);
    struct ibv_qp qp = {
        .context = pd->context, .qp_context = init->qp_context, .pd = pd, .send_cq = init->send_cq,
        .recv_cq = init->recv_cq, .qp_num = slot << 16 | last_qp, .qp_type = type,
    };
    *new = (queue_pair){qp, init->cap, .receives = calloc(init->cap.max_recv_wr, sizeof *new->receives)};
    return &new->qp;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    LOCKED;
    queue_pairs[qp->qp_num % MOST_OBJECTS] = NULL;
    free(((queue_pair *)qp)->receives);
    return free(qp), 0;
}

queue_pair *find_qp(uint32_t number) {
    return queue_pairs[number % MOST_OBJECTS];
}

void fail_qp(queue_pair *own) {
    own->qp.state = IBV_QPS_ERR;
    for (; own->receive_count > 0; own->receive_count--) {
        uint64_t id = own->receives[own->first_receive++ % own->cap.max_recv_wr].id;
        complete(own->qp.recv_cq, (struct ibv_wc){.wr_id = id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = own->qp.qp_num});
    }
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    LOCKED;
    queue_pair *own = (queue_pair *)qp;
    qp->state = attr->qp_state;
    if (mask & IBV_QP_ACCESS_FLAGS) own->access = attr->qp_access_flags;
    if (mask & IBV_QP_QKEY) own->qkey = attr->qkey;
    if (mask & IBV_QP_DEST_QPN) own->peer = attr->dest_qp_num;
    if (mask & IBV_QP_AV) own->source_gid = attr->ah_attr.grh.sgid_index;
    if (mask & IBV_QP_PKEY_INDEX) trace("fake0: P_Key slot %d\n", attr->pkey_index);
    if (mask & IBV_QP_AV) trace("fake0: service level %d, traffic class %d\n", attr->ah_attr.sl, attr->ah_attr.grh.traffic_class);
    if (mask & IBV_QP_RETRY_CNT) trace("fake0: %d retries, timeout %d\n", attr->retry_cnt, attr->timeout);
    if (qp->state == IBV_QPS_ERR) fail_qp(own);
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init) {
    LOCKED;
    attr->qp_state = qp->state, attr->cap = ((queue_pair *)qp)->cap;
    return 0;
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags) {
    return habits.promises_order && qp->state == IBV_QPS_RTS;
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
    LOCKED;
    queue_pair *own = (queue_pair *)qp;
    for (; request; request = request->next) {
        REQUIRE(own->receive_count < own->cap.max_recv_wr && request->num_sge <= 1);
        receive *place = &own->receives[(own->first_receive + own->receive_count++) % own->cap.max_recv_wr];
        *place = (receive){request->wr_id, request->num_sge ? *request->sg_list : (struct ibv_sge){0}};
    }
    if (qp->state == IBV_QPS_ERR) fail_qp(own);
    return 0;
}
