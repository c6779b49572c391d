/* Drives NCCL's network plugin as NCCL's proxy does, with no NCCL and no GPU.
 *
 *   harness PLUGIN VERSION devices                  lists the devices; exits with init's result
 *   harness PLUGIN VERSION SCENARIO                 runs both ranks here
 *   harness PLUGIN VERSION SCENARIO RANK ADDRESS    runs one; the address is rank 0's
 */
#include "harness.h"

#include <dirent.h>
#include <unistd.h>

/* Only a hang reaches it, even in an emulated guest. */
enum { PATIENCE = 290 };

static const struct { const char *name; void (*run)(void); } SCENARIOS[] = {
    {"exchange", exchange}, {"exchange-all-large", exchange_all_large}, {"full-depth", full_depth},
    {"running-ahead", running_ahead}, {"one-message", one_message}, {"dead-peer", dead_peer},
    {"paused-peer", paused_peer}, {"silent-listener", silent_listener}, {"late-accept", late_accept},
    {"too-large", too_large}, {"bad-handles", bad_handles}, {"bad-arguments", bad_arguments}, {"aborted", aborted},
    {"abandoned-peer", abandoned_peer}, {"rival-calls", rival_calls}, {"early-exit", early_exit},
    {"outlived-context", outlived_context}, {"stopped-peer", stopped_peer}, {"ll-flags", ll_flags},
    {"ll128-flags", ll128_flags}, {"many-connections", many_connections}, {"gpu-messages", gpu_messages},
    {"shared-registrations", shared_registrations}, {"speed", speed}, {"nested-registrations", nested_registrations},
    {"user-buffers", user_buffers}, {"own-connection", own_connection},
};

static void list_devices(void) {
    int count = 0;
    OK(net->devices(&count));
    CHECK(count > 0);
    for (int device = 0; device < count; device++) {
        properties_v12 its = properties_of(device);
        CHECK(its.ptr_support & PTR_HOST && its.reg_is_global == 1 && its.force_flush == 0 && its.guid != 0);
        CHECK(its.latency == 0 && its.max_comms == 65536 && its.max_recvs == GROUP && its.max_multi_request_size == 1);
        CHECK(its.device_type == 0 && its.device_version == 0 && its.virtual.ndevs == 1 && its.virtual.devs[0] == device);
        CHECK(its.max_p2p_bytes == 1 << 30 && its.max_coll_bytes == 1 << 30);
        CHECK(its.pci_path == NULL || access(its.pci_path, F_OK) == 0);
        printf("device %d: %s port %d speed %d rail %d plane %d path %s takes host%s%s\n", device, its.name, its.port,
               its.speed, its.rail_id, its.plane_id, its.pci_path ? its.pci_path : "none",
               its.ptr_support & PTR_CUDA ? " cuda" : "", its.ptr_support & PTR_DMABUF ? " dmabuf" : "");
    }
}

/* The process's descriptors and threads. */
static int resources(void) {
    int count = 0;
    for (int i = 0; i < 2; i++) {
        DIR *folder = opendir(i ? "/proc/self/fd" : "/proc/self/task");
        CHECK(folder != NULL);
        while (readdir(folder)) count++;
        closedir(folder);
    }
    return count;
}

int main(int count, char **arguments) {
    CHECK(count == 4 || count == 6);
    version = atoi(arguments[2]);
    alarm(PATIENCE);
    if (strcmp(arguments[3], "devices") == 0) {
        result outcome = load(arguments[1]);
        if (outcome == SUCCESS) list_devices();
        unload();
        return outcome;
    }
    size_t chosen = 0;
    while (strcmp(SCENARIOS[chosen].name, arguments[3]) != 0) CHECK(++chosen < sizeof SCENARIOS / sizeof *SCENARIOS);
    if (count == 6) meet_rank(atoi(arguments[4]), arguments[5]);
    else fork_ranks();

    int before = resources();
    OK(load(arguments[1]));
    list_devices();
    SCENARIOS[chosen].run();
    unload();
    /* The kernel lists a thread for a moment after it was joined. */
    for (int tries = 0; resources() != before; usleep(10000)) CHECK(++tries < 200);
    CHECK(child == 0 || await_child() == 0);
    return 0;
}
