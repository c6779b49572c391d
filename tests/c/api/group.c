// Three ranks, as threads, run each collective out of place and in place.
#include <pthread.h>

#include "test.h"

enum { RANKS = 3 };
static char coordinator[VERBCORE_ADDRESS_SIZE];

#define SAME(array, ...) ASSERT(memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})) == 0)

static void *run_rank(void *argument) {
    verbcore_launch launch = {.size = sizeof launch, .coordinator = coordinator, .rank = *(uint32_t *)argument, .ranks = RANKS};
    verbcore_channel_options patient = {.size = sizeof patient, .timeout = VERBCORE_MS(60000)};
    verbcore_options options = {.size = sizeof options, .device = "soft", .timeout = VERBCORE_MS(60000), .channel = &patient};
    verbcore_group *group;
    uint32_t rank, ranks, type = VERBCORE_TYPE_I32;
    OK(verbcore_group_join(&launch, &options, &group, &error));
    OK(verbcore_group_query(group, &rank, &ranks, &error));
    OK(verbcore_group_set_timeout(group, options.timeout, &error));
    ASSERT(rank == launch.rank && ranks == RANKS);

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

    GIVES(VERBCORE_ERROR_INVALID, "overlap",
          verbcore_group_all_reduce(group, own, &own[1], 2, type, VERBCORE_REDUCTION_SUM, &error));
    GIVES(VERBCORE_ERROR_INVALID, "too long", verbcore_group_all_gather(group, NULL, out, SIZE_MAX / 2, type, &error));
    OK(verbcore_group_reduce_scatter(group, own, &own[rank], 1, type, VERBCORE_REDUCTION_MIN, &error));
    OK(verbcore_group_all_gather(group, &own[rank], own, 1, type, &error));
    OK(verbcore_group_all_reduce(group, NULL, own, 3, type, VERBCORE_REDUCTION_SUM, &error));
    SAME(own, 0, 3, 6);

    if (rank == 0) OK(verbcore_group_send(group, &(int32_t){-5}, 1, type, 1, &error));
    if (rank == 1) OK(verbcore_group_receive(group, out, 1, type, 0, &error));
    if (rank == 1) SAME(out, -5);
    OK(verbcore_group_barrier(group, &error));
    OK(verbcore_group_close(group, &error));
    GIVES(VERBCORE_ERROR_STALE, "closed", verbcore_group_cancel(group, &error));
    return NULL;
}

void test_group(void) {
    verbcore_listener *free_port;
    OK(verbcore_listener_bind("127.0.0.1:0", NULL, &free_port, &error));
    OK(verbcore_listener_address(free_port, coordinator, sizeof coordinator, &error));
    OK(verbcore_listener_close(free_port, &error));
    pthread_t threads[RANKS];
    uint32_t ranks[RANKS] = {0, 1, 2};
    for (int i = 0; i < RANKS; i++) pthread_create(&threads[i], NULL, run_rank, &ranks[i]);
    for (int i = 0; i < RANKS; i++) pthread_join(threads[i], NULL);
}
