/* Loads one version of the plugin, and hides how the versions differ. */
#include "harness.h"

#include <stdarg.h>

int version;
const table *net;
static void *library, *context, *open_context;
static config settings = {.traffic_class = -1};
static _Thread_local char warning[2048];

static void write_log(int level, unsigned long flags, const char *file, int line, const char *format, ...) {
    char text[sizeof warning];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    CHECK((level == LOG_WARN || level == LOG_INFO) && flags != 0 && file != NULL && line >= 0);
    if (level == LOG_WARN) strcpy(warning, text);
    /* NCCL_DEBUG=INFO shows only the first subsystem by default. */
    if (flags & 1) fprintf(stderr, "rank %d %s %s\n", rank, level == LOG_WARN ? "WARN" : "INFO", text);
}

bool was_warned(const char *words) {
    bool has_words = strstr(warning, words) != NULL;
    warning[0] = '\0';
    return has_words;
}

static result init(void **new_context) {
    if (version >= 11) return net->init.v11(new_context, 0x1234, &settings, write_log, NULL);
    return version == 10 ? net->init.v10(write_log, NULL) : net->init.v8(write_log);
}

result load(const char *path) {
    char symbol[32];
    snprintf(symbol, sizeof symbol, "ncclNetPlugin_v%d", version);
    if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL)) || !(net = dlsym(library, symbol)))
        fail(__FILE__, __LINE__, dlerror());
    CHECK(strcmp(net->name, "verbcore") == 0);
    CHECK(!net->get_device_mr && !net->irecv_consumed);
    CHECK((version < 9 || !net->make_virtual_device) && (version < 11 || !net->set_net_attr));
    const char *traffic_class = getenv("COMMUNICATOR_TC");
    if (traffic_class) settings.traffic_class = atoi(traffic_class);

    /* An earlier communicator comes and goes. NCCL finalizes one whose init failed, too. */
    void *earlier = NULL;
    result outcome = init(&earlier);
    if (version >= 11 && outcome == SUCCESS) OK(init(&context)), open_context = context;
    if (version >= 11) OK(net->finalize(earlier));
    return outcome;
}

void outlive_context(void) {
    OK(init(&open_context));
    OK(net->finalize(context));
}

void unload(void) {
    if (version >= 11) OK(net->finalize(open_context));
    CHECK(dlclose(library) == 0);
}

#define COPY(field) all.field = from.field
#define COPY_V8 \
    COPY(name), COPY(pci_path), COPY(guid), COPY(ptr_support), COPY(reg_is_global), COPY(speed), COPY(port), \
    COPY(latency), COPY(max_comms), COPY(max_recvs), COPY(device_type), COPY(device_version)
#define COPY_V9 \
    COPY_V8, COPY(force_flush), COPY(virtual.ndevs), COPY(virtual.devs[0]), COPY(max_p2p_bytes), COPY(max_coll_bytes)
/* Every field must be written, and nothing after the last. */
#define FETCH(type, ...) \
    do { \
        struct { type properties; unsigned char after; } place; \
        memset(&place, 0xa5, sizeof place); \
        OK(net->get_properties(device, &place.properties)); \
        CHECK(place.after == 0xa5); \
        type from = place.properties; \
        __VA_ARGS__; \
    } while (0)

properties_v12 properties_of(int device) {
    properties_v12 all = {.virtual = {1, {device}}, .max_p2p_bytes = 1 << 30, .max_coll_bytes = 1 << 30,
                          .max_multi_request_size = 1, .rail_id = -1, .plane_id = -1};
    if (version == 8) FETCH(properties_v8, COPY_V8);
    if (version == 9 || version == 10) FETCH(properties_v9, COPY_V9);
    if (version == 11) FETCH(properties_v11, COPY_V9, COPY(max_multi_request_size));
    if (version == 12) FETCH(properties_v12, all = from);
    return all;
}

result net_listen(int device, void *handle, void **listener) {
    return version >= 11 ? net->listen.v11(context, device, handle, listener) : net->listen.v8(device, handle, listener);
}

result net_connect(int device, void *handle, void **comm) {
    void *offload = NULL;
    if (version >= 11) return net->connect.v11(context, device, handle, comm, &offload);
    if (version == 10) return net->connect.v10(device, &settings, handle, comm, &offload);
    return net->connect.v8(device, handle, comm, &offload);
}

result net_isend(void *comm, void *data, size_t size, int tag, void *region, void **request) {
    if (version >= 10) return net->isend.v10(comm, data, size, tag, region, NULL, request);
    if (version == 9) return net->isend.v9(comm, data, size, tag, region, request);
    return net->isend.v8(comm, data, (int)size, tag, region, request);
}

result net_irecv(void *comm, int n, void **data, size_t *sizes, int *tags, void **regions, void **request) {
    void *profiled[GROUP] = {0};
    int short_sizes[GROUP];
    /* NCCL's hint that it can do without the completion. */
    if (version >= 9 && n == 1) *request = (void *)1;
    if (version >= 10) return net->irecv.v10(comm, n, data, sizes, tags, regions, profiled, request);
    if (version == 9) return net->irecv.v9(comm, n, data, sizes, tags, regions, request);
    for (int i = 0; i < n && i < GROUP; i++) short_sizes[i] = (int)sizes[i];
    return net->irecv.v8(comm, n, data, short_sizes, tags, regions, request);
}
