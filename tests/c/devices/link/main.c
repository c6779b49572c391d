// Runs the conformance suite in both directions between two software devices on one cable.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <verbcore.h>

#include "controller.h"
#include "ethernet.h"

// A check that turns into "not supported" must not go unnoticed.
enum { LEAST_PASSED = 324 };

// Enough memory for the long messages to go round the rings.
enum { MEMORY_SIZE = 128 * 1024, TICK_NS = 500000 };

typedef struct {
    controller hardware;
    ethernet driver;
    void *storage;
    verbcore_conformance_end end;
    uint64_t memory[MEMORY_SIZE / sizeof(uint64_t)];
} station;

typedef struct {
    station stations[2];
    uint64_t now;
} network;

static void require(verbcore_result result, const verbcore_error *error) {
    if (result == VERBCORE_OK) return;
    fprintf(stderr, "%s\n", result < 0 ? error->message : "the port has no GID");
    exit(EXIT_FAILURE);
}

static void open_station(station *self, uint8_t number) {
    verbcore_link link = ethernet_start(&self->driver, &self->hardware);
    verbcore_limits limits = {.size = sizeof limits, .qps = 4, .depth = 32};
    verbcore_soft_config config = {
        .size = sizeof config,
        .limits = &limits,
        .link = &link,
        // A fixed seed makes each run the same. A real port needs entropy here.
        .seed = {number},
        .mac = {2, 0, 0, 0, 0, number},
        .address = {VERBCORE_IPV4(192, 0, 2, number), 24},
    };

    verbcore_error error;
    size_t size;
    verbcore_device *device;
    verbcore_gid_entry entry;
    require(verbcore_soft_storage_size(&config, &size, &error), &error);
    self->storage = malloc(size);
    require(verbcore_soft_open(self->storage, size, &config, &device, &error), &error);
    require(verbcore_device_query_gid(device, 1, 0, &entry, &error), &error);
    self->end = (verbcore_conformance_end){
        .size = sizeof self->end,
        .device = device,
        .memory = self->memory,
        .length = sizeof self->memory,
        .source = entry.slot,
    };
}

static void close_station(station *self) {
    verbcore_error error;
    require(verbcore_device_close(self->end.device, &error), &error);
    free(self->storage);
}

static uint64_t read_clock(void *context) {
    const network *net = context;
    return net->now;
}

static void tick(void *context) {
    network *net = context;
    net->now += TICK_NS;
    controller_run(&net->stations[0].hardware);
    controller_run(&net->stations[1].hardware);
}

static void print_failure(void *context, uint32_t outcome, const char *line) {
    (void)context;
    if (outcome == VERBCORE_CHECK_FAILED) puts(line);
}

static void run_suite(network *net, const station *near, const station *far, verbcore_conformance_summary *total) {
    verbcore_conformance_suite suite = {
        .size = sizeof suite, .context = net, .now = read_clock, .idle = tick, .report = print_failure};
    verbcore_conformance_summary summary = VERBCORE_INIT(verbcore_conformance_summary);
    verbcore_error error;
    require(verbcore_conformance_run(&suite, &near->end, &far->end, &summary, &error), &error);
    total->passed += summary.passed;
    total->failed += summary.failed;
    total->not_supported += summary.not_supported;
}

int main(void) {
    static network net;
    station *first = &net.stations[0], *second = &net.stations[1];
    controller_join(&first->hardware, &second->hardware);
    open_station(first, 1);
    open_station(second, 2);

    verbcore_conformance_summary total = {0};
    run_suite(&net, first, second, &total);
    run_suite(&net, second, first, &total);
    close_station(first);
    close_station(second);

    printf("%" PRIu32 " passed, %" PRIu32 " failed, %" PRIu32 " not supported\n", total.passed, total.failed,
           total.not_supported);
    return total.failed == 0 && total.passed >= LEAST_PASSED ? EXIT_SUCCESS : EXIT_FAILURE;
}
