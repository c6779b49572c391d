// Serves rping on 192.0.2.9, with no operating system and no C library.
#include "board.h"
#include "lan9118.h"
#include "rping.h"

static uint8_t device_storage[12 * 1024], cm_storage[6 * 1024];

// One queue pair is the connection manager's, and one the client's.
static verbcore_limits limits = {.size = sizeof limits, .qps = 2, .depth = 4, .pds = 2, .regions = 2, .cqs = 3,
    .srqs = 1, .ahs = 4, .sends = 8, .receives = 8, .completions = 16, .reads = 4, .last_acks = 1, .max_sges = 1,
    .max_inline = 4};

static verbcore_soft_config config = {
    .size = sizeof config,
    .limits = &limits,
    .mac = {0x02, 0, 0, 0, 0, 0x09},
    .address = {VERBCORE_IPV4(192, 0, 2, 9), 24},
};

static void print_line(void *context, uint32_t level, const char *line) {
    (void)context, (void)level;
    board_print(line);
    board_print("\n");
}

static void fatal(void *context, const char *line) {
    (void)context;
    board_fail(line);
}

static void print_figure(const char *name, size_t bytes) {
    board_print(name);
    board_print_number(bytes);
    board_print("\n");
}

static void print_sizes(const verbcore_cm_config *cm_config) {
    size_t present, larger, manager;
    MUST(verbcore_soft_storage_size(&config, &present, NULL));
    limits.qps++;
    MUST(verbcore_soft_storage_size(&config, &larger, NULL));
    limits.qps--;
    MUST(verbcore_cm_storage_size(cm_config, &manager, NULL));
    print_figure("storage: ", present + manager);
    print_figure("one more queue pair: ", larger - present);
}

int main(void) {
    static const verbcore_hooks hooks = {sizeof hooks, NULL, VERBCORE_LOG_DEBUG, print_line, fatal};
    static verbcore_cm_config cm_config = {.size = sizeof cm_config, .connections = 3, .port = 7174};
    MUST(verbcore_set_hooks(&hooks, NULL));
    config.link = lan9118_start(config.mac);
    board_random(config.seed, sizeof config.seed);
    board_random(cm_config.seed, sizeof cm_config.seed);
    print_sizes(&cm_config);

    verbcore_device *device;
    verbcore_cm *cm;
    MUST(verbcore_soft_open(device_storage, sizeof device_storage, &config, &device, NULL));
    MUST(verbcore_cm_open(cm_storage, sizeof cm_storage, device, &cm_config, &cm, NULL));
    rping_start(device, cm);
    board_print("listening\n");

    for (;;) {
        uint64_t now = lan9118_now(), deadline;
        verbcore_cm_event event = VERBCORE_INIT(verbcore_cm_event);
        MUST(verbcore_device_progress(device, now, &deadline, NULL));
        verbcore_result polled = verbcore_cm_poll(cm, now, &event, NULL, NULL);
        MUST(polled);
        if (polled == VERBCORE_OK) rping_handle(now, &event);
        // The next tick is soon enough for any later deadline, and for what the manager has posted.
        if (!rping_poll(now) && polled == VERBCORE_NOTHING && deadline > now) board_sleep();
    }
}
