// Two processes on loopback, with a stream between them that is not verbcore's.
#pragma once
#define _GNU_SOURCE
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../api/test.h"

static int stream;
static pid_t child;
static char address[VERBCORE_ADDRESS_SIZE];

// The child runs `work` once it has `address`, and exits.
static inline void start_child(void (*work)(void)) {
    int ends[2];
    ASSERT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && (child = fork()) >= 0);
    stream = ends[child == 0];
    close(ends[child != 0]);
    if (child != 0) return;
    ASSERT(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && recv(stream, address, sizeof address, MSG_WAITALL) == sizeof address);
    work();
    exit(0);
}

static inline void send_address(void) {
    ASSERT(write(stream, address, sizeof address) == sizeof address);
}

static inline int await_child(void) {
    int status;
    ASSERT(waitpid(child, &status, WUNTRACED) == child);
    return status;
}

// The acceptor stays open.
static inline verbcore_connection *accept_child(const verbcore_options *options) {
    verbcore_acceptor *acceptor;
    verbcore_connection *connection;
    OK(verbcore_acceptor_bind("127.0.0.1:0", options, &acceptor, &error));
    OK(verbcore_acceptor_address(acceptor, address, sizeof address, &error));
    send_address();
    OK(verbcore_acceptor_accept(acceptor, &connection, &error));
    return connection;
}

static inline verbcore_connection *call_parent(const verbcore_options *options) {
    verbcore_connection *connection;
    OK(verbcore_connection_connect(address, options, &connection, &error));
    return connection;
}
