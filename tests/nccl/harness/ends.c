/* Connections and their memory, made and ended in the order of NCCL's proxy. */
#include "harness.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

void connect_ends(end *ends, int count) {
    struct { unsigned char handle[HANDLE_SIZE], after; void *listener; } setups[count];
    memset(setups, 0xa5, sizeof setups);
    for (int i = 0; i < count; i++) {
        ends[i] = (end){.sends = i % 2 == rank};
        if (ends[i].sends) continue;
        OK(net_listen(0, setups[i].handle, &setups[i].listener));
        CHECK(setups[i].listener != NULL && setups[i].after == 0xa5);
        tell(setups[i].handle, HANDLE_SIZE);
    }
    for (int i = 0; i < count; i++)
        if (ends[i].sends) hear(setups[i].handle, HANDLE_SIZE);

    /* One thread makes all the calls in turn, so one that waited for its peer would never return. */
    for (int missing = count; missing > 0; usleep(1000)) {
        for (int i = 0; i < count; i++) {
            void *offload = NULL;
            if (ends[i].comm) continue;
            if (ends[i].sends) OK(net_connect(0, setups[i].handle, &ends[i].comm));
            else OK(net->accept(setups[i].listener, &ends[i].comm, &offload));
            if (!ends[i].comm) continue;
            if (!ends[i].sends) OK(net->close_listen(setups[i].listener));
            CHECK(offload == NULL);
            missing--;
        }
    }
}

void give_memory(end *end, size_t size) {
    end->size = size;
    end->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(end->memory != MAP_FAILED);
    OK(net->reg_mr(end->comm, end->memory, size, PTR_HOST, &end->region));
}

/* The addresses stay taken, so that a later touch is sure to be fatal. */
void free_memory(end *end) {
    OK(net->dereg_mr(end->comm, end->region));
    CHECK(mmap(end->memory, end->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    end->memory = NULL;
}

void close_end(end *end) {
    if (end->memory) free_memory(end);
    OK(end->sends ? net->close_send(end->comm) : net->close_recv(end->comm));
}

void *send_one(end *end, size_t offset, size_t size, int tag) {
    void *request = NULL;
    OK(net_isend(end->comm, end->memory + offset, size, tag, end->region, &request));
    CHECK(request != NULL);
    return request;
}

void *receive_one(end *end, size_t offset, size_t size, int tag) {
    void *request = NULL, *data = end->memory + offset;
    OK(net_irecv(end->comm, 1, &data, &size, &tag, &end->region, &request));
    CHECK(request != NULL);
    return request;
}

result await_request(void *request, int *sizes) {
    for (int done = 0;; sched_yield()) {
        result outcome = net->test(request, &done, sizes);
        if (outcome != SUCCESS || done) return outcome;
    }
}

result await_connect(void *handle, void **comm) {
    for (;; usleep(1000)) {
        result outcome = net_connect(0, handle, comm);
        if (outcome != SUCCESS || *comm) return outcome;
    }
}

/* No two words are alike, in one message or in two. */
static uint64_t word(uint64_t seed, size_t offset) {
    return ((seed + 1) << 32 | offset) * 0x9e3779b97f4a7c15u;
}

void fill(unsigned char *bytes, size_t length, uint64_t seed) {
    size_t at = 0;
    for (; at + 8 <= length; at += 8) memcpy(bytes + at, &(uint64_t){word(seed, at)}, 8);
    memcpy(bytes + at, &(uint64_t){~word(seed, at)}, length - at);
}

bool holds(const unsigned char *bytes, size_t length, uint64_t seed) {
    size_t at = 0;
    for (; at + 8 <= length; at += 8)
        if (memcmp(bytes + at, &(uint64_t){word(seed, at)}, 8) != 0) return false;
    return memcmp(bytes + at, &(uint64_t){~word(seed, at)}, length - at) == 0;
}
