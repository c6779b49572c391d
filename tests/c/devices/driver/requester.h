// The half of the adapter that runs send queues, with their retries.
#ifndef REQUESTER_H
#define REQUESTER_H

#include "adapter.h"

// The `progress` callback of `verbcore_driver`.
uint64_t run_send_queues(void *context, uint64_t now);

#endif
