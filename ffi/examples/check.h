// Ends the program with verbcore's message if a call fails. The call takes `&error` as its last argument.
#include <stdio.h>
#include <stdlib.h>
#include <verbcore.h>

#define CHECK(call)                                   \
    do {                                              \
        verbcore_error error;                         \
        if ((call) < 0) {                             \
            fprintf(stderr, "%s\n", error.message);   \
            exit(1);                                  \
        }                                             \
    } while (0)
