#include "completions.h"

verbcore_result cq_create(void *context, verbcore_cq cq, uint32_t depth) {
    adapter *self = context;
    self->cqs[cq.index] = (completion_queue){.handle = cq, .depth = depth};
    return VERBCORE_OK;
}

verbcore_result cq_poll(void *context, verbcore_cq handle, verbcore_completion *completion) {
    completion_queue *cq = &((adapter *)context)->cqs[handle.index];
    if (cq->polled == cq->written) return cq->overrun ? VERBCORE_ERROR_OVERRUN : VERBCORE_NOTHING;

    const completion_entry *entry = &cq->entries[cq->polled++ % MAX_CQ_DEPTH];
    if (entry->sends) entry->sends->freed = entry->frees_until;
    *completion = entry->completion;
    return VERBCORE_OK;
}

verbcore_result cq_arm(void *context, verbcore_cq handle, bool solicited_only) {
    completion_queue *cq = &((adapter *)context)->cqs[handle.index];
    if (cq->armed != ARMED_FOR_ANY) cq->armed = solicited_only ? ARMED_FOR_SOLICITED : ARMED_FOR_ANY;
    return VERBCORE_OK;
}

void cq_push(adapter *self, completion_queue *cq, completion_entry entry, bool solicited) {
    if (cq->overrun) return;
    if (cq->written - cq->polled == cq->depth) {
        cq->overrun = true;
        raise_event(self, (verbcore_event){.kind = VERBCORE_EVENT_CQ_OVERRUN, .cq = cq->handle});
        return;
    }
    cq->entries[cq->written++ % MAX_CQ_DEPTH] = entry;

    bool urgent = solicited || entry.completion.status != VERBCORE_STATUS_SUCCESS;
    if (cq->armed == ARMED_FOR_ANY || (cq->armed == ARMED_FOR_SOLICITED && urgent)) {
        cq->armed = NOT_ARMED;
        raise_event(self, (verbcore_event){.kind = VERBCORE_EVENT_COMPLETION, .cq = cq->handle});
    }
}

void cq_detach(completion_queue *cq, const send_queue *sends) {
    for (completion_entry *entry = cq->entries; entry < cq->entries + MAX_CQ_DEPTH; entry++) {
        if (entry->sends == sends) entry->sends = NULL;
    }
}

void raise_event(adapter *self, verbcore_event event) {
    // A program need not poll events, so the oldest one makes room.
    if (self->events_raised - self->events_polled == MAX_EVENTS) self->events_polled++;
    event.size = sizeof event;
    self->events[self->events_raised++ % MAX_EVENTS] = event;
}

void raise_qp_event(adapter *self, const queue_pair *qp, uint32_t kind) {
    raise_event(self, (verbcore_event){.kind = kind, .qp = qp->handle});
}

verbcore_result poll_event(void *context, verbcore_event *event) {
    adapter *self = context;
    if (self->events_polled == self->events_raised) return VERBCORE_NOTHING;
    *event = self->events[self->events_polled++ % MAX_EVENTS];
    return VERBCORE_OK;
}
