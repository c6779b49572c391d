// QEMU's mps2-an386. Its console and its entropy come from the host, by semihosting.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

void board_print(const char *text);
void board_print_number(uint32_t number);
__attribute__((noreturn)) void board_fail(const char *why);
void board_random(uint8_t *into, size_t length);
// Sleeps until the Ethernet controller interrupts, for a millisecond at most.
void board_sleep(void);
// The most bytes of stack that have ever been in use.
uint32_t board_deepest_stack(void);
