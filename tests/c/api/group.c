// Ranks, as threads, run each collective out of place and in place, and hear of each other's refused calls.
#include <poll.h>
#include <pthread.h>

#include "test.h"

enum { RANKS = 3 };
static char coordinator[VERBCORE_ADDRESS_SIZE];

#define SAME(array, ...) ASSERT(memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})) == 0)

static verbcore_group *join(uint32_t rank, uint32_t ranks) {
    verbcore_launch launch = {.size = sizeof launch, .coordinator = coordinator, .rank = rank, .ranks = ranks};
    verbcore_channel_options patient = {.size = sizeof patient, .timeout = VERBCORE_MS(60000)};
    verbcore_options options = {.size = sizeof options, .device = "soft", .timeout = VERBCORE_MS(60000), .channel = &patient};
    verbcore_group *group;
    OK(verbcore_group_join(&launch, &options, &group, &error));
    OK(verbcore_group_set_timeout(group, options.timeout, &error));
    return group;
}

static void run_rooted_and_uneven(verbcore_group *group, uint32_t rank) {
    uint32_t type = VERBCORE_TYPE_I32;
    int32_t r = (int32_t)rank, own[RANKS] = {10 * r, 10 * r + 1, 10 * r + 2}, out[2 * RANKS];
    int32_t *at_root = rank == 1 ? out : NULL;
    OK(verbcore_group_all_reduce(group, own, out, 3, type, VERBCORE_REDUCTION_AVERAGE, &error));
    SAME(out, 10, 11, 12);
    OK(verbcore_group_reduce(group, own, at_root, 3, type, VERBCORE_REDUCTION_PRODUCT, 1, &error));
    if (rank == 1) SAME(out, 0, 231, 528);
    OK(verbcore_group_gather(group, &own[2], at_root, 1, type, 1, &error));
    if (rank == 1) SAME(out, 2, 12, 22);
    OK(verbcore_group_scatter(group, rank == 2 ? own : NULL, out, 1, type, 2, &error));
    SAME(out, 20 + r);
    OK(verbcore_group_all_gather_v(group, own, out, (size_t[]){2, 0, 3}, type, &error));
    SAME(out, 0, 1, 20, 21, 22);
    memset(out, 0, sizeof out);
    out[rank] = r + 5;
    OK(verbcore_group_all_gather_v(group, &out[rank], out, (size_t[]){1, 1, 1}, type, &error));
    SAME(out, 5, 6, 7);
    // Each rank sends nothing to rank 0, one element to rank 1, and two to rank 2.
    OK(verbcore_group_all_to_all_v(group, own, (size_t[]){0, 1, 2}, out, (size_t[]){rank, rank, rank}, type, &error));
    if (rank == 1) SAME(out, 0, 10, 20);
    if (rank == 2) SAME(out, 1, 2, 11, 12, 21, 22);
    OK(verbcore_group_send_receive(group, own, 1, (rank + 1) % RANKS, out, 1, (rank + 2) % RANKS, type, &error));
    SAME(out, 10 * ((r + 2) % RANKS));
}

// Ranks 2 and 0 form a group. Rank 0 joins its sum only after a barrier that rank 2 enters with that sum started.
static void split_and_start(verbcore_group *group, uint32_t rank) {
    verbcore_group *part = NULL;
    verbcore_pending *pending = NULL;
    int32_t sum = (int32_t)rank + 1;
    verbcore_collective collective = {.size = sizeof collective, .output = &sum, .count = 1,
        .operation = VERBCORE_COLLECTIVE_ALL_REDUCE, .data_type = VERBCORE_TYPE_I32, .reduction = VERBCORE_REDUCTION_SUM};
    GIVES((rank == 1 ? VERBCORE_NOTHING : VERBCORE_OK), "", verbcore_group_split(group, rank == 1 ? -1 : 7, -sum, &part, &error));
    if (rank == 2) {
        OK(verbcore_group_start(part, &collective, &pending, &error));
        GIVES(VERBCORE_NOTHING, "", verbcore_pending_wait(pending, 0, &error));
    }
    OK(verbcore_group_barrier(group, &error));
    if (rank == 1) return;
    uint32_t place, ranks;
    OK(verbcore_group_query(part, &place, &ranks, &error));
    ASSERT(ranks == 2 && place == (rank == 0));
    if (rank == 0) OK(verbcore_group_start(part, &collective, &pending, &error));
    OK(verbcore_pending_wait(pending, VERBCORE_NEVER, &error));
    ASSERT(sum == 4);
    GIVES(VERBCORE_ERROR_STALE, "pending", verbcore_pending_wait(pending, 0, &error));
    OK(verbcore_group_close(part, &error));
}

static void *run_rank(void *argument) {
    verbcore_group *group = join(*(uint32_t *)argument, RANKS);
    uint32_t rank, ranks, type = VERBCORE_TYPE_I32;
    OK(verbcore_group_query(group, &rank, &ranks, &error));
    ASSERT(rank == *(uint32_t *)argument && ranks == RANKS);

    int32_t r = (int32_t)rank, own[RANKS] = {10 * r, 10 * r + 1, 10 * r + 2}, out[RANKS];
    OK(verbcore_group_all_reduce(group, own, out, 3, type, VERBCORE_REDUCTION_SUM, &error));
    SAME(out, 30, 33, 36);
    OK(verbcore_group_reduce_scatter(group, own, out, 1, type, VERBCORE_REDUCTION_MAX, &error));
    SAME(out, 20 + r);
    OK(verbcore_group_all_gather(group, &own[1], out, 1, type, &error));
    SAME(out, 1, 11, 21);
    OK(verbcore_group_all_to_all(group, own, out, 1, type, &error));
    SAME(out, r, 10 + r, 20 + r);
    OK(verbcore_group_broadcast(group, own, out, 3, type, 2, &error));
    SAME(out, 20, 21, 22);

    OK(verbcore_group_reduce_scatter(group, own, &own[rank], 1, type, VERBCORE_REDUCTION_MIN, &error));
    OK(verbcore_group_all_gather(group, &own[rank], own, 1, type, &error));
    OK(verbcore_group_all_reduce(group, NULL, own, 3, type, VERBCORE_REDUCTION_SUM, &error));
    SAME(own, 0, 3, 6);

    run_rooted_and_uneven(group, rank);
    split_and_start(group, rank);
    if (rank == 0) OK(verbcore_group_send(group, &(int32_t){-5}, 1, type, 1, &error));
    if (rank == 1) OK(verbcore_group_receive(group, out, 1, type, 0, &error));
    if (rank == 1) SAME(out, -5);
    struct pollfd failure = {-1, POLLIN, 0};
    OK(verbcore_group_descriptor(group, &failure.fd, &error));
    ASSERT(poll(&failure, 1, 0) == 0);
    verbcore_statistics statistics = VERBCORE_INIT(verbcore_statistics);
    uint32_t seen = 1u << rank;
    for (uint32_t link = 0; link < RANKS - 1; link++) {
        OK(verbcore_group_statistics(group, link, &statistics, &error));
        seen |= (uint32_t)(statistics.bytes_sent > 0) << statistics.rank;
    }
    ASSERT(seen == (1u << RANKS) - 1);
    GIVES(VERBCORE_NOTHING, "", verbcore_group_statistics(group, RANKS - 1, &statistics, &error));
    OK(verbcore_group_barrier(group, &error));
    OK(verbcore_group_close(group, &error));
    GIVES(VERBCORE_ERROR_STALE, "closed", verbcore_group_cancel(group, &error));
    return NULL;
}

static int mistake;
enum { MISTAKES = 14 };

static void make_mistake(verbcore_group *group) {
    int32_t data[4] = {0};
    uint32_t type = VERBCORE_TYPE_I32, sum = VERBCORE_REDUCTION_SUM;
#define REFUSED(number, code, words, call) \
    if (mistake == number) GIVES(VERBCORE_ERROR_##code, words, call)
    REFUSED(0, NULL, "NULL", verbcore_group_all_reduce(group, NULL, NULL, 1, type, sum, &error));
    REFUSED(1, INVALID, "reduction", verbcore_group_all_reduce(group, NULL, data, 1, type, 99, &error));
    REFUSED(2, INVALID, "reduction", verbcore_group_reduce_scatter(group, NULL, data, 1, type, 0, &error));
    REFUSED(3, INVALID, "too long", verbcore_group_all_gather(group, NULL, data, SIZE_MAX / 2, type, &error));
    REFUSED(4, INVALID, "overlap", verbcore_group_all_to_all(group, data, &data[1], 1, type, &error));
    REFUSED(5, INVALID, "data_type", verbcore_group_broadcast(group, NULL, data, 1, 99, 0, &error));
    REFUSED(6, NULL, "NULL", verbcore_group_send(group, NULL, 1, type, 0, &error));
    REFUSED(7, NULL, "NULL", verbcore_group_receive(group, NULL, 1, type, 0, &error));
    REFUSED(8, DISCONNECTED, "root", verbcore_group_broadcast(group, NULL, data, 1, type, 2, &error));
    REFUSED(9, NULL, "output_counts", verbcore_group_all_gather_v(group, NULL, data, NULL, type, &error));
    REFUSED(10, INVALID, "overlap", verbcore_group_all_to_all_v(group, data, (size_t[]){1, 1}, data, (size_t[]){1, 1}, type, &error));
    REFUSED(11, INVALID, "overlap", verbcore_group_send_receive(group, data, 2, 0, &data[1], 1, 0, type, &error));
    REFUSED(12, NULL, "collective", verbcore_group_start(group, NULL, NULL, &error));
    REFUSED(13, NULL, "part", verbcore_group_split(group, 0, 0, NULL, &error));
}

// Rank 1 goes on after its mistake, to a sum that would match rank 0's.
static void *sum_after_mistake(void *argument) {
    uint32_t rank = *(uint32_t *)argument;
    verbcore_group *group = join(rank, 2);
    int32_t one = 1;
    if (rank == 1) make_mistake(group);
    GIVES(VERBCORE_ERROR_DISCONNECTED, "rank 1 made a call with wrong arguments",
          verbcore_group_all_reduce(group, NULL, &one, 1, VERBCORE_TYPE_I32, VERBCORE_REDUCTION_SUM, &error));
    GIVES(VERBCORE_ERROR_DISCONNECTED, "rank 1", verbcore_group_close(group, &error));
    return NULL;
}

static void *enter_barrier(void *group) {
    ASSERT(verbcore_group_barrier(group, NULL) < 0);
    return NULL;
}

// Two threads of rank 1 enter a barrier that rank 0 stays out of, so one of them finds the group busy.
static void *call_from_two_threads(void *argument) {
    uint32_t rank = *(uint32_t *)argument;
    verbcore_group *group = join(rank, 2);
    if (rank == 1) {
        pthread_t other;
        pthread_create(&other, NULL, enter_barrier, group);
        enter_barrier(group);
        pthread_join(other, NULL);
    }
    return group;
}

static void on_ranks(uint32_t count, void *(*body)(void *), void **results) {
    pthread_t threads[RANKS];
    uint32_t ranks[RANKS] = {0, 1, 2};
    for (uint32_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, body, &ranks[i]);
    for (uint32_t i = 0; i < count; i++) pthread_join(threads[i], &results[i]);
}

// Both have the options' timeout, and not the long one of a first meeting.
static void *meet_another_job(void *argument) {
    uint32_t rank = *(uint32_t *)argument;
    verbcore_launch launch = {.size = sizeof launch, .coordinator = coordinator, .rank = rank, .ranks = 2, .job = rank ? "b" : "a"};
    verbcore_options options = {.size = sizeof options, .device = "soft", .timeout = VERBCORE_MS(500)};
    verbcore_group *group;
    verbcore_error error;
    ASSERT(verbcore_group_join(&launch, &options, &group, &error) < 0 && strstr(error.message, "did not come"));
    return NULL;
}

void test_group(void) {
    verbcore_listener *free_port;
    OK(verbcore_listener_bind("127.0.0.1:0", NULL, &free_port, &error));
    OK(verbcore_listener_address(free_port, coordinator, sizeof coordinator, &error));
    OK(verbcore_listener_close(free_port, &error));
    void *results[RANKS];
    on_ranks(RANKS, run_rank, results);
    on_ranks(2, meet_another_job, results);
    for (mistake = 0; mistake < MISTAKES; mistake++) on_ranks(2, sum_after_mistake, results);

    on_ranks(2, call_from_two_threads, results);
    struct pollfd failure = {-1, POLLIN, 0};
    OK(verbcore_group_descriptor(results[0], &failure.fd, &error));
    ASSERT(poll(&failure, 1, 60000) == 1);
    for (int i = 0; i < 2; i++) GIVES(VERBCORE_ERROR_DISCONNECTED, "of rank 1 cancelled", verbcore_group_barrier(results[i], &error));
    for (int i = 0; i < 2; i++) GIVES(VERBCORE_ERROR_DISCONNECTED, "rank 1", verbcore_group_close(results[i], &error));
}
