#include "driver.h"

#include "completions.h"
#include "memory.h"
#include "queue_pair.h"
#include "queues.h"
#include "requester.h"

static const verbcore_device_info info = {
    .size = sizeof info,
    .name = "simulated0",
    .node_guid = 1,
    .ports = 1,
    .features = VERBCORE_FEATURE_RC | VERBCORE_FEATURE_UC | VERBCORE_FEATURE_UD | VERBCORE_FEATURE_WRITE |
                VERBCORE_FEATURE_READ | VERBCORE_FEATURE_ATOMICS | VERBCORE_FEATURE_IMMEDIATE |
                VERBCORE_FEATURE_EMPTY_MESSAGES | VERBCORE_FEATURE_SRQ | VERBCORE_FEATURE_RECONNECT,
    .max_pds = MAX_OBJECTS,
    .max_regions = MAX_OBJECTS,
    .max_cqs = MAX_OBJECTS,
    .max_srqs = MAX_OBJECTS,
    .max_qps = MAX_OBJECTS,
    .max_ahs = MAX_OBJECTS,
    .max_queue_depth = MAX_DEPTH,
    .max_cq_depth = MAX_CQ_DEPTH,
    .max_sges = MAX_SGES,
    .max_inline = MAX_INLINE,
    .max_message = MAX_MESSAGE,
    .max_rd_atomic = MAX_RD_ATOMIC,
    .max_dest_rd_atomic = MAX_RD_ATOMIC,
    .region_alignment = CACHE_LINE,
};

static verbcore_result query_port(void *context, uint8_t number, verbcore_port *port) {
    (void)context;
    (void)number;
    port->state = VERBCORE_PORT_ACTIVE;
    port->link_layer = VERBCORE_LINK_ETHERNET;
    port->mtu = PORT_MTU;
    return VERBCORE_OK;
}

static verbcore_result query_gid(void *context, uint8_t port, uint8_t index, verbcore_gid_entry *entry) {
    const adapter *self = context;
    (void)port;
    if (index != 0) return VERBCORE_NOTHING;
    entry->slot.gid = self->gid;
    entry->slot.version = VERBCORE_ROCE_V2;
    return VERBCORE_OK;
}

static verbcore_result ah_create(void *context, verbcore_ah ah, verbcore_pd pd, const verbcore_path *path) {
    adapter *self = context;
    (void)pd;
    self->address_handles[ah.index] = *path;
    return VERBCORE_OK;
}

static const char *explain(void *context, verbcore_result code) {
    (void)context;
    switch (code) {
    case VERBCORE_ERROR_FULL: return "the adapter's queue has no free slot: poll for completions, and post again";
    case VERBCORE_ERROR_LIMIT: return "there is no memory for the adapter's copy of the region: register less";
    case VERBCORE_ERROR_OVERRUN: return "the completion queue overflowed: create a deeper one";
    default: return NULL;
    }
}

verbcore_driver driver_start(adapter *self) {
    self->gid = (verbcore_gid){{0x20, 0x01, 0x0d, 0xb8, [15] = 1}};
    return (verbcore_driver){
        .size = sizeof(verbcore_driver),
        .context = self,
        .info = &info,
        .query_port = query_port,
        .query_gid = query_gid,
        .mr_register = mr_register,
        .mr_deregister = mr_deregister,
        .cq_create = cq_create,
        .cq_poll = cq_poll,
        .cq_arm = cq_arm,
        .srq_create = srq_create,
        .srq_destroy = srq_destroy,
        .srq_post_recv = srq_post_recv,
        .srq_arm = srq_arm,
        .ah_create = ah_create,
        .qp_create = qp_create,
        .qp_destroy = qp_destroy,
        .qp_modify = qp_modify,
        .qp_state = qp_state,
        .qp_post_send = qp_post_send,
        .qp_post_recv = qp_post_recv,
        .poll_event = poll_event,
        .progress = run_send_queues,
        .synchronise = synchronise,
        .explain = explain,
    };
}
