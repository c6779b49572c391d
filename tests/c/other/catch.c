// Uses the other Rust library before and after the program uses verbcore.
#include <stdbool.h>
#include <stdlib.h>

bool other_catches_a_panic(void);

__attribute__((constructor, destructor)) static void use_other(void) {
    if (!other_catches_a_panic()) abort();
}
