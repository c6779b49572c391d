// Which setting decides whether a stopped peer counts as dead. One that equals its default must win too.
#include "pair.h"

#define SHORT "500ms"
#define LONG "3600"

static const struct Case {
    const char *variable;
    uint64_t peer_timeout, channel_timeout;
    uint8_t timeout, retry_count;
    bool is_plain_verbs, gives_up;
} CASES[] = {
    {SHORT, .gives_up = true},
    {SHORT, .channel_timeout = VERBCORE_MS(30000)},
    {SHORT, .peer_timeout = VERBCORE_MS(30000)},
    {LONG, .peer_timeout = VERBCORE_MS(500), .gives_up = true},
    {LONG, .channel_timeout = VERBCORE_MS(500), .gives_up = true},
    {LONG, .timeout = 16, .retry_count = 1, .gives_up = true},
    {SHORT, .is_plain_verbs = true, .gives_up = true},
    {SHORT, .is_plain_verbs = true, .timeout = 20, .retry_count = 6},
    {SHORT, .is_plain_verbs = true, .timeout = 20},
    {SHORT, .is_plain_verbs = true, .retry_count = 5, .gives_up = true},
    {LONG, .is_plain_verbs = true, .timeout = 14, .gives_up = true},
};

static const verbcore_options patient = {.size = sizeof patient, .peer_timeout = VERBCORE_NEVER};

static void stop_child(void) {
    ASSERT(kill(child, SIGSTOP) == 0 && WIFSTOPPED(await_child()));
}

static void idle_on_connection(void) {
    call_parent(&patient);
    pause();
}

static bool connection_gives_up(const verbcore_options *options, uint64_t wait) {
    start_child(idle_on_connection);
    verbcore_connection *connection = accept_child(options);
    stop_child();
    OK(verbcore_connection_set_timeout(connection, wait, &error));
    OK(verbcore_connection_send(connection, "?", 1, &error));
    verbcore_result result = verbcore_connection_drain(connection, NULL);
    ASSERT(result == VERBCORE_ERROR_DISCONNECTED || result == VERBCORE_ERROR_TIMEOUT);
    return result == VERBCORE_ERROR_DISCONNECTED;
}

static verbcore_device *device;
static verbcore_qp_spec spec = {.size = sizeof spec, .transport = VERBCORE_RC, .send_depth = 1};
static verbcore_qp qp;

static void connect_qp(verbcore_peer *peer, const verbcore_connect_options *options) {
    OK(verbcore_peer_open_device(peer, &device, &error));
    OK(verbcore_pd_create(device, &spec.pd, &error));
    OK(verbcore_cq_create(device, 1, &spec.send_cq, &error));
    OK(verbcore_qp_create(device, &spec, &qp, &error));
    OK(verbcore_peer_connect_qp(peer, device, qp, options, &error));
}

static void idle_on_qp(void) {
    verbcore_peer *peer;
    OK(verbcore_peer_connect(address, &patient, &peer, &error));
    connect_qp(peer, NULL);
    pause();
}

static bool qp_gives_up(const verbcore_options *options, uint64_t wait) {
    verbcore_listener *listener;
    verbcore_peer *peer;
    verbcore_completion completion;
    size_t count;
    start_child(idle_on_qp);
    OK(verbcore_listener_bind("127.0.0.1:0", options, &listener, &error));
    OK(verbcore_listener_address(listener, address, sizeof address, &error));
    send_address();
    OK(verbcore_listener_accept(listener, &peer, &error));
    connect_qp(peer, options->connect);
    stop_child();
    OK(verbcore_qp_post_send(device, qp, &(verbcore_send){.opcode = VERBCORE_OP_WRITE}, 1, NULL, &error));
    OK(verbcore_cq_wait(device, spec.send_cq, wait, &completion, 1, &count, &error));
    ASSERT(count == 0 || completion.status == VERBCORE_STATUS_RETRY_EXC_ERR);
    return count == 1;
}

static void run(const struct Case *its) {
    verbcore_channel_options channel = {.size = sizeof channel, .timeout = its->channel_timeout};
    verbcore_connect_options retries = {.size = sizeof retries, .timeout = its->timeout, .retry_count = its->retry_count};
    verbcore_options options = {.size = sizeof options, .channel = &channel, .connect = &retries, .peer_timeout = its->peer_timeout};
    setenv("VERBCORE_PEER_TIMEOUT", its->variable, 1);
    // Each wait lies well between the short timeouts and the default one.
    bool gave_up = (its->is_plain_verbs ? qp_gives_up : connection_gives_up)(&options, VERBCORE_MS(its->gives_up ? 20000 : 2000));
    ASSERT(kill(child, SIGKILL) == 0 && WIFSIGNALED(await_child()));
    if (gave_up != its->gives_up) FAIL("case %d %s\n", (int)(its - CASES), gave_up ? "gave up" : "went on waiting");
}

// The cases only wait, so they run side by side.
int main(void) {
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        pid_t process = fork();
        ASSERT(process >= 0);
        if (process == 0) return run(&CASES[i]), 0;
    }
    int failures = 0;
    for (int status; wait(&status) > 0;) failures += status != 0;
    return failures;
}
