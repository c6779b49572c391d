/* LL and LL128. A thread stands in for the GPU: it polls flags in the receive buffer, and never waits for `test`. */
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* As in NCCL, the steps take turns in a few slots, which nobody clears. */
enum { SLOTS = 8, SLOT_SIZE = 96 << 10, STEPS = 200, WORDS_IN_128 = 16 };

static end own;
static bool is_ll128;
static atomic_int steps_read;

static size_t size_of(int step) {
    static const size_t SIZES[] = {128, 2048, 4096 + 128, 8192, SLOT_SIZE};
    return SIZES[step % (sizeof SIZES / sizeof *SIZES)];
}

static size_t offset_of(int step) {
    return (size_t)(step % SLOTS) * SLOT_SIZE;
}

/* Under LL each word has its flag in its upper half. Under LL128 each 16th word is the flag of those before it. */
static uint64_t word_at(int step, size_t index) {
    uint64_t flag = step + 1, data = (flag << 32 | index) * 0x9e3779b97f4a7c15u;
    if (!is_ll128) return flag << 32 | data >> 32;
    return index % WORDS_IN_128 == WORDS_IN_128 - 1 ? flag : data;
}

static void *gpu(void *unused) {
    size_t line = is_ll128 ? WORDS_IN_128 : 1;
    for (int step = 0; step < STEPS; steps_read = ++step) {
        uint64_t *words = (uint64_t *)(own.memory + offset_of(step)), last;
        for (size_t end = line; end <= size_of(step) / 8; end += line) {
            while ((last = __atomic_load_n(&words[end - 1], __ATOMIC_ACQUIRE)) >> (is_ll128 ? 0 : 32) != step + 1u) sched_yield();
            bool data_came_before_its_flag = last == word_at(step, end - 1);
            for (size_t at = end - line; at < end - 1; at++)
                data_came_before_its_flag &= __atomic_load_n(&words[at], __ATOMIC_RELAXED) == word_at(step, at);
            CHECK(data_came_before_its_flag);
        }
    }
    return unused;
}

static void *post(int step) {
    if (!own.sends) return receive_one(&own, offset_of(step), SLOT_SIZE, 0);
    for (size_t at = 0; at < size_of(step) / 8; at++) ((uint64_t *)(own.memory + offset_of(step)))[at] = word_at(step, at);
    return send_one(&own, offset_of(step), size_of(step), 0);
}

static void run_protocol(void) {
    void *requests[SLOTS];
    pthread_t thread;
    give_memory(&own, SLOTS * SLOT_SIZE);
    steps_read = own.sends ? STEPS : 0;
    CHECK(own.sends || pthread_create(&thread, NULL, gpu, NULL) == 0);
    for (int posted = 0, tested = 0, done, size; tested < STEPS; sched_yield()) {
        if (posted < STEPS && posted < tested + SLOTS && posted < steps_read + SLOTS)
            requests[posted % SLOTS] = post(posted), posted++;
        if (tested == posted) continue;
        OK(net->test(requests[tested % SLOTS], &done, &size));
        CHECK(!done || size == (int)size_of(tested++));
    }
    CHECK(own.sends || pthread_join(thread, NULL) == 0);
    free_memory(&own);
}

void ll_flags(void) {
    connect_ends(&own, 1);
    run_protocol();
    close_end(&own);
}

void ll128_flags(void) {
    is_ll128 = true;
    ll_flags();
}
