/* The two processes, and the stream between them that stands in for NCCL's bootstrap. */
#include "harness.h"

#include <netdb.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int rank;
pid_t child;
static int stream = -1;

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "rank %d, version %d: %s:%d: %s\n", rank, version, file, line, what);
    _exit(1);
}

void fork_ranks(void) {
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK((child = fork()) >= 0);
    rank = child == 0;
    CHECK(rank == 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    stream = pair[rank];
    close(pair[!rank]);
}

/* Rank 0 listens on the address, and rank 1 calls it. */
void meet_rank(int own_rank, const char *address) {
    struct addrinfo *at, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    CHECK(getaddrinfo(address, "18600", &hints, &at) == 0);
    rank = own_rank;
    while (stream < 0) {
        int on = 1, own = socket(at->ai_family, SOCK_STREAM, 0);
        if (rank == 0) {
            CHECK(setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
            CHECK(bind(own, at->ai_addr, at->ai_addrlen) == 0 && listen(own, 1) == 0);
            CHECK((stream = accept(own, NULL, NULL)) >= 0);
        } else if (connect(own, at->ai_addr, at->ai_addrlen) == 0) {
            stream = dup(own);
        } else {
            usleep(100000);
        }
        close(own);
    }
    freeaddrinfo(at);
}

void tell(const void *bytes, size_t length) {
    CHECK(send(stream, bytes, length, MSG_NOSIGNAL) == (ssize_t)length);
}

void hear(void *bytes, size_t length) {
    CHECK(recv(stream, bytes, length, MSG_WAITALL) == (ssize_t)length);
}

bool can_hear(void) {
    return recv(stream, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) >= 0;
}

void barrier(void) {
    char token = 0;
    tell(&token, 1);
    hear(&token, 1);
}

int await_child(void) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, WUNTRACED) == child);
    if (!WIFSTOPPED(status)) child = 0;
    return status;
}
