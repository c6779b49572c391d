/* A librdmacm for a caller on fake0. Every call is answered, on a site whose default_roce_tos is 106. */
#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A caller has one event at a time. */
static struct rdma_cm_event pending;
static struct ibv_context context;

static int report(struct rdma_cm_id *id, enum rdma_cm_event_type type) {
    pending = (struct rdma_cm_event){.id = id, .event = type};
    return eventfd_write(id->channel->fd, 1);
}

struct rdma_event_channel *rdma_create_event_channel(void) {
    struct rdma_event_channel *channel = malloc(sizeof *channel);
    channel->fd = eventfd(0, EFD_CLOEXEC);
    return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel) {
    close(channel->fd);
    free(channel);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event) {
    *event = &pending;
    return eventfd_read(channel->fd, &(eventfd_t){0});
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *tag, enum rdma_port_space space) {
    context.device = ibv_get_device_list(NULL)[0];
    *id = malloc(sizeof **id);
    **id = (struct rdma_cm_id){.verbs = &context, .channel = channel, .port_num = 1};
    inet_pton(AF_INET6, "::ffff:192.0.2.1", (*id)->route.addr.addr.ibaddr.sgid.raw);
    return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask) {
    struct ibv_global_route route = {.dgid = id->route.addr.addr.ibaddr.sgid, .sgid_index = 3, .traffic_class = 106};
    attr->ah_attr = (struct ibv_ah_attr){.grh = route, .is_global = 1, .sl = 3};
    attr->path_mtu = IBV_MTU_1024, attr->dest_qp_num = 7;
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id) { return free(id), 0; }
int rdma_ack_cm_event(struct rdma_cm_event *event) { return 0; }
int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address) { return 0; }
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int timeout) { return report(id, RDMA_CM_EVENT_ADDR_RESOLVED); }
int rdma_resolve_route(struct rdma_cm_id *id, int timeout) { return report(id, RDMA_CM_EVENT_ROUTE_RESOLVED); }
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *own) { return report(id, RDMA_CM_EVENT_CONNECT_RESPONSE); }
int rdma_establish(struct rdma_cm_id *id) { return 0; }
int rdma_disconnect(struct rdma_cm_id *id) { return report(id, RDMA_CM_EVENT_DISCONNECTED); }
int rdma_listen(struct rdma_cm_id *id, int backlog) { return errno = EOPNOTSUPP, -1; }
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *own) { return errno = EOPNOTSUPP, -1; }
int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length) { return errno = EOPNOTSUPP, -1; }
int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event) { return errno = EOPNOTSUPP, -1; }
