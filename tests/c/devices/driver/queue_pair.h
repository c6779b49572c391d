// The life of a queue pair, as callbacks of `verbcore_driver`.
#ifndef QUEUE_PAIR_H
#define QUEUE_PAIR_H

#include "adapter.h"

verbcore_result qp_create(void *context, verbcore_qp qp, const verbcore_qp_spec *spec, uint32_t *qpn);
verbcore_result qp_destroy(void *context, verbcore_qp qp);
verbcore_result qp_modify(void *context, verbcore_qp qp, const verbcore_qp_attrs *attrs);
verbcore_result qp_state(void *context, verbcore_qp qp, uint32_t *state);

#endif
