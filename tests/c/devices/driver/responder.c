#include "responder.h"

#include <string.h>

#include "completions.h"
#include "memory.h"
#include "queues.h"

static const answer silence = {.kind = NO_ANSWER};
static const answer success = {.kind = ANSWERED, .status = VERBCORE_STATUS_SUCCESS};

static answer not_ready(const queue_pair *qp) {
    return (answer){.kind = NOT_READY, .rnr_timer = qp->attrs.min_rnr_timer};
}

static answer refuse(adapter *self, queue_pair *qp, uint8_t status) {
    if (qp->transport != VERBCORE_RC) return silence;
    bool violation = status == VERBCORE_STATUS_REM_ACCESS_ERR;
    raise_qp_event(self, qp, violation ? VERBCORE_EVENT_QP_ACCESS_VIOLATION : VERBCORE_EVENT_QP_INVALID_REQUEST);
    enter_error(self, qp);
    return (answer){.kind = ANSWERED, .status = status};
}

static answer fail_receive(adapter *self, queue_pair *qp, uint8_t status, uint8_t senders_status) {
    complete_receive(self, qp, (verbcore_completion){.status = status}, false);
    enter_error(self, qp);
    return (answer){.kind = ANSWERED, .status = senders_status};
}

static void finish_receive(adapter *self, queue_pair *qp, const message *message, uint8_t opcode, uint32_t length) {
    const verbcore_send *request = message->request;
    verbcore_completion completion = {
        .opcode = opcode,
        .length = length,
        .flags = request->flags & VERBCORE_FLAG_IMMEDIATE,
        .immediate = request->flags & VERBCORE_FLAG_IMMEDIATE ? request->immediate : 0,
        .source_qpn = qp->transport == VERBCORE_UD ? message->source_qpn : 0,
    };
    complete_receive(self, qp, completion, request->flags & VERBCORE_FLAG_SOLICITED);
}

// The port has an IPv6 address, so a datagram's header is IPv6's.
static void write_ud_header(adapter *self, const scatter_list *list, const message *message) {
    enum { VERSION_6 = 0x60, UDP = 17, SOURCE_AT = 8, DESTINATION_AT = 24 };
    const verbcore_path *path = message->path;
    uint8_t header[UD_HEADER_SIZE] = {
        [0] = VERSION_6, [4] = (uint8_t)(message->length >> 8), (uint8_t)message->length, UDP, path->hop_limit};
    memcpy(header + SOURCE_AT, &path->source.gid, sizeof(verbcore_gid));
    memcpy(header + DESTINATION_AT, &path->destination, sizeof(verbcore_gid));
    dma_scatter(self, list, 0, header, sizeof header);
}

static answer take_send(adapter *self, queue_pair *qp, const message *message) {
    const receive_entry *receive = oldest_receive(qp);
    if (!receive) return not_ready(qp);

    uint32_t header_size = qp->transport == VERBCORE_UD ? UD_HEADER_SIZE : 0;
    if (header_size + message->length > receive->list.length) {
        return fail_receive(self, qp, VERBCORE_STATUS_LOC_LEN_ERR, VERBCORE_STATUS_REM_INV_REQ_ERR);
    }
    if (!list_is_mapped(self, &receive->list)) {
        return fail_receive(self, qp, VERBCORE_STATUS_LOC_PROT_ERR, VERBCORE_STATUS_REM_OP_ERR);
    }
    if (header_size) write_ud_header(self, &receive->list, message);
    dma_scatter(self, &receive->list, header_size, self->wire, message->length);
    finish_receive(self, qp, message, VERBCORE_OP_RECV, header_size + message->length);
    return success;
}

// An empty message touches no memory, so verbs leaves its key and its address unchecked.
static uint8_t *find_target(adapter *self, const queue_pair *qp, const message *message, uint32_t right) {
    if (!(qp->attrs.access & right)) return NULL;
    if (message->length == 0) return self->wire;
    return dma_translate(self, message->request->remote, message->length, qp->pd, right);
}

static answer take_write(adapter *self, queue_pair *qp, const message *message) {
    uint8_t *target = find_target(self, qp, message, VERBCORE_ACCESS_REMOTE_WRITE);
    if (!target) return refuse(self, qp, VERBCORE_STATUS_REM_ACCESS_ERR);

    bool needs_receive = message->request->flags & VERBCORE_FLAG_IMMEDIATE;
    if (needs_receive && !oldest_receive(qp)) return not_ready(qp);
    memmove(target, self->wire, message->length);
    if (needs_receive) finish_receive(self, qp, message, VERBCORE_OP_RECV_WRITE, message->length);
    return success;
}

static answer take_read(adapter *self, queue_pair *qp, const message *message) {
    const uint8_t *target = find_target(self, qp, message, VERBCORE_ACCESS_REMOTE_READ);
    if (!target) return refuse(self, qp, VERBCORE_STATUS_REM_ACCESS_ERR);
    memmove(self->wire, target, message->length);
    return success;
}

static answer take_atomic(adapter *self, queue_pair *qp, const message *message) {
    const verbcore_send *request = message->request;
    uint64_t value;
    if (message->length != sizeof value || request->remote.address % sizeof value != 0) {
        return refuse(self, qp, VERBCORE_STATUS_REM_INV_REQ_ERR);
    }
    uint8_t *target = find_target(self, qp, message, VERBCORE_ACCESS_REMOTE_ATOMIC);
    if (!target) return refuse(self, qp, VERBCORE_STATUS_REM_ACCESS_ERR);

    memcpy(self->wire, target, sizeof value);
    memcpy(&value, target, sizeof value);
    qp->last_atomic.valid = true;
    qp->last_atomic.psn = message->psn;
    qp->last_atomic.value = value;
    if (request->opcode == VERBCORE_OP_FETCH_ADD) {
        value += request->operand;
    } else if (value == request->compare) {
        value = request->operand;
    }
    memcpy(target, &value, sizeof value);
    return success;
}

static answer execute(adapter *self, queue_pair *qp, const message *message) {
    switch (message->request->opcode) {
    case VERBCORE_OP_SEND: return take_send(self, qp, message);
    case VERBCORE_OP_WRITE: return take_write(self, qp, message);
    case VERBCORE_OP_READ: return take_read(self, qp, message);
    default: return take_atomic(self, qp, message);
    }
}

static bool accepts(const adapter *self, const queue_pair *qp, const message *message) {
    if (memcmp(&message->path->destination, &self->gid, sizeof self->gid) != 0) return false;
    if (qp->qpn != message->dest_qpn || qp->transport != message->transport) return false;
    if (qp->attrs.state < VERBCORE_QP_RTR || qp->attrs.state == VERBCORE_QP_ERROR) return false;
    if (qp->transport == VERBCORE_UD) return message->qkey == qp->attrs.qkey;
    return qp->attrs.dest_qpn == message->source_qpn;
}

// A message after a gap gets no answer. One from the past is answered again, and only a READ runs again.
static answer answer_out_of_sequence(adapter *self, queue_pair *qp, const message *message) {
    if (((message->psn - qp->attrs.rq_psn) & NUMBER_MASK) <= NUMBER_MASK / 2) return silence;
    switch (message->request->opcode) {
    case VERBCORE_OP_SEND:
    case VERBCORE_OP_WRITE: return success;
    case VERBCORE_OP_READ: return take_read(self, qp, message);
    default:
        if (!qp->last_atomic.valid || qp->last_atomic.psn != message->psn) return silence;
        memcpy(self->wire, &qp->last_atomic.value, sizeof qp->last_atomic.value);
        return success;
    }
}

answer respond(adapter *self, const message *message) {
    queue_pair *qp = &self->qps[message->dest_qpn % MAX_OBJECTS];
    if (!accepts(self, qp, message)) return silence;
    // UC must get past lost messages, so it takes any PSN.
    if (qp->transport == VERBCORE_RC && message->psn != qp->attrs.rq_psn) {
        return answer_out_of_sequence(self, qp, message);
    }

    if (qp->attrs.state == VERBCORE_QP_RTR && qp->transport != VERBCORE_UD && !qp->established) {
        qp->established = true;
        raise_qp_event(self, qp, VERBCORE_EVENT_ESTABLISHED);
    }
    answer result = execute(self, qp, message);
    if (result.kind == ANSWERED) qp->attrs.rq_psn = message->next_psn;
    return result;
}
