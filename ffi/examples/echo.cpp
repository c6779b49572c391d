// One process echoes another's messages.
//
//   cmake -B build && cmake --build build
//   build/echo listen 127.0.0.1:7500 &
//   build/echo connect 127.0.0.1:7500
#include <iostream>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "check.h"

using Message = std::vector<unsigned char>;

static std::optional<Message> receive(verbcore_connection *connection) {
    Message message;
    for (;;) {
        size_t length = 0;
        verbcore_error error;
        switch (verbcore_connection_receive(connection, message.data(), message.size(), &length, &error)) {
        case VERBCORE_OK: return message;
        case VERBCORE_END: return std::nullopt;
        case VERBCORE_ERROR_TOO_LONG: message.resize(length); break;
        default: std::cerr << error.message << '\n', exit(1);
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return std::cerr << "usage: echo listen|connect HOST:PORT\n", 2;
    verbcore_options options = VERBCORE_INIT(verbcore_options);
    options.key = "echo";
    options.key_length = 4;

    verbcore_connection *connection = nullptr;
    if (std::string_view(argv[1]) == "listen") {
        verbcore_acceptor *acceptor = nullptr;
        CHECK(verbcore_acceptor_bind(argv[2], &options, &acceptor, &error));
        CHECK(verbcore_acceptor_accept(acceptor, &connection, &error));
        CHECK(verbcore_acceptor_close(acceptor, &error));
        while (auto message = receive(connection)) {
            CHECK(verbcore_connection_send(connection, message->data(), message->size(), &error));
        }
    } else {
        CHECK(verbcore_connection_connect(argv[2], &options, &connection, &error));
        for (size_t length : {0, 1, 5000, 300000}) {
            Message message(length);
            std::iota(message.begin(), message.end(), static_cast<unsigned char>(length));
            CHECK(verbcore_connection_send(connection, message.data(), length, &error));
            if (receive(connection) != message) return std::cerr << "a message came back changed\n", 1;
        }
        std::cout << "every message came back\n";
    }
    CHECK(verbcore_connection_close(connection, &error));
}
