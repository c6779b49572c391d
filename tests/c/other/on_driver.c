// Runs the tests of peer tables and teams on the simulated adapter of devices/driver, in place of api/hosts.c.
// Both hosts are that one device.
#include "../api/test.h"
#include "../devices/driver/driver.h"

uint64_t now;

Host *hosts_open(void) {
    static adapter hardware;
    memset(&hardware, 0, sizeof hardware);
    verbcore_driver driver = driver_start(&hardware);
    Host *hosts = calloc(2, sizeof *hosts);
    size_t size;
    OK(verbcore_driver_storage_size(&driver, &size, &error));
    OK(verbcore_driver_open(hosts->storage = malloc(size), size, &driver, &hosts->device, &error));
    verbcore_gid_entry entry;
    OK(verbcore_device_query_gid(hosts->device, 1, 0, &entry, &error));
    hosts->source = entry.slot;
    hosts[1] = hosts[0];
    return hosts;
}

void hosts_turn(Host *hosts) {
    now += 100000;
    ASSERT(now < VERBCORE_MS(60000));
    OK(verbcore_device_progress(hosts->device, now, NULL, &error));
}

void hosts_close(Host *hosts) {
    OK(verbcore_device_close(hosts->device, &error));
    free(hosts->storage);
    free(hosts);
}

int main(void) {
    test_peer_table();
    test_team();
    return 0;
}
