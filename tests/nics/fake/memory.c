/* Regions, a GPU, and the NIC's way to their bytes. */
#include "fake.h"

#include <sys/mman.h>
#include <sys/stat.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

enum { MOST_ALLOCATIONS = 1024 };

typedef struct held_write {
    struct held_write *next;
    unsigned char *to;
    size_t length;
    unsigned char bytes[];
} held_write;

/* A key is a place in this table, and is not used again. */
static region *regions[MOST_OBJECTS];
static uint32_t last_key;
static struct allocation { fake_gpu_memory memory; ino_t inode; } allocations[MOST_ALLOCATIONS];
static int allocation_count;
static bool holds_writes;
static held_write *first_held, **after_held = &first_held;

fake_gpu_memory fake_gpu_allocate(size_t length) {
    LOCKED;
    struct stat file;
    fake_gpu_memory memory = {.length = length, .dmabuf = memfd_create("gpu", MFD_CLOEXEC)};
    REQUIRE(allocation_count < MOST_ALLOCATIONS && ftruncate(memory.dmabuf, length) == 0 && fstat(memory.dmabuf, &file) == 0);
    memory.address = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory.view = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, memory.dmabuf, 0);
    REQUIRE(memory.address != MAP_FAILED && memory.view != MAP_FAILED);
    allocations[allocation_count++] = (struct allocation){memory, file.st_ino};
    return memory;
}

static void land_held_writes(void) {
    for (held_write *write; (write = first_held); free(write)) {
        memcpy(write->to, write->bytes, write->length);
        first_held = write->next;
    }
    after_held = &first_held;
}

void fake_gpu_free(fake_gpu_memory memory) {
    LOCKED;
    land_held_writes();
    REQUIRE(mmap(memory.view, memory.length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}

void fake_gpu_hold_writes(void) {
    LOCKED;
    holds_writes = true;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, unsigned char *bytes, size_t length, uint64_t iova, unsigned access,
                                 bool is_gpu) {
    if (!is_gpu && !pin(length)) REFUSE(ENOMEM);
    if (access & IBV_ACCESS_RELAXED_ORDERING) count("relaxed regions");
    if (access & IBV_ACCESS_RELAXED_ORDERING) trace("fake0: a region has relaxed ordering\n");
    REQUIRE(++last_key < MOST_OBJECTS);
    region *new = regions[last_key] = malloc(sizeof *new);
    struct ibv_mr mr = {.context = pd->context, .pd = pd, .length = length, .lkey = last_key, .rkey = last_key};
    *new = (region){mr, iova, bytes, access, is_gpu};
    return &new->mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned flags) {
    LOCKED;
    for (int at = 0; at < allocation_count; at++) {
        fake_gpu_memory *gpu = &allocations[at].memory;
        size_t offset = (uintptr_t)start - (uintptr_t)gpu->address;
        if (offset >= gpu->length) continue;
        if (length > gpu->length - offset || access("/sys/module/nvidia_peermem/version", F_OK) != 0) REFUSE(EFAULT);
        return add_region(pd, gpu->view + offset, length, iova, flags, true);
    }
    return add_region(pd, start, length, iova, flags, false);
}

/* These two are older than the optional flags. */
struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, int access) {
    REQUIRE(!(access & IBV_ACCESS_OPTIONAL_RANGE));
    return ibv_reg_mr_iova2(pd, start, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access) {
    return ibv_reg_mr_iova(pd, start, length, (uintptr_t)start, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int dmabuf, int access) {
    LOCKED;
    struct stat file;
    if (habits.lacks_dmabufs) REFUSE(EOPNOTSUPP);
    if (fstat(dmabuf, &file) != 0) REFUSE(EBADF);
    for (int at = 0; at < allocation_count; at++) {
        fake_gpu_memory *gpu = &allocations[at].memory;
        bool fits = offset <= gpu->length && length <= gpu->length - offset && (offset - iova) % getpagesize() == 0;
        if (allocations[at].inode == file.st_ino && fits) return add_region(pd, gpu->view + offset, length, iova, access, true);
    }
    REFUSE(EINVAL);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    LOCKED;
    if (!regions[mr->lkey]->is_gpu) pin(-mr->length);
    regions[mr->lkey] = NULL;
    return free(mr), 0;
}

region *find_region(struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length, unsigned access) {
    region *found = key < MOST_OBJECTS ? regions[key] : NULL;
    if (!found || found->mr.pd != pd || (found->access & access) != access) return NULL;
    return address - found->iova <= found->mr.length && length <= found->mr.length - (address - found->iova) ? found : NULL;
}

void dma_read(region *from, uint64_t address, void *into, size_t length) {
    if (from->is_gpu) land_held_writes();
    memcpy(into, from->bytes + (address - from->iova), length);
}

/* Aligned words land whole, and front to back. */
static void place_in_order(volatile unsigned char *to, const unsigned char *bytes, size_t length) {
    for (size_t at = 0; at < length;) {
        uint64_t word;
        if ((uintptr_t)(to + at) % 8 != 0 || length - at < 8) to[at] = bytes[at], at++;
        else memcpy(&word, bytes + at, 8), __atomic_store_n((uint64_t *)(to + at), word, __ATOMIC_RELEASE), at += 8;
    }
}

/* The places of LL's and LL128's flags land before the rest, by FAKE_GAP microseconds or 100. */
static void place_flags_first(volatile unsigned char *to, const unsigned char *bytes, size_t length) {
    for (size_t at = 0; at < length && at < 4096; at++)
        if ((uintptr_t)(to + at) % 8 >= 4 || (uintptr_t)(to + at) % 128 >= 120) to[at] = bytes[at];
    if (length > 1024) usleep(getenv("FAKE_GAP") ? atoi(getenv("FAKE_GAP")) : 100);
    memcpy((void *)to, bytes, length);
}

void dma_write(region *to, uint64_t address, const void *bytes, size_t length) {
    unsigned char *place = to->bytes + (address - to->iova);
    /* A promise does not hold under relaxed ordering. */
    bool is_ordered = habits.keeps_order && !(habits.promises_order && to->access & IBV_ACCESS_RELAXED_ORDERING);
    if (to->is_gpu && holds_writes) {
        held_write *write = *after_held = malloc(sizeof *write + length);
        *write = (held_write){.to = place, .length = length};
        memcpy(write->bytes, bytes, length);
        after_held = &write->next;
    } else {
        (is_ordered ? place_in_order : place_flags_first)(place, bytes, length);
    }
}
