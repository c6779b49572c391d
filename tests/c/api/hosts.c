#include "test.h"

uint64_t now;

static const uint8_t *receive(void *context, size_t *length) {
    Host *host = context;
    if (host->reentry) *host->reentry = verbcore_device_progress(host->device, now, NULL, NULL);
    if (host->taken == host->put) return NULL;
    *length = host->inbox[host->taken % 64].length;
    return host->inbox[host->taken++ % 64].bytes;
}

static uint8_t *send_buffer(void *context) {
    Host *other = ((Host *)context)->other;
    return other->put - other->taken < 63 ? other->inbox[other->put % 64].bytes : NULL;
}

static void send(void *context, size_t length) {
    Host *other = ((Host *)context)->other;
    other->inbox[other->put++ % 64].length = length;
}

Host *hosts_open(void) {
    Host *hosts = calloc(2, sizeof *hosts);
    for (uint8_t i = 0; i < 2; i++) {
        Host *host = &hosts[i];
        host->other = &hosts[!i];
        verbcore_limits limits = {.size = sizeof limits, .qps = 8, .depth = 64};
        verbcore_link link = {
            .size = sizeof link, .context = host, .mtu = 1500, .receive = receive, .send_buffer = send_buffer, .send = send};
        verbcore_soft_config config = {.size = sizeof config, .limits = &limits, .link = &link, .seed = {i + 1},
            .mac = {2, 0, 0, 0, 0, i + 1}, .address = {VERBCORE_IPV4(192, 0, 2, i + 1), 24}};
        size_t size;
        OK(verbcore_soft_storage_size(&config, &size, &error));
        // The worst alignment, and not a byte to spare.
        host->storage = malloc(size + 1);
        void *start = (char *)host->storage + 1;
        GIVES(VERBCORE_ERROR_STORAGE, "and needs", verbcore_soft_open(start, size - 1, &config, &host->device, &error));
        ASSERT(host->device == NULL);
        OK(verbcore_soft_open(start, size, &config, &host->device, &error));
        verbcore_gid_entry entry;
        OK(verbcore_device_query_gid(host->device, 1, 0, &entry, &error));
        host->source = entry.slot;
    }
    return hosts;
}

void hosts_turn(Host *hosts) {
    now += 100000;
    if (now > VERBCORE_MS(600000)) FAIL("a test does not end\n");
    for (int i = 0; i < 2; i++) OK(verbcore_device_progress(hosts[i].device, now, NULL, &error));
}

void hosts_close(Host *hosts) {
    for (int i = 0; i < 2; i++) {
        OK(verbcore_device_close(hosts[i].device, &error));
        GIVES(VERBCORE_ERROR_STALE, "device was closed", verbcore_device_close(hosts[i].device, &error));
        free(hosts[i].storage);
    }
    free(hosts);
}

verbcore_qp new_qp(verbcore_device *device, uint32_t transport, verbcore_qp_spec *spec) {
    *spec = (verbcore_qp_spec){.size = sizeof *spec, .transport = transport, .send_depth = 20, .recv_depth = 20,
        .max_send_sges = 2, .max_inline = 8, .srq = spec->srq, .pd = spec->pd};
    verbcore_qp qp;
    if (spec->pd.generation == 0) OK(verbcore_pd_create(device, &spec->pd, &error));
    OK(verbcore_cq_create(device, 40, &spec->send_cq, &error));
    OK(verbcore_qp_create(device, spec, &qp, &error));
    return qp;
}
