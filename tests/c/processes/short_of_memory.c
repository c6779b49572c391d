// A send with no room for its copy fails and sends nothing. A receive into a new buffer does not take twice its size.
#include "pair.h"

#include <sys/resource.h>

enum { SIZE = (128 << 20) + 5 };

static void receive_one(void) {
    verbcore_connection *connection = call_parent(NULL);
    uint8_t *message = malloc(SIZE);
    size_t length;
    struct rusage usage;
    OK(verbcore_connection_receive(connection, message, SIZE, &length, &error));
    ASSERT(length == SIZE && getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < SIZE / 1024 * 3 / 2);
    for (size_t at = 0; at < SIZE; at++) ASSERT(message[at] == at % 251);
    OK(verbcore_connection_close(connection, &error));
}

static rlim_t address_space(void) {
    unsigned long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    ASSERT(file != NULL && fscanf(file, "%lu", &pages) == 1 && fclose(file) == 0);
    return pages * (rlim_t)getpagesize();
}

int main(void) {
    start_child(receive_one);
    verbcore_connection *connection = accept_child(NULL);
    uint8_t *message = calloc(SIZE, 1);
    struct rlimit usual;
    ASSERT(message != NULL && getrlimit(RLIMIT_AS, &usual) == 0);
    ASSERT(setrlimit(RLIMIT_AS, &(struct rlimit){address_space() + SIZE / 4, usual.rlim_max}) == 0);
    GIVES(VERBCORE_ERROR_SYSTEM, "copy a message", verbcore_connection_send(connection, message, SIZE, &error));
    ASSERT(setrlimit(RLIMIT_AS, &usual) == 0);

    for (size_t at = 0; at < SIZE; at++) message[at] = (uint8_t)(at % 251);
    OK(verbcore_connection_send(connection, message, SIZE, &error));
    OK(verbcore_connection_close(connection, &error));
    ASSERT(await_child() == 0);
    return 0;
}
