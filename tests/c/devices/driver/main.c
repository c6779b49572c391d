// Runs the conformance suite between queue pairs of the simulated adapter.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <verbcore.h>

#include "driver.h"

// A check that turns into "not supported" must not go unnoticed.
enum { LEAST_PASSED = 160 };

enum { MEMORY_SIZE = 64 * 1024, TICK_NS = 500000 };

static void require(verbcore_result result, const verbcore_error *error) {
    if (result == VERBCORE_OK) return;
    fprintf(stderr, "%s\n", result < 0 ? error->message : "the port has no GID");
    exit(EXIT_FAILURE);
}

static uint64_t read_clock(void *context) {
    return *(const uint64_t *)context;
}

static void tick(void *context) {
    *(uint64_t *)context += TICK_NS;
}

static void print_failure(void *context, uint32_t outcome, const char *line) {
    (void)context;
    if (outcome == VERBCORE_CHECK_FAILED) puts(line);
}

// C99 cannot ask for an alignment.
static uint8_t *align_to_line(uint8_t *bytes) {
    return bytes + -(uintptr_t)bytes % CACHE_LINE;
}

static verbcore_conformance_summary run_suite(verbcore_device *device) {
    static uint8_t memory[2][MEMORY_SIZE + CACHE_LINE];
    verbcore_error error;
    verbcore_gid_entry entry;
    require(verbcore_device_query_gid(device, 1, 0, &entry, &error), &error);
    verbcore_conformance_end ends[2];
    for (int i = 0; i < 2; i++) {
        ends[i] = (verbcore_conformance_end){.size = sizeof ends[i], .device = device, .source = entry.slot,
                                             .memory = align_to_line(memory[i]), .length = MEMORY_SIZE};
    }

    uint64_t now = 0;
    verbcore_conformance_suite suite = {
        .size = sizeof suite, .context = &now, .now = read_clock, .idle = tick, .report = print_failure};
    verbcore_conformance_summary summary = VERBCORE_INIT(verbcore_conformance_summary);
    require(verbcore_conformance_run(&suite, &ends[0], &ends[1], &summary, &error), &error);
    return summary;
}

int main(void) {
    static adapter hardware;
    verbcore_driver driver = driver_start(&hardware);
    verbcore_error error;
    size_t size;
    verbcore_device *device;
    require(verbcore_driver_storage_size(&driver, &size, &error), &error);
    void *storage = malloc(size);
    require(verbcore_driver_open(storage, size, &driver, &device, &error), &error);

    verbcore_conformance_summary summary = run_suite(device);
    require(verbcore_device_close(device, &error), &error);
    free(storage);

    printf("%" PRIu32 " passed, %" PRIu32 " failed, %" PRIu32 " not supported\n", summary.passed, summary.failed,
           summary.not_supported);
    return summary.failed == 0 && summary.passed >= LEAST_PASSED ? EXIT_SUCCESS : EXIT_FAILURE;
}
