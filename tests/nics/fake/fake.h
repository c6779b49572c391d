/* A libibverbs with one RoCE device, fake0, which moves real bytes between a process and those that it has forked.
 *
 * Load it with LD_PRELOAD. FAKE_NIC names its habits, and a wrong use of verbs ends the process.
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control.h"

#pragma GCC visibility push(hidden)

#define REQUIRE(condition) ((condition) ? (void)0 : misuse(__FILE__, __LINE__, #condition))
#define REFUSE(code) return errno = (code), NULL
/* The library's one lock, until the end of the block. */
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)

enum { MOST_OBJECTS = 1 << 16, GID_INDEX = 3, GRH = 40 };

/* device.c */
extern struct habits {
    uint32_t vendor, longest_message;
    /* Whether bytes land front to back, and whether it says so. */
    bool keeps_order, promises_order;
    /* mlx5: doorbell pages run out, CQs are pinned, and the processor copies short messages out of them. */
    bool is_mlx5;
    /* The most inline bytes, and what it does about more. */
    uint32_t most_inline;
    bool lowers_inline, ignores_inline, refuses_silently;
    bool lacks_uc, lacks_ud, lacks_dmabufs, is_efa;
} habits;
extern pthread_mutex_t lock;
void unlock(int *held);
_Noreturn void misuse(const char *file, int line, const char *what);
void count(const char *name);
/* Counts against FAKE_MEMLOCK. Returns false if there is no room. */
bool pin(long bytes);
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* memory.c */
typedef struct {
    struct ibv_mr mr;
    uint64_t iova;
    unsigned char *bytes;
    unsigned access;
    bool is_gpu;
} region;
/* The region that has these bytes and rights, or NULL. */
region *find_region(struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length, unsigned access);
void dma_read(region *from, uint64_t address, void *into, size_t length);
void dma_write(region *to, uint64_t address, const void *bytes, size_t length);

/* queues.c */
typedef struct { uint64_t id; struct ibv_sge sge; } receive;
typedef struct {
    struct ibv_qp qp;
    struct ibv_qp_cap cap;
    uint32_t peer, source_gid, qkey, access, sends;
    receive *receives;
    uint32_t first_receive, receive_count;
} queue_pair;
queue_pair *find_qp(uint32_t number);
void complete(struct ibv_cq *cq, struct ibv_wc completion);
void fail_qp(queue_pair *qp);
int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *into);
int arm_cq(struct ibv_cq *cq, int solicited_only);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);

/* wire.c */
/* The top byte of this process's QPNs. */
extern uint32_t slot;
void start_wire(void), stop_wire(void);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);

#pragma GCC visibility pop
