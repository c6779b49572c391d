#include "queue_pair.h"

#include "completions.h"
#include "queues.h"

// The index keeps live numbers apart, and the serial keeps old messages from a slot's next owner. The serial is
// never 0, because QPNs 0 and 1 are reserved.
static uint32_t issue_qpn(adapter *self, uint32_t index) {
    uint32_t serial = 1 + self->qpns_issued++ % (NUMBER_MASK / MAX_OBJECTS);
    return serial * MAX_OBJECTS + index;
}

verbcore_result qp_create(void *context, verbcore_qp handle, const verbcore_qp_spec *spec, uint32_t *qpn) {
    adapter *self = context;
    bool has_srq = spec->srq.index != 0 || spec->srq.generation != 0;
    *qpn = issue_qpn(self, handle.index);
    self->qps[handle.index] = (queue_pair){
        .handle = handle,
        .qpn = *qpn,
        .transport = spec->transport,
        .pd = spec->pd.index,
        .send_cq = &self->cqs[spec->send_cq.index],
        .recv_cq = &self->cqs[spec->recv_cq.index],
        .srq = has_srq ? &self->srqs[spec->srq.index] : NULL,
        .sends.depth = spec->send_depth,
        .receives.depth = spec->recv_depth,
    };
    return VERBCORE_OK;
}

static void reset(queue_pair *qp) {
    cq_detach(qp->send_cq, &qp->sends);
    qp->sends.freed = qp->sends.completed = qp->sends.posted;
    qp->receives.taken = qp->receives.posted;
    qp->attrs = (verbcore_qp_attrs){.state = VERBCORE_QP_RESET};
    qp->established = qp->last_atomic.valid = false;
    qp->retries = qp->rnr_retries = 0;
    qp->resume_at = 0;
}

verbcore_result qp_destroy(void *context, verbcore_qp handle) {
    queue_pair *qp = &((adapter *)context)->qps[handle.index];
    reset(qp);
    qp->qpn = 0;
    return VERBCORE_OK;
}

// The limits on outstanding READs need no storing, because a queue pair has one message under way at a time.
static void store_attributes(queue_pair *qp, const verbcore_qp_attrs *attrs) {
    uint32_t mask = attrs->mask;
    if (mask & VERBCORE_ATTR_AV) qp->path = *attrs->path;
    if (mask & VERBCORE_ATTR_ACCESS_FLAGS) qp->attrs.access = attrs->access;
    if (mask & VERBCORE_ATTR_PATH_MTU) qp->attrs.path_mtu = attrs->path_mtu;
    if (mask & VERBCORE_ATTR_QKEY) qp->attrs.qkey = attrs->qkey;
    if (mask & VERBCORE_ATTR_DEST_QPN) qp->attrs.dest_qpn = attrs->dest_qpn;
    if (mask & VERBCORE_ATTR_RQ_PSN) qp->attrs.rq_psn = attrs->rq_psn;
    if (mask & VERBCORE_ATTR_SQ_PSN) qp->attrs.sq_psn = attrs->sq_psn;
    if (mask & VERBCORE_ATTR_TIMEOUT) qp->attrs.timeout = attrs->timeout;
    if (mask & VERBCORE_ATTR_RETRY_CNT) qp->attrs.retry_count = attrs->retry_count;
    if (mask & VERBCORE_ATTR_RNR_RETRY) qp->attrs.rnr_retry = attrs->rnr_retry;
    if (mask & VERBCORE_ATTR_MIN_RNR_TIMER) qp->attrs.min_rnr_timer = attrs->min_rnr_timer;
}

verbcore_result qp_modify(void *context, verbcore_qp handle, const verbcore_qp_attrs *attrs) {
    adapter *self = context;
    queue_pair *qp = &self->qps[handle.index];
    store_attributes(qp, attrs);
    if (attrs->state == VERBCORE_QP_RESET) reset(qp);
    if (attrs->state == VERBCORE_QP_ERROR) enter_error(self, qp);
    qp->attrs.state = attrs->state;

    // A message moves whole or not at all, so there is never one to wait for.
    if ((attrs->mask & VERBCORE_ATTR_EN_SQD_ASYNC_NOTIFY) && attrs->notify_drained) {
        raise_qp_event(self, qp, VERBCORE_EVENT_DRAINED);
    }
    return VERBCORE_OK;
}

verbcore_result qp_state(void *context, verbcore_qp handle, uint32_t *state) {
    const adapter *self = context;
    *state = self->qps[handle.index].attrs.state;
    return VERBCORE_OK;
}
