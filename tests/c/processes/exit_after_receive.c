// A process exits right after its last receive, and closes nothing. Its sender must still hear that all arrived.
#include "pair.h"

enum { ROUNDS = 20 };

static char message[1000000];
static size_t size;
static verbcore_options options = {.size = sizeof options};

// The ping-pong makes the last ACK a held one.
static void receive_and_exit(void) {
    verbcore_connection *connection = call_parent(&options);
    for (int round = 0; round <= ROUNDS; round++) {
        if (round > 0) OK(verbcore_connection_send(connection, "", 1, &error));
        OK(verbcore_connection_receive(connection, message, size, &size, &error));
    }
}

int main(void) {
    for (int trial = 0; trial < 12; trial++) {
        size = trial % 2 ? sizeof message : 8;
        options.flags = trial % 4 < 2 ? 0 : VERBCORE_NO_THREAD;
        start_child(receive_and_exit);
        verbcore_connection *connection = accept_child(NULL);
        for (int round = 0; round <= ROUNDS; round++) {
            if (round > 0) OK(verbcore_connection_receive(connection, message, 1, &(size_t){0}, &error));
            OK(verbcore_connection_send(connection, message, size, &error));
        }
        ASSERT(await_child() == 0);
        OK(verbcore_connection_drain(connection, &error));
    }
    return 0;
}
