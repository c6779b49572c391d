// The half of the adapter that takes messages and answers them.
#ifndef RESPONDER_H
#define RESPONDER_H

#include "adapter.h"

// The headers of a message. Its payload, and then that of its answer, is in the adapter's `wire`.
typedef struct {
    const verbcore_send *request;
    const verbcore_path *path;
    uint32_t transport;
    uint32_t source_qpn;
    uint32_t dest_qpn;
    uint32_t qkey;
    uint32_t psn;
    uint32_t next_psn;
    uint32_t length;
} message;

typedef struct {
    enum { NO_ANSWER, NOT_READY, ANSWERED } kind;
    // With `ANSWERED`: how the request ends.
    uint8_t status;
    // With `NOT_READY`: the responder's `min_rnr_timer`.
    uint8_t rnr_timer;
} answer;

answer respond(adapter *self, const message *message);

#endif
