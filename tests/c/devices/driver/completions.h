// What the adapter tells the program: completions and asynchronous events.
#ifndef COMPLETIONS_H
#define COMPLETIONS_H

#include "adapter.h"

// Callbacks of `verbcore_driver`.
verbcore_result cq_create(void *context, verbcore_cq cq, uint32_t depth);
verbcore_result cq_poll(void *context, verbcore_cq cq, verbcore_completion *completion);
verbcore_result cq_arm(void *context, verbcore_cq cq, bool solicited_only);
verbcore_result poll_event(void *context, verbcore_event *event);

void cq_push(adapter *self, completion_queue *cq, completion_entry entry, bool solicited);

// Keeps old completions from freeing the slots of a send queue that starts afresh.
void cq_detach(completion_queue *cq, const send_queue *sends);

void raise_event(adapter *self, verbcore_event event);
void raise_qp_event(adapter *self, const queue_pair *qp, uint32_t kind);

#endif
