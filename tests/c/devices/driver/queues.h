// Send queues, receive queues and shared queues: how requests enter them and leave them.
#ifndef QUEUES_H
#define QUEUES_H

#include "adapter.h"

// Callbacks of `verbcore_driver`.
verbcore_result qp_post_send(void *context, verbcore_qp qp, const verbcore_send *request);
verbcore_result qp_post_recv(void *context, verbcore_qp qp, const verbcore_recv *request);
verbcore_result srq_create(void *context, verbcore_srq srq, const verbcore_srq_spec *spec);
verbcore_result srq_destroy(void *context, verbcore_srq srq);
verbcore_result srq_post_recv(void *context, verbcore_srq srq, const verbcore_recv *request);
verbcore_result srq_arm(void *context, verbcore_srq srq, uint32_t limit);

// These return NULL if the queue is empty.
const send_entry *oldest_send(queue_pair *qp);
const receive_entry *oldest_receive(queue_pair *qp);

uint32_t send_length(const send_entry *entry);

// These end the oldest request. A receive's `id` and `qpn` are filled in.
void complete_send(adapter *self, queue_pair *qp, uint8_t status);
void complete_receive(adapter *self, queue_pair *qp, verbcore_completion completion, bool solicited);

// Moves a queue pair to ERR, and flushes its queues.
void enter_error(adapter *self, queue_pair *qp);

#endif
