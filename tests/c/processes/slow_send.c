// A message's pages come in slowly, as from a mapped file. The sender's reactor must answer peers during the copy,
// or they would take it for dead. Here the pages are slow until it has answered a whole handshake.
#include "pair.h"

#include <poll.h>
#include <sys/mman.h>

enum { PIECE = 256 << 10, PIECES = 128, SIZE = PIECE * PIECES };

static char *message;
static volatile sig_atomic_t faults, was_answered;

static void page_in(int number, siginfo_t *fault, void *context) {
    (void)number, (void)context;
    size_t offset = (size_t)((char *)fault->si_addr - message);
    if (offset >= SIZE || (faults++ == 0 && write(stream, "", 1) != 1)) abort();
    if (!was_answered) was_answered = poll(&(struct pollfd){stream, POLLIN, 0}, 1, 200) == 1;
    mprotect(message + offset / PIECE * PIECE, PIECE, PROT_READ);
}

static void call_during_copy(void) {
    verbcore_connection *connection = call_parent(NULL);
    size_t length;
    ASSERT(read(stream, &(char){0}, 1) == 1);
    call_parent(NULL);
    ASSERT(write(stream, "", 1) == 1);
    OK(verbcore_connection_receive(connection, malloc(SIZE), SIZE, &length, &error));
    ASSERT(length == SIZE);
    OK(verbcore_connection_close(connection, &error));
}

int main(void) {
    start_child(call_during_copy);
    verbcore_connection *connection = accept_child(NULL);
    ASSERT((message = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
    ASSERT(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = page_in, .sa_flags = SA_SIGINFO}, NULL) == 0);
    OK(verbcore_connection_send(connection, message, SIZE, &error));
    ASSERT(faults == PIECES && was_answered);
    OK(verbcore_connection_close(connection, &error));
    ASSERT(await_child() == 0);
    return 0;
}
