#include "requester.h"

#include <string.h>

#include "memory.h"
#include "queues.h"
#include "responder.h"

enum { ENDLESS_RNR_RETRIES = 7 };

// A request whose Q_Key has this bit is sent with its queue pair's own.
#define OWN_QKEY 0x80000000u

static uint64_t ack_deadline(uint64_t now, uint8_t timeout) {
    return timeout ? now + ((uint64_t)4096 << timeout) : VERBCORE_NEVER;
}

static uint64_t rnr_deadline(uint64_t now, uint8_t code) {
    // InfiniBand's table, in which 0 is the longest wait.
    static const uint32_t microseconds[32] = {
        655360, 10,    20,    30,    40,    60,     80,     120,    160,    240,   320,
        480,    640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240, 15360,
        20480,  30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
    };
    return now + (uint64_t)microseconds[code] * 1000;
}

static bool fetches(const verbcore_send *request) {
    return request->opcode != VERBCORE_OP_SEND && request->opcode != VERBCORE_OP_WRITE;
}

static message address_message(const adapter *self, const queue_pair *qp, const send_entry *entry) {
    const verbcore_send *request = &entry->request;
    message message = {.request = request, .transport = qp->transport, .source_qpn = qp->qpn,
                       .psn = qp->attrs.sq_psn, .length = send_length(entry)};
    uint32_t packets = 1;
    if (qp->transport == VERBCORE_UD) {
        message.path = &self->address_handles[request->ah.index];
        message.dest_qpn = request->dest_qpn;
        message.qkey = request->qkey & OWN_QKEY ? qp->attrs.qkey : request->qkey;
    } else {
        message.path = &qp->path;
        message.dest_qpn = qp->attrs.dest_qpn;
        if (message.length) packets += (message.length - 1) / qp->attrs.path_mtu;
    }
    message.next_psn = (message.psn + packets) & NUMBER_MASK;
    return message;
}

static void load_payload(adapter *self, const send_entry *entry) {
    if (entry->request.inline_length) {
        memcpy(self->wire, entry->inline_data, entry->request.inline_length);
    } else {
        dma_gather(self, &entry->list, self->wire);
    }
}

static void fail_send(adapter *self, queue_pair *qp, uint8_t status) {
    complete_send(self, qp, status);
    enter_error(self, qp);
}

static uint8_t check_send(const adapter *self, const queue_pair *qp, const send_entry *entry) {
    if (qp->retries > qp->attrs.retry_count) return VERBCORE_STATUS_RETRY_EXC_ERR;
    if (!list_is_mapped(self, &entry->list)) return VERBCORE_STATUS_LOC_PROT_ERR;
    return VERBCORE_STATUS_SUCCESS;
}

static void await_receive(adapter *self, queue_pair *qp, uint64_t now, uint8_t rnr_timer) {
    if (qp->attrs.rnr_retry != ENDLESS_RNR_RETRIES && qp->rnr_retries++ >= qp->attrs.rnr_retry) {
        fail_send(self, qp, VERBCORE_STATUS_RNR_RETRY_EXC_ERR);
    } else {
        qp->retries = 0;
        qp->resume_at = rnr_deadline(now, rnr_timer);
    }
}

static void try_oldest_send(adapter *self, queue_pair *qp, uint64_t now) {
    const send_entry *entry = oldest_send(qp);
    uint8_t status = check_send(self, qp, entry);
    if (status != VERBCORE_STATUS_SUCCESS) {
        fail_send(self, qp, status);
        return;
    }

    message message = address_message(self, qp, entry);
    if (!fetches(&entry->request)) load_payload(self, entry);
    answer reply = respond(self, &message);
    // A queue pair that is its own peer may have just failed as the responder, which flushed this request.
    if (qp->attrs.state == VERBCORE_QP_ERROR) return;
    if (qp->transport != VERBCORE_RC) reply = (answer){.kind = ANSWERED, .status = VERBCORE_STATUS_SUCCESS};

    if (reply.kind == NO_ANSWER) {
        qp->retries++;
        qp->resume_at = ack_deadline(now, qp->attrs.timeout);
    } else if (reply.kind == NOT_READY) {
        await_receive(self, qp, now, reply.rnr_timer);
    } else if (reply.status != VERBCORE_STATUS_SUCCESS) {
        fail_send(self, qp, reply.status);
    } else {
        if (fetches(&entry->request)) dma_scatter(self, &entry->list, 0, self->wire, message.length);
        qp->attrs.sq_psn = message.next_psn;
        complete_send(self, qp, VERBCORE_STATUS_SUCCESS);
    }
}

static bool has_work(queue_pair *qp) {
    return qp->attrs.state == VERBCORE_QP_RTS && oldest_send(qp);
}

// Each send ends before the next one starts, so `VERBCORE_FLAG_FENCE` always holds.
uint64_t run_send_queues(void *context, uint64_t now) {
    adapter *self = context;
    uint64_t deadline = VERBCORE_NEVER;
    for (queue_pair *qp = self->qps; qp < self->qps + MAX_OBJECTS; qp++) {
        while (has_work(qp) && qp->resume_at <= now) try_oldest_send(self, qp, now);
        if (has_work(qp) && qp->resume_at < deadline) deadline = qp->resume_at;
    }
    return deadline;
}
