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
enum { MISTAKES = 9 };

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
