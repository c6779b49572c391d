/* Peers that die, pause or come late, and calls that are wrong. Rank 0 is the one that survives. */
#include "harness.h"

#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };

static void connect_both_ways(end ends[2], size_t size) {
    connect_ends(ends, 2);
    for (int i = 0; i < 2; i++) give_memory(&ends[i], size);
}

static void post_both_ways(end ends[2], void *requests[2]) {
    for (int i = 0; i < 2; i++) requests[i] = (ends[i].sends ? send_one : receive_one)(&ends[i], 0, ends[i].size, 0);
}

static void close_both_ways(end ends[2]) {
    for (int i = 0; i < 2; i++) close_end(&ends[i]);
}

static void stop_rank_1(void) {
    if (rank == 1) raise(SIGSTOP);
    else CHECK(WIFSTOPPED(await_child()));
}

void dead_peer(void) {
    end ends[2];
    void *requests[2], *request;
    connect_both_ways(ends, SIZE);
    if (rank == 0) post_both_ways(ends, requests);
    barrier();
    /* A child that outlives it, as a data loader may, must not keep it looking alive. */
    if (rank == 1 && fork() == 0) return hear(&(char){0}, 1), _exit(0);
    if (rank == 1) raise(SIGKILL);
    CHECK(WIFSIGNALED(await_child()));
    for (int i = 0; i < 2; i++) REFUSED(await_request(requests[i], NULL), REMOTE_ERROR, "process has ended");
    REFUSED(net_isend(ends[0].comm, ends[0].memory, 1, 0, ends[0].region, &request), REMOTE_ERROR, "the connection to");
    CHECK(request == NULL);
    close_both_ways(ends);
    tell("", 1);
}

/* Rank 0 aborts before it has noticed the death. It must not wait for each connection in turn. */
void abandoned_peer(void) {
    enum { COUNT = 32 };
    end ends[COUNT];
    connect_ends(ends, COUNT);
    for (int i = 0; i < COUNT; i++) {
        give_memory(&ends[i], SIZE);
        (ends[i].sends ? send_one : receive_one)(&ends[i], 0, SIZE, 0);
    }
    barrier();
    if (rank == 1) raise(SIGKILL);
    CHECK(WIFSIGNALED(await_child()));
    time_t start = time(NULL);
    for (int i = 0; i < COUNT; i++) close_end(&ends[i]);
    CHECK(time(NULL) - start < COUNT / 2);
}

/* Its sockets stay open, so only a timeout ends the requests. */
void stopped_peer(void) {
    end ends[2];
    void *requests[2];
    connect_both_ways(ends, SIZE);
    barrier();
    stop_rank_1();
    /* The send has no clear-to-send, so only a keep-alive can end it. */
    post_both_ways(ends, requests);
    for (int i = 0; i < 2; i++) REFUSED(await_request(requests[i], NULL), REMOTE_ERROR, "has stopped answering");
    kill(child, SIGKILL);
    CHECK(WIFSIGNALED(await_child()));
    close_both_ways(ends);
}

/* It pauses for longer than the shortest timeouts allow. */
void paused_peer(void) {
    end ends[2];
    void *requests[2];
    connect_both_ways(ends, SIZE);
    if (rank == 1) post_both_ways(ends, requests);
    barrier();
    stop_rank_1();
    if (rank == 0) post_both_ways(ends, requests), sleep(6), kill(child, SIGCONT);
    for (int i = 0; i < 2; i++) OK(await_request(requests[i], NULL));
    close_both_ways(ends);
}

/* Rank 1 listens, and rank 0 gets the handle. */
static void *share_listener(unsigned char handle[HANDLE_SIZE]) {
    void *listener = NULL;
    if (rank == 0) return hear(handle, HANDLE_SIZE), NULL;
    OK(net_listen(0, handle, &listener));
    tell(handle, HANDLE_SIZE);
    return listener;
}

/* `connect` returns although its peer does not run, and in the end gives up. */
void silent_listener(void) {
    unsigned char handle[HANDLE_SIZE];
    void *listener = share_listener(handle), *comm = handle;
    stop_rank_1();
    if (rank == 1) return OK(net->close_listen(listener));
    for (int i = 0; i < 10; i++) OK(net_connect(0, handle, &comm)), CHECK(comm == NULL);
    REFUSED(await_connect(handle, &comm), REMOTE_ERROR, "did not answer");
    kill(child, SIGCONT);
}

/* Rank 0 connects and closes before rank 1 first accepts. Only a request shows rank 1 that. */
void late_accept(void) {
    unsigned char handle[HANDLE_SIZE];
    void *listener = share_listener(handle), *offload = NULL, *request = NULL;
    end end = {.sends = rank == 0};
    if (rank == 0) OK(await_connect(handle, &end.comm)), close_end(&end);
    barrier();
    if (rank == 0) return;
    while (!end.comm) OK(net->accept(listener, &end.comm, &offload));
    OK(net->close_listen(listener));
    give_memory(&end, SIZE);
    result outcome = net_irecv(end.comm, 1, (void *[]){end.memory}, &end.size, (int[]){0}, &end.region, &request);
    REFUSED(outcome == SUCCESS ? await_request(request, NULL) : outcome, REMOTE_ERROR, "dropped the connection");
    close_end(&end);
}

/* Two ranks are to share a connection, so NCCL calls two listeners. Each side keeps the first connection that
 * it gets, and leaves the other call. Here the sender asks in the opposite order to the receiver. */
void rival_calls(void) {
    unsigned char handles[2][HANDLE_SIZE];
    void *listeners[2] = {share_listener(handles[0]), share_listener(handles[1])};
    end end = {.sends = rank == 0};
    if (rank == 0) {
        OK(net_connect(0, handles[0], &end.comm));
        CHECK(end.comm == NULL);
        /* The first handshake has the time to finish. */
        sleep(2);
        OK(await_connect(handles[1], &end.comm));
    }
    barrier();
    for (int i = 0; !end.comm; i = !i) OK(net->accept(listeners[i], &end.comm, NULL));
    for (int i = 0; rank == 1 && i < 2; i++) OK(net->close_listen(listeners[i]));
    give_memory(&end, SIZE);
    fill(end.memory, SIZE, rank);
    OK(await_request((end.sends ? send_one : receive_one)(&end, 0, SIZE, 0), NULL));
    CHECK(holds(end.memory, SIZE, 0));
    close_end(&end);
}

/* Many programs never destroy their communicators. What the receiver has must be complete for the sender too. */
void early_exit(void) {
    enum { COUNT = 8 };
    end ends[2 * COUNT];
    void *requests[COUNT][MAX_REQUESTS];
    connect_ends(ends, 2 * COUNT);
    for (int i = 0; i < COUNT; i++) give_memory(&ends[2 * i], SIZE);
    /* Even connections go to rank 1. */
    for (int i = 0; i < COUNT; i++)
        for (int n = 0; n < MAX_REQUESTS; n++)
            requests[i][n] = (rank == 0 ? send_one : receive_one)(&ends[2 * i], n * 4096, i % 2 ? 4096 : 8, 0);
    for (int left = COUNT * MAX_REQUESTS, done; left > 0;) {
        for (int at = 0; at < COUNT * MAX_REQUESTS; at++) {
            void **request = &requests[at % COUNT][at / COUNT];
            if (!*request) continue;
            OK(net->test(*request, &done, NULL));
            if (done) *request = NULL, left--;
        }
    }
    if (rank == 1) _exit(0);
    CHECK(await_child() == 0);
    for (int i = 0; i < 2 * COUNT; i++) close_end(&ends[i]);
}

/* Both ranks hear of it, and the receiver's memory is not touched. */
void too_large(void) {
    static const size_t CAPACITIES[] = {0, 50, SIZE - 1};
    for (int i = 0; i < 3; i++) {
        end end;
        char words[64];
        size_t capacity = CAPACITIES[i];
        snprintf(words, sizeof words, "exceeds its receive: %zu > %zu bytes", capacity + 1, capacity);
        connect_ends(&end, 1);
        give_memory(&end, SIZE);
        fill(end.memory, SIZE, rank);
        void *request = end.sends ? NULL : receive_one(&end, 0, capacity, 0);
        barrier();
        result outcome = end.sends ? net_isend(end.comm, end.address, capacity + 1, 0, end.region, &request) : SUCCESS;
        REFUSED(outcome == SUCCESS ? await_request(request, NULL) : outcome, INVALID_USAGE, words);
        CHECK(holds(end.memory, SIZE, rank));
        close_end(&end);
    }
}

void bad_handles(void) {
    unsigned char handle[HANDLE_SIZE], last_handle[HANDLE_SIZE], wrong[HANDLE_SIZE];
    void *listener = share_listener(handle), *last = share_listener(last_handle), *comm = NULL;
    if (rank == 0) {
        REFUSED(net_connect(0, memset(wrong, 0, HANDLE_SIZE), &comm), INVALID_ARGUMENT, "does not come from this plugin");
        fill(wrong, HANDLE_SIZE, 0);
        REFUSED(net_connect(0, wrong, &comm), INVALID_ARGUMENT, "does not come from this plugin");
        memcpy(wrong, handle, HANDLE_SIZE), wrong[8]++;
        REFUSED(net_connect(0, wrong, &comm), INVALID_ARGUMENT, "another version");
        memcpy(wrong, handle, HANDLE_SIZE), wrong[30]++;
        REFUSED(net_connect(0, wrong, &comm), INVALID_ARGUMENT, "was damaged");
        REFUSED(net_connect(0, NULL, &comm), INVALID_ARGUMENT, "handle is null");
        REFUSED(net_connect(99, handle, &comm), INVALID_ARGUMENT, "no device 99");
    }
    barrier();
    if (rank == 1) {
        OK(net->accept(listener, &comm, NULL));
        CHECK(comm == NULL);
        OK(net->close_listen(listener));
        REFUSED(net->accept(listener, &comm, NULL), INVALID_ARGUMENT, "open listener");
    }
    barrier();
    if (rank == 0) REFUSED(await_connect(handle, &comm), REMOTE_ERROR, "its listener has closed");
    barrier();
    /* The TCP port goes with the last of them. */
    if (rank == 1) OK(net->close_listen(last));
    barrier();
    if (rank == 0) REFUSED(await_connect(last_handle, &comm), REMOTE_ERROR, "refused");
}

/* None of them harms the connection. */
void bad_arguments(void) {
    end ends[2], *out = &ends[rank], *in = &ends[!rank];
    void *request, *requests[2], *region, *data[GROUP + 1] = {0}, *regions[GROUP + 1] = {0};
    size_t sizes[GROUP + 1] = {0};
    int done, tags[GROUP + 1] = {0};
    connect_both_ways(ends, SIZE);
    REFUSED(net->get_properties(-1, &(properties_v12){0}), INVALID_ARGUMENT, "no device -1");
    REFUSED(net->devices(NULL), INVALID_ARGUMENT, "is null");
    REFUSED(net->reg_mr(out->comm, out->memory, SIZE, PTR_CUDA, &region), INVALID_ARGUMENT, "has type 2");
    REFUSED(net->reg_mr(out->comm, NULL, SIZE, PTR_HOST, &region), INVALID_ARGUMENT, "data is null");
    REFUSED(net->reg_mr(&done, out->memory, SIZE, PTR_HOST, &region), INVALID_ARGUMENT, "open connection");
    OK(net->reg_mr(out->comm, NULL, 0, PTR_HOST, &region));
    OK(net->dereg_mr(out->comm, region));
    REFUSED(net->dereg_mr(out->comm, region), INVALID_ARGUMENT, "not registered");
    REFUSED(net_isend(out->comm, out->memory, 1, 0, in->region, &request), INVALID_ARGUMENT, "not registered");
    REFUSED(net_isend(out->comm, out->memory + 1, SIZE, 0, out->region, &request), INVALID_ARGUMENT, "lie outside");
    REFUSED(net_isend(out->comm, in->memory, 1, 0, out->region, &request), INVALID_ARGUMENT, "lie outside");
    REFUSED(net_isend(out->comm, out->memory, SIZE_MAX, 0, out->region, &request), INVALID_ARGUMENT,
            version == 8 ? "negative" : "exceed the limit");
    REFUSED(net_isend(in->comm, in->memory, 1, 0, in->region, &request), INVALID_ARGUMENT, "that sends");
    REFUSED(net_irecv(in->comm, 0, data, sizes, tags, regions, &request), INVALID_ARGUMENT, "1 to 8 buffers");
    REFUSED(net_irecv(in->comm, GROUP + 1, data, sizes, tags, regions, &request), INVALID_ARGUMENT, "1 to 8 buffers");
    REFUSED(net_irecv(in->comm, 1, data, sizes, NULL, regions, &request), INVALID_ARGUMENT, "is null");
    REFUSED(net->iflush(in->comm, 1, data, NULL, regions, &request), INVALID_ARGUMENT, "is null");
    REFUSED(net->iflush(in->comm, 1, data, (int[]){1}, regions, &request), INVALID_ARGUMENT, "not registered");
    REFUSED(net->close_send(in->comm), INVALID_ARGUMENT, "that sends");
    REFUSED(net->close_listen(in->comm), INVALID_ARGUMENT, "open listener");
    REFUSED(net->test(NULL, &done, NULL), INVALID_ARGUMENT, "not in flight");

    post_both_ways(ends, requests);
    for (int i = 0; i < 2; i++) OK(await_request(requests[i], NULL));
    REFUSED(net->test(requests[0], &done, NULL), INVALID_ARGUMENT, "not in flight");
    close_both_ways(ends);
    REFUSED(net->close_send(out->comm), INVALID_ARGUMENT, "open connection");
}

/* As ncclCommAbort does, rank 0 frees buffers whose bytes are on their way, and closes only later. */
void aborted(void) {
    end ends[2];
    void *requests[2];
    int done[2] = {0};
    connect_both_ways(ends, 64 * SIZE);
    fill(ends[rank].memory, ends[rank].size, 0);
    post_both_ways(ends, requests);
    /* Both go on until the first bytes have come to both. */
    volatile unsigned char *first = ends[!rank].memory + 8;
    for (bool has_told = false; !has_told || !can_hear();) {
        for (int i = 0; i < 2; i++)
            if (!done[i]) OK(net->test(requests[i], &done[i], NULL));
        if (!has_told && *first) tell("", 1), has_told = true;
    }
    hear(&(char){0}, 1);
    /* Those may be complete by now. The next never are, because their tags differ. */
    for (int i = 0; rank == 1 && i < 2; i++) requests[i] = (ends[i].sends ? send_one : receive_one)(&ends[i], 0, 1, 0);
    for (int i = 0; rank == 0 && i < 2; i++) (ends[i].sends ? send_one : receive_one)(&ends[i], 0, 1, 1);
    barrier();
    for (int i = 0; i < 2; i++) {
        if (rank == 0) free_memory(&ends[i]);
        else REFUSED(await_request(requests[i], NULL), REMOTE_ERROR, "deregistered while a request used it");
    }
    barrier();
    close_both_ways(ends);
}
