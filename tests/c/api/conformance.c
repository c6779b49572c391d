// The conformance suite, on two devices over links in C.
#include "test.h"

static uint32_t lines;

static uint64_t read_clock(void *context) { return (void)context, now; }

static void idle(void *context) { (void)context, now += 200000; }

static void report(void *context, uint32_t outcome, const char *line) {
    (void)context, lines++;
    if (outcome != VERBCORE_CHECK_PASSED) FAIL("%s\n", line);
}

static ptrdiff_t read_nothing(void *context, uint8_t *into, size_t capacity) { return (void)context, (void)into, (void)capacity, -1; }

static ptrdiff_t write_all(void *context, const uint8_t *from, size_t length) { return (void)context, (void)from, (ptrdiff_t)length; }

void test_conformance(void) {
    Host *hosts = hosts_open();
    static uint64_t memory[2][VERBCORE_CONFORMANCE_MEMORY / 8];
    verbcore_conformance_end ends[2];
    for (int i = 0; i < 2; i++) {
        ends[i] = (verbcore_conformance_end){sizeof ends[i], hosts[i].device, memory[i], sizeof memory[i], hosts[i].source, 1};
    }
    verbcore_conformance_suite suite = {.size = sizeof suite, .now = read_clock, .idle = idle, .report = report};
    verbcore_conformance_summary summary = VERBCORE_INIT(verbcore_conformance_summary);
    OK(verbcore_conformance_run(&suite, &ends[0], &ends[1], &summary, &error));
    ASSERT(summary.passed == lines && lines > 140 && summary.failed + summary.not_supported == 0);

    ends[1].length--;
    GIVES(VERBCORE_ERROR_STORAGE, "far_end has 32767", verbcore_conformance_run(&suite, &ends[0], &ends[1], &summary, &error));
    GIVES(VERBCORE_ERROR_INVALID, "read and write", verbcore_conformance_run(&suite, &ends[0], NULL, &summary, &error));
    suite.read = read_nothing;
    suite.write = write_all;
    GIVES(VERBCORE_ERROR_DISCONNECTED, "has closed", verbcore_conformance_run(&suite, &ends[0], NULL, &summary, &error));
    hosts_close(hosts);
}
