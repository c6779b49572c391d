// Built with the first release's header, which is beside it. The library must read no field that is newer.
#include "../api/test.h"

// It would clash with the type of a later header.
typedef int verbcore_reactor;

int main(void) {
    verbcore_options *options = malloc(2 * sizeof *options);
    // Neither its padding nor what follows it is zero.
    memset(options, 0xff, 2 * sizeof *options);
    memset(options, 0, offsetof(verbcore_options, max_connections) + sizeof options->max_connections);
    options->size = sizeof *options;
    options->device = "soft";

    verbcore_node *a, *b;
    verbcore_identity name_a = {1, "a"}, name_b = {1, "b"}, from;
    char address[VERBCORE_ADDRESS_SIZE], text[6];
    size_t length;
    OK(verbcore_node_bind("127.0.0.1:0", &name_a, options, &a, &error));
    OK(verbcore_node_bind("127.0.0.1:0", &name_b, options, &b, &error));
    OK(verbcore_node_address(b, address, sizeof address, &error));
    OK(verbcore_node_add_peer(a, &name_b, address, &error));
    OK(verbcore_node_send(a, &name_b, "hello", 6, &error));
    OK(verbcore_node_receive(b, &from, text, sizeof text, &length, &error));
    ASSERT(length == 6 && strcmp(text, "hello") == 0);
    OK(verbcore_node_drain(a, &error));
    OK(verbcore_node_close(a, &error));
    OK(verbcore_node_close(b, &error));
    free(options);
    return 0;
}
