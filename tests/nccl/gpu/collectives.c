// Two ranks of real NCCL on one GPU. Each claims another host, so all their traffic takes the network plugin.
#define _POSIX_C_SOURCE 200809L
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 2, ROUNDS = 20, MOST = 4 << 20 };
// Under its defaults, NCCL sends the short ones with LL.
static const size_t counts[] = {1, 7, 256, 1000, 4096, 65537, 1 << 20, MOST};

#define CHECK(call, text) \
    do { \
        int code = (call); \
        if (code != 0) fprintf(stderr, "%s: %s\n", #call, text(code)), exit(1); \
    } while (0)
#define CUDA(call) CHECK(call, cudaGetErrorString)
#define NCCL(call) CHECK(call, ncclGetErrorString)

// Each round has other values, so a stale one shows.
static uint32_t value(int rank, uint32_t round, size_t index) {
    return (uint32_t)(index + 1) * 2654435761u + round * 40503u + (uint32_t)rank * 977u;
}

static uint32_t host[MOST];

// Returns how many elements are wrong after an all-reduce, or after the two ranks swap their inputs.
static size_t run_once(ncclComm_t comm, int rank, uint32_t *input, uint32_t *output, size_t count, uint32_t round) {
    int swaps = round % 2, other = 1 - rank;
    for (size_t i = 0; i < count; i++) host[i] = value(rank, round, i);
    CUDA(cudaMemcpy(input, host, count * sizeof *host, cudaMemcpyHostToDevice));
    if (swaps) {
        NCCL(ncclGroupStart());
        NCCL(ncclSend(input, count, ncclUint32, other, comm, 0));
        NCCL(ncclRecv(output, count, ncclUint32, other, comm, 0));
        NCCL(ncclGroupEnd());
    } else {
        NCCL(ncclAllReduce(input, output, count, ncclUint32, ncclSum, comm, 0));
    }
    CUDA(cudaMemcpy(host, output, count * sizeof *host, cudaMemcpyDeviceToHost));
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) wrong += host[i] != value(other, round, i) + (swaps ? 0 : value(rank, round, i));
    return wrong;
}

static int run_rank(int rank, const int id_pipe[2]) {
    setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
    ncclUniqueId id;
    if (rank == 0) NCCL(ncclGetUniqueId(&id));
    if ((rank ? read(id_pipe[0], &id, sizeof id) : write(id_pipe[1], &id, sizeof id)) != sizeof id) return 1;

    ncclComm_t comm;
    uint32_t *input, *output, round = 0;
    CUDA(cudaMalloc((void **)&input, sizeof host));
    CUDA(cudaMalloc((void **)&output, sizeof host));
    NCCL(ncclCommInitRank(&comm, RANKS, id, rank));
    size_t wrong = 0;
    for (size_t size = 0; size < sizeof counts / sizeof *counts; size++) {
        for (int i = 0; i < ROUNDS; i++) wrong += run_once(comm, rank, input, output, counts[size], round++);
        if (rank == 0) fprintf(stderr, "rank 0 has done the length %zu\n", counts[size]);
    }
    NCCL(ncclCommDestroy(comm));
    printf("rank %d: %zu wrong elements in %u operations\n", rank, wrong, round);
    return wrong != 0;
}

int main(void) {
    int id_pipe[2], status;
    if (pipe(id_pipe) != 0) return 1;
    // CUDA does not survive a fork, so this comes first.
    pid_t second = fork();
    // If the first rank fails, the second would wait for it for ever, and hold the GPU.
    if (second == 0) return prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || run_rank(1, id_pipe);
    return second < 0 || run_rank(0, id_pipe) || waitpid(second, &status, 0) != second || status != 0;
}
