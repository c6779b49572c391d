/* What connections share, and what a message costs. Only the fake libibverbs can count that. */
#include "harness.h"

#include <unistd.h>

static long count(const char *name) {
    return FAKE(fake_count)(name);
}

/* All of them register one buffer, as with NCCL's shared buffers, and each carries one message. */
void many_connections(void) {
    enum { COUNT = 500, PLACE = 1000 };
    static end ends[COUNT];
    static void *requests[COUNT];
    bool counts = has_fake();
    long contexts = counts ? count("contexts") : 0, queries = counts ? count("GID queries") : 0;
    connect_ends(ends, COUNT);
    give_memory(&ends[0], COUNT * PLACE);
    for (int i = 1; i < COUNT; i++) share_memory(&ends[i], &ends[0], 0, COUNT * PLACE);
    for (int i = 0; i < COUNT; i++) {
        if (ends[i].sends) fill(ends[i].memory + i * PLACE, PLACE, i);
        requests[i] = (ends[i].sends ? send_one : receive_one)(&ends[i], i * PLACE, PLACE, 0);
    }
    for (int i = 0; i < COUNT; i++) {
        OK(await_request(requests[i], NULL));
        if (!ends[i].sends) flush_one(&ends[i], i * PLACE, PLACE);
        CHECK(holds(ends[i].memory + i * PLACE, PLACE, i));
    }
    if (counts)
        printf("rank %d: %ld context, %ld registration, %ld SENDs, %ld WRITEs, %ld inline, %ld READs, %ld GID queries each\n",
               rank, count("contexts") - contexts, count("relaxed regions"), count("SENDs"), count("WRITEs with immediate"),
               count("inline sends"), count("READs"), (count("GID queries") - queries) / COUNT);
    for (int i = COUNT - 1; i >= 0; i--) close_end(&ends[i]);
}

static void carry(end *end, size_t size, uint64_t seed) {
    if (end->sends) fill(end->memory, size, seed);
    OK(await_request((end->sends ? send_one : receive_one)(end, 0, size, 0), NULL));
    if (!end->sends) flush_one(end, 0, size);
    CHECK(holds(end->memory, size, seed));
}

/* It needs a NIC on which NCCL's memory, and no other, has relaxed ordering. */
void shared_registrations(void) {
    size_t page = getpagesize();
    end ends[2], other;
    connect_ends(ends, 2);
    give_memory(&ends[0], 4 * page);
    share_memory(&ends[1], &ends[0], page + 8, 100);
    CHECK(count("relaxed regions") == 1);
    carry(&ends[1], 100, 1);

    /* The part outlives the whole. The rest may be other pages by now, so it must be pinned anew. */
    OK(net->dereg_mr(ends[0].comm, ends[0].region));
    carry(&ends[1], 100, 2);
    other = (end){.comm = ends[0].comm, .sends = ends[0].sends};
    share_memory(&other, &ends[0], 3 * page + 5, 200);
    CHECK(count("relaxed regions") == 2);
    carry(&other, 200, 3);
    close_end(&other), close_end(&ends[1]), release_memory(&ends[0]);
}

/* A small region came first, and lies between the start of a large one and a part of that. */
void nested_registrations(void) {
    size_t page = getpagesize();
    end ends[3];
    connect_ends(ends, 3);
    give_memory(&ends[0], 4 * page);
    end whole = ends[0];
    OK(net->dereg_mr(whole.comm, whole.region));
    share_memory(&ends[1], &whole, page, page);
    share_memory(&ends[0], &whole, 0, 4 * page);
    long before = count("relaxed regions");
    share_memory(&ends[2], &whole, 3 * page, 100);
    CHECK(count("relaxed regions") == before);
    carry(&ends[2], 100, 1);
    for (int i = 0; i < 3; i++) close_end(&ends[i]);
    release_memory(&whole);
}

/* Each length that a driver would inline or copy. The GPU sees a message only after its flush. */
void gpu_messages(void) {
    end end;
    FAKE(fake_gpu_hold_writes)();
    connect_ends(&end, 1);
    give_memory(&end, 4096);
    for (size_t size = 1; size <= 300; size++) {
        int moved;
        fill(end.memory, size, size);
        if (!end.sends) end.memory[0]++;
        OK(await_request((end.sends ? send_one : receive_one)(&end, 0, size, 0), &moved));
        CHECK(moved == (int)size && holds(end.memory, size, size) == end.sends);
        if (!end.sends) flush_one(&end, 0, size);
        bool gpu_sees_it = holds(end.memory, size, size);
        CHECK(gpu_sees_it);
    }
    CHECK(count("READs") == (end.sends ? 0 : 300));
    close_end(&end);
}
