/* Connections and their memory, made and ended in the order of NCCL's proxy. */
#include "harness.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

void connect_ends(end *ends, int count) {
    struct { unsigned char handle[HANDLE_SIZE], after; void *listener; } setups[count], theirs[count];
    memset(setups, 0xa5, sizeof setups);
    for (int i = 0; i < count; i++) {
        ends[i] = (end){.sends = i % 2 == rank};
        if (ends[i].sends) continue;
        OK(net_listen(0, setups[i].handle, &setups[i].listener));
        CHECK(setups[i].listener != NULL && setups[i].after == 0xa5);
    }
    if (rank == 0) tell(setups, sizeof setups);
    hear(theirs, sizeof theirs);
    if (rank == 1) tell(setups, sizeof setups);
    for (int i = 0; i < count; i++)
        if (ends[i].sends) setups[i] = theirs[i];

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

bool has_fake(void) {
    return dlsym(RTLD_DEFAULT, "fake_count") != NULL;
}

static bool is_memory(const char *kind) {
    return getenv("MEMORY") && strcmp(getenv("MEMORY"), kind) == 0;
}

/* As NCCL does, it gives the offset of a whole page, and closes the descriptor at once. */
static void register_memory(end *end) {
    if (!is_memory("dmabuf"))
        return OK(net->reg_mr(end->comm, end->address, end->size, end->gpu.length ? PTR_CUDA : PTR_HOST, &end->region));
    int descriptor = dup(end->gpu.dmabuf);
    uint64_t offset = (end->address - end->gpu.address) / getpagesize() * getpagesize();
    OK(net->reg_mr_dma_buf(end->comm, end->address, end->size, PTR_CUDA, offset, descriptor, &end->region));
    close(descriptor);
}

void give_memory(end *end, size_t size) {
    end->size = size, end->owns_memory = true;
    if (is_memory("peer") || is_memory("dmabuf")) {
        end->gpu = FAKE(fake_gpu_allocate)(size);
        end->memory = end->gpu.view, end->address = end->gpu.address;
    } else {
        end->memory = end->address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(end->memory != MAP_FAILED);
    }
    register_memory(end);
}

void share_memory(end *own, const end *other, size_t offset, size_t size) {
    own->memory = other->memory + offset, own->address = other->address + offset;
    own->size = size, own->gpu = other->gpu, own->owns_memory = false;
    register_memory(own);
}

void release_memory(end *end) {
    if (end->gpu.length) FAKE(fake_gpu_free)(end->gpu), close(end->gpu.dmabuf);
    else CHECK(mmap(end->memory, end->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}

void free_memory(end *end) {
    OK(net->dereg_mr(end->comm, end->region));
    if (end->owns_memory) release_memory(end);
    end->memory = NULL;
}

void close_end(end *end) {
    if (end->memory) free_memory(end);
    OK(end->sends ? net->close_send(end->comm) : net->close_recv(end->comm));
}

void *send_one(end *end, size_t offset, size_t size, int tag) {
    void *request = NULL;
    OK(net_isend(end->comm, end->address + offset, size, tag, end->region, &request));
    CHECK(request != NULL);
    return request;
}

void *receive_one(end *end, size_t offset, size_t size, int tag) {
    void *request = NULL, *data = end->address + offset;
    OK(net_irecv(end->comm, 1, &data, &size, &tag, &end->region, &request));
    CHECK(request != NULL);
    return request;
}

void flush(end *end, int count, void **data, int *sizes, void **regions) {
    void *request = end;
    int unchanged = -1;
    OK(net->iflush(end->comm, count, data, sizes, regions, &request));
    CHECK(request == NULL || end->gpu.length > 0);
    if (request) OK(await_request(request, &unchanged));
    CHECK(unchanged == -1);
}

void flush_one(end *end, size_t offset, int size) {
    flush(end, 1, (void *[]){end->address + offset}, &size, &end->region);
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
