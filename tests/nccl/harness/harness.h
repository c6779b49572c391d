/* What the scenarios share. Each runs in two processes, which are ranks 0 and 1. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "../../nics/fake/control.h"
#include "nccl.h"

enum { GROUP = 8 };

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == SUCCESS)
/* The call gives this result, and logs a warning with these words. */
#define REFUSED(call, expected, words) (CHECK((call) == (expected)), CHECK(was_warned(words)))
/* A function of the fake libibverbs, which must be loaded. */
#define FAKE(name) (CHECK(has_fake()), (typeof(&name))dlsym(RTLD_DEFAULT, #name))

/* ranks.c */
extern int rank;
/* Rank 1's process, in rank 0, if both are on this machine. */
extern pid_t child;
_Noreturn void fail(const char *file, int line, const char *what);
void fork_ranks(void);
void meet_rank(int own_rank, const char *address);
void tell(const void *bytes, size_t length);
void hear(void *bytes, size_t length);
bool can_hear(void);
void barrier(void);
/* Waits until rank 1 has stopped or ended, and returns its status. */
int await_child(void);

/* plugin.c: one set of calls for all versions, as NCCL has. */
extern int version;
extern const table *net;
result load(const char *path);
void unload(void);
/* Finalizes the context, which the calls below go on using. Another stays open. */
void outlive_context(void);
/* Whether this thread's latest warning has these words. It is then forgotten. */
bool was_warned(const char *words);
properties_v12 properties_of(int device);
result net_listen(int device, void *handle, void **listener);
result net_connect(int device, void *handle, void **comm);
result net_isend(void *comm, void *data, size_t size, int tag, void *region, void **request);
result net_irecv(void *comm, int n, void **data, size_t *sizes, int *tags, void **regions, void **request);

/* ends.c */
typedef struct {
    bool sends;
    void *comm, *region;
    /* Where the harness has the bytes, and where the plugin is told that they are. They differ for a GPU's. */
    unsigned char *memory, *address;
    size_t size;
    fake_gpu_memory gpu;
    bool owns_memory;
} end;
bool has_fake(void);
/* Makes connections side by side. Rank 0 sends on the even ones, and rank 1 on the odd ones. */
void connect_ends(end *ends, int count);
/* The variable MEMORY may ask for a GPU's, as `peer` or `dmabuf`. */
void give_memory(end *end, size_t size);
/* Registers some of another end's memory. */
void share_memory(end *own, const end *other, size_t offset, size_t size);
/* The addresses stay taken, so that a later touch is sure to be fatal. */
void release_memory(end *end);
/* Deregisters it, and releases it if it is its own. */
void free_memory(end *end);
void close_end(end *end);
/* These post one buffer, which the plugin must take at once. */
void *send_one(end *end, size_t offset, size_t size, int tag);
void *receive_one(end *end, size_t offset, size_t size, int tag);
/* These follow a receive that is complete, and wait until a GPU sees its bytes. */
void flush(end *end, int count, void **data, int *sizes, void **regions);
void flush_one(end *end, size_t offset, int size);
/* These call until there is an outcome. */
result await_request(void *request, int *sizes);
result await_connect(void *handle, void **comm);
void fill(unsigned char *bytes, size_t length, uint64_t seed);
bool holds(const unsigned char *bytes, size_t length, uint64_t seed);

/* traffic.c */
void exchange(void), exchange_all_large(void), full_depth(void), running_ahead(void), one_message(void);
void outlived_context(void);
/* flags.c */
void ll_flags(void), ll128_flags(void);
/* sharing.c */
void many_connections(void), shared_registrations(void), gpu_messages(void), nested_registrations(void);
/* user_buffers.c */
void user_buffers(void), own_connection(void);
/* speed.c */
void speed(void);
/* faults.c */
void dead_peer(void), stopped_peer(void), paused_peer(void), silent_listener(void), late_accept(void), too_large(void);
void bad_handles(void), bad_arguments(void), aborted(void), abandoned_peer(void);
void rival_calls(void), early_exit(void);
