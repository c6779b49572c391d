/* The device, its habits, and what it counts. */
#include "fake.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/eventfd.h>

#undef ibv_query_port

enum { MOST_MLX5_CONTEXTS = 8, GID_SLOTS = 255 };

static const struct { const char *name; struct habits habits; } NICS[] = {
    {"mlx5", {.vendor = 0x02c9, .keeps_order = true, .is_mlx5 = true, .most_inline = 512}},
    {"hns", {.vendor = 0x19e5, .most_inline = 32, .lowers_inline = true, .lacks_uc = true}},
    {"mana", {.vendor = 0x1414, .ignores_inline = true, .lacks_ud = true, .lacks_dmabufs = true}},
    {"bnxt_re", {.vendor = 0x14e4, .most_inline = 96, .refuses_silently = true, .lacks_uc = true}},
    {"efa", {.vendor = 0x1d0f, .is_efa = true}},
    /* These two are no real provider. */
    {"ordered", {.vendor = 1, .keeps_order = true, .promises_order = true, .lacks_dmabufs = true}},
    {"unordered", {.vendor = 1, .longest_message = 128 << 10}},
};

static struct { const char *name; _Atomic long count; } counters[] = {
    {"contexts", 0}, {"queue pairs", 0}, {"GID queries", 0}, {"getifaddrs", 0}, {"relaxed regions", 0},
    {"SENDs", 0}, {"inline sends", 0}, {"WRITEs with immediate", 0}, {"READs", 0},
};

struct habits habits;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device device = {.node_type = IBV_NODE_CA, .name = "fake0", .dev_name = "fake0", .ibdev_path = "/nonexistent"};
/* It has its own lock, because the wire's threads need the other until they end. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static int open_contexts;

void unlock(int *held) {
    REQUIRE(*held == 0 && pthread_mutex_unlock(&lock) == 0);
}

void misuse(const char *file, int line, const char *what) {
    fprintf(stderr, "fake libibverbs: %s:%d: %s\n", file, line, what);
    abort();
}

static _Atomic long *counter(const char *name) {
    size_t at = 0;
    while (strcmp(counters[at].name, name) != 0) REQUIRE(++at < sizeof counters / sizeof *counters);
    return &counters[at].count;
}

void count(const char *name) {
    ++*counter(name);
}

long fake_count(const char *name) {
    return *counter(name);
}

bool pin(long bytes) {
    static long pinned;
    const char *limit = getenv("FAKE_MEMLOCK");
    if (limit && bytes > 0 && pinned + bytes > atol(limit)) return false;
    pinned += bytes;
    return true;
}

void trace(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (getenv("FAKE_TRACE")) vdprintf(STDERR_FILENO, format, arguments);
    va_end(arguments);
}

__attribute__((constructor)) static void choose_habits(void) {
    const char *name = getenv("FAKE_NIC");
    size_t at = 0;
    REQUIRE(name != NULL);
    while (strcmp(NICS[at].name, name) != 0) REQUIRE(++at < sizeof NICS / sizeof *NICS);
    habits = NICS[at].habits;
    if (habits.longest_message == 0) habits.longest_message = 1 << 30;
    device.transport_type = habits.is_efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
}

int getifaddrs(struct ifaddrs **list) {
    count("getifaddrs");
    return ((typeof(&getifaddrs))dlsym(RTLD_NEXT, "getifaddrs"))(list);
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[] = {&device, NULL};
    if (count) *count = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    pthread_mutex_lock(&opening);
    bool has_room = !habits.is_mlx5 || open_contexts < MOST_MLX5_CONTEXTS;
    if (has_room && open_contexts++ == 0) start_wire();
    pthread_mutex_unlock(&opening);
    if (!has_room) REFUSE(ENOMEM);
    count("contexts");
    struct ibv_context *context = malloc(sizeof *context);
    *context = (struct ibv_context){
        .device = device, .async_fd = eventfd(0, EFD_CLOEXEC), .num_comp_vectors = 4,
        .ops = {.poll_cq = poll_cq, .req_notify_cq = arm_cq, .post_send = post_send, .post_recv = post_recv},
    };
    return context;
}

int ibv_close_device(struct ibv_context *context) {
    pthread_mutex_lock(&opening);
    if (--open_contexts == 0) stop_wire();
    pthread_mutex_unlock(&opening);
    close(context->async_fd);
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    *attr = (struct ibv_device_attr){
        .node_guid = 0xfa4e, .vendor_id = habits.vendor, .phys_port_cnt = 1, .max_pkeys = 2, .max_sge = 1,
        .max_pd = MOST_OBJECTS, .max_mr = MOST_OBJECTS, .max_cq = MOST_OBJECTS, .max_qp = MOST_OBJECTS,
        .max_ah = MOST_OBJECTS, .max_qp_wr = 32768, .max_cqe = (1 << 22) - 1, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr) {
    struct ibv_port_attr own = {
        .state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096, .gid_tbl_len = GID_SLOTS,
        .max_msg_sz = habits.longest_message, .pkey_tbl_len = 3, .active_width = 2, .active_speed = 32,
        .link_layer = habits.is_efa ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_ETHERNET,
    };
    memcpy(attr, &own, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    *key = htons(index == 0 ? 0xffff : index == 1 ? 0x8007 : 0);
    return 0;
}

/* As on mlx5: a link-local address and an IPv4 one, each for RoCE v1 and v2. */
static struct ibv_gid_entry gid_entry(uint32_t index) {
    struct ibv_gid_entry entry = {.gid_index = index, .port_num = 1, .ndev_ifindex = if_nametoindex("lo")};
    entry.gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    inet_pton(AF_INET6, index < 2 ? "fe80::1" : "::ffff:192.0.2.1", entry.gid.raw);
    return entry;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size) {
    count("GID queries");
    if (index > GID_INDEX) return ENODATA;
    *entry = gid_entry(index);
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room, uint32_t flags,
                             size_t size) {
    count("GID queries");
    REQUIRE(room > GID_INDEX && size == sizeof *entries);
    if (getenv("FAKE_NO_GID_TABLE")) return -EOPNOTSUPP;
    for (uint32_t index = 0; index <= GID_INDEX; index++) entries[index] = gid_entry(index);
    return GID_INDEX + 1;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    return errno = EAGAIN, -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    pd->context = context;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    return free(pd), 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) {
    struct ibv_ah *ah = malloc(sizeof *ah);
    *ah = (struct ibv_ah){.context = pd->context, .pd = pd, .handle = attr->grh.sgid_index};
    return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah) {
    return free(ah), 0;
}
