#include "queues.h"

#include <string.h>

#include "completions.h"
#include "memory.h"

static receive_queue *receives_of(queue_pair *qp) {
    return qp->srq ? &qp->srq->receives : &qp->receives;
}

const send_entry *oldest_send(queue_pair *qp) {
    const send_queue *queue = &qp->sends;
    return queue->completed == queue->posted ? NULL : &queue->entries[queue->completed % MAX_DEPTH];
}

const receive_entry *oldest_receive(queue_pair *qp) {
    const receive_queue *queue = receives_of(qp);
    return queue->taken == queue->posted ? NULL : &queue->entries[queue->taken % MAX_DEPTH];
}

uint32_t send_length(const send_entry *entry) {
    return (uint32_t)(entry->list.length + entry->request.inline_length);
}

void complete_send(adapter *self, queue_pair *qp, uint8_t status) {
    const send_entry *entry = oldest_send(qp);
    qp->sends.completed++;
    qp->retries = qp->rnr_retries = 0;
    qp->resume_at = 0;
    if (status == VERBCORE_STATUS_SUCCESS && (entry->request.flags & VERBCORE_FLAG_UNSIGNALLED)) return;

    verbcore_completion completion = {.id = entry->request.id, .qpn = qp->qpn, .status = status,
                                      .opcode = entry->request.opcode, .length = send_length(entry)};
    cq_push(self, qp->send_cq, (completion_entry){completion, &qp->sends, qp->sends.completed}, false);
}

void complete_receive(adapter *self, queue_pair *qp, verbcore_completion completion, bool solicited) {
    completion.id = oldest_receive(qp)->id;
    completion.qpn = qp->qpn;
    receives_of(qp)->taken++;
    cq_push(self, qp->recv_cq, (completion_entry){.completion = completion}, solicited);

    shared_queue *srq = qp->srq;
    if (srq && srq->receives.posted - srq->receives.taken < srq->limit) {
        srq->limit = 0;
        raise_event(self, (verbcore_event){.kind = VERBCORE_EVENT_SRQ_LIMIT, .srq = srq->handle});
    }
}

static void flush(adapter *self, queue_pair *qp) {
    while (oldest_send(qp)) complete_send(self, qp, VERBCORE_STATUS_WR_FLUSH_ERR);
    // Shared receives stay for the other queue pairs.
    while (!qp->srq && oldest_receive(qp)) {
        complete_receive(self, qp, (verbcore_completion){.status = VERBCORE_STATUS_WR_FLUSH_ERR}, false);
    }
}

void enter_error(adapter *self, queue_pair *qp) {
    if (qp->attrs.state == VERBCORE_QP_ERROR) return;
    qp->attrs.state = VERBCORE_QP_ERROR;
    flush(self, qp);
    if (qp->srq) raise_qp_event(self, qp, VERBCORE_EVENT_LAST_RECEIVE);
}

verbcore_result qp_post_send(void *context, verbcore_qp handle, const verbcore_send *request) {
    adapter *self = context;
    queue_pair *qp = &self->qps[handle.index];
    if (qp->sends.posted - qp->sends.freed == qp->sends.depth) return VERBCORE_ERROR_FULL;

    send_entry *entry = &qp->sends.entries[qp->sends.posted++ % MAX_DEPTH];
    entry->request = *request;
    entry->list = list_copy(request->sges, request->sge_count);
    if (request->inline_length) memcpy(entry->inline_data, request->inline_data, request->inline_length);
    if (qp->attrs.state == VERBCORE_QP_ERROR) flush(self, qp);
    return VERBCORE_OK;
}

static verbcore_result push_receive(receive_queue *queue, const verbcore_recv *request) {
    if (queue->posted - queue->taken == queue->depth) return VERBCORE_ERROR_FULL;
    queue->entries[queue->posted++ % MAX_DEPTH] =
        (receive_entry){.id = request->id, .list = list_copy(request->sges, request->sge_count)};
    return VERBCORE_OK;
}

verbcore_result qp_post_recv(void *context, verbcore_qp handle, const verbcore_recv *request) {
    adapter *self = context;
    queue_pair *qp = &self->qps[handle.index];
    verbcore_result result = push_receive(&qp->receives, request);
    if (qp->attrs.state == VERBCORE_QP_ERROR) flush(self, qp);
    return result;
}

verbcore_result srq_create(void *context, verbcore_srq srq, const verbcore_srq_spec *spec) {
    adapter *self = context;
    self->srqs[srq.index] = (shared_queue){.handle = srq, .receives.depth = spec->depth};
    return VERBCORE_OK;
}

// The callback is required, though a shared queue owns nothing.
verbcore_result srq_destroy(void *context, verbcore_srq srq) {
    (void)context;
    (void)srq;
    return VERBCORE_OK;
}

verbcore_result srq_post_recv(void *context, verbcore_srq srq, const verbcore_recv *request) {
    adapter *self = context;
    return push_receive(&self->srqs[srq.index].receives, request);
}

verbcore_result srq_arm(void *context, verbcore_srq srq, uint32_t limit) {
    adapter *self = context;
    self->srqs[srq.index].limit = limit;
    return VERBCORE_OK;
}
