/* What the releases of NCCL that use version 8 do with a buffer from ncclCommRegister. */
#include "harness.h"

#include <sched.h>

enum { CHUNK = 4096, SIZE = 3 * CHUNK + 100 };

/* The rank that has registered its buffer offers all that is left. The other goes through its own in chunks. */
static void transfer(end *end, bool is_registered, uint64_t seed) {
    if (end->sends) fill(end->memory, SIZE, seed);
    for (int done = 0, moved; done < SIZE; done += moved) {
        int left = SIZE - done, chunk = left < CHUNK ? left : CHUNK;
        OK(await_request((end->sends ? send_one : receive_one)(end, done, is_registered ? left : chunk, 0), &moved));
        CHECK(moved == chunk);
        /* NCCL has moved its pointer on before it flushes. */
        if (!end->sends) flush_one(end, is_registered && moved < left ? done + moved : done, moved);
    }
    CHECK(holds(end->memory, SIZE, seed));
}

void user_buffers(void) {
    end end;
    connect_ends(&end, 1);
    give_memory(&end, SIZE);
    transfer(&end, !end.sends, 1);
    transfer(&end, end.sends, 2);
    close_end(&end);
}

/* NCCL registers such a buffer on a connection from the rank to itself. */
void own_connection(void) {
    unsigned char handle[HANDLE_SIZE];
    void *listener;
    end out = {.sends = true}, in = {.sends = false};
    OK(net_listen(0, handle, &listener));
    for (; !out.comm || !in.comm; sched_yield()) {
        if (!out.comm) OK(net_connect(0, handle, &out.comm));
        if (!in.comm) OK(net->accept(listener, &in.comm, NULL));
    }
    OK(net->close_listen(listener));
    give_memory(&out, SIZE), give_memory(&in, SIZE);
    fill(out.memory, SIZE, 0);
    void *receive = receive_one(&in, 0, SIZE, 0);
    OK(await_request(send_one(&out, 0, SIZE, 0), NULL));
    OK(await_request(receive, NULL));
    flush_one(&in, 0, SIZE);
    CHECK(holds(in.memory, SIZE, 0));
    close_end(&out), close_end(&in);
}
