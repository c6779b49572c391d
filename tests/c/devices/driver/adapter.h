// The state of a simulated RDMA adapter with one port, whose queue pairs reach each other through a loopback.
#ifndef ADAPTER_H
#define ADAPTER_H

#include <verbcore.h>

enum {
    MAX_OBJECTS = 8,
    MAX_DEPTH = 32,
    MAX_CQ_DEPTH = 128,
    MAX_EVENTS = 64,
    MAX_SGES = 4,
    MAX_INLINE = 64,
    MAX_MESSAGE = 1 << 16,
    MAX_RD_ATOMIC = 4,
    PORT_MTU = 1024,
    CACHE_LINE = 64,
    UD_HEADER_SIZE = 40,
    // QPNs and PSNs have 24 bits.
    NUMBER_MASK = 0xffffff,
};

typedef struct {
    // What the processor sees, through its cache.
    uint8_t *cached;
    // What the DMA engine sees. It is NULL in a free slot.
    uint8_t *ram;
    size_t length;
    uint32_t generation;
    uint32_t pd;
    uint32_t access;
    verbcore_remote remote;
} region;

typedef struct {
    verbcore_sge entries[MAX_SGES];
    size_t count;
    size_t length;
} scatter_list;

typedef struct {
    // Its pointers are stale: the fields below hold what they pointed to.
    verbcore_send request;
    scatter_list list;
    uint8_t inline_data[MAX_INLINE];
} send_entry;

// The three counters run on past the ring's size.
typedef struct {
    send_entry entries[MAX_DEPTH];
    uint32_t depth;
    uint32_t posted;
    uint32_t completed;
    uint32_t freed;
} send_queue;

typedef struct {
    uint64_t id;
    scatter_list list;
} receive_entry;

typedef struct {
    receive_entry entries[MAX_DEPTH];
    uint32_t depth;
    uint32_t posted;
    uint32_t taken;
} receive_queue;

typedef struct {
    verbcore_completion completion;
    // Polling a send's completion frees that queue's slots up to `frees_until`.
    send_queue *sends;
    uint32_t frees_until;
} completion_entry;

typedef enum { NOT_ARMED, ARMED_FOR_SOLICITED, ARMED_FOR_ANY } arming;

typedef struct {
    verbcore_cq handle;
    completion_entry entries[MAX_CQ_DEPTH];
    uint32_t depth;
    uint32_t written;
    uint32_t polled;
    arming armed;
    bool overrun;
} completion_queue;

typedef struct {
    verbcore_srq handle;
    receive_queue receives;
    uint32_t limit;
} shared_queue;

typedef struct {
    verbcore_qp handle;
    // It is 0 in a free slot.
    uint32_t qpn;
    uint32_t transport;
    uint32_t pd;
    completion_queue *send_cq;
    completion_queue *recv_cq;
    shared_queue *srq;
    send_queue sends;
    receive_queue receives;
    // The state and all attributes so far. The two PSNs move on with each message.
    verbcore_qp_attrs attrs;
    verbcore_path path;
    bool established;
    // What the last atomic found. One is enough, because a peer has one message under way at a time.
    struct {
        bool valid;
        uint32_t psn;
        uint64_t value;
    } last_atomic;
    // These three are about the oldest send.
    uint8_t retries;
    uint8_t rnr_retries;
    uint64_t resume_at;
} queue_pair;

typedef struct {
    verbcore_gid gid;
    region regions[MAX_OBJECTS];
    completion_queue cqs[MAX_OBJECTS];
    shared_queue srqs[MAX_OBJECTS];
    queue_pair qps[MAX_OBJECTS];
    verbcore_path address_handles[MAX_OBJECTS];
    verbcore_event events[MAX_EVENTS];
    uint32_t events_raised;
    uint32_t events_polled;
    uint32_t keys_issued;
    uint32_t qpns_issued;
    // The payload of the one message that is under way.
    uint8_t wire[MAX_MESSAGE];
} adapter;

#endif
