/* A benchmark, and no test: a ping-pong of 8 bytes, and a stream of NCCL's usual slices. */
#include "harness.h"

#include <time.h>

enum { ROUND_TRIPS = 20000, SLICE = 512 << 10, SLICES = 2000, DEPTH = 8 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

void speed(void) {
    end ends[2], *out = &ends[rank], *in = &ends[!rank];
    void *requests[DEPTH];
    connect_ends(ends, 2);
    for (int i = 0; i < 2; i++) give_memory(&ends[i], DEPTH * SLICE);
    barrier();
    double start = now();
    for (int i = 0; i < ROUND_TRIPS; i++) {
        void *receive = receive_one(in, 0, 8, 0);
        if (rank == 1) OK(await_request(receive, NULL));
        OK(await_request(send_one(out, 0, 8, 0), NULL));
        if (rank == 0) OK(await_request(receive, NULL));
    }
    double middle = now();
    for (int i = 0; i < SLICES + DEPTH; i++) {
        if (i >= DEPTH) OK(await_request(requests[i % DEPTH], NULL));
        if (i < SLICES) requests[i % DEPTH] = (rank == 0 ? send_one : receive_one)(&ends[0], i % DEPTH * SLICE, SLICE, 0);
    }
    if (rank == 0)
        printf("round trip %.1f us, stream %.2f GB/s\n", (middle - start) / ROUND_TRIPS * 1e6, 1e-9 * SLICE * SLICES / (now() - middle));
    for (int i = 0; i < 2; i++) close_end(&ends[i]);
}
