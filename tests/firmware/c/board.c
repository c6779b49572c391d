#include "board.h"

extern uint8_t stack_bottom[], stack_top[], data_start[], data_end[], data_source[], bss_start[], bss_end[];
int main(void);
void reset(void);

enum { SYS_OPEN = 0x01, SYS_CLOSE = 0x02, SYS_WRITE0 = 0x04, SYS_READ = 0x06, SYS_EXIT = 0x18 };
enum { UNUSED_STACK = 0xa5, ETHERNET_IRQ = 13, TICKS_PER_MILLISECOND = 25000 };

#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define NVIC_ENABLE REGISTER(0xe000e100)
#define NVIC_CLEAR_PENDING REGISTER(0xe000e280)
#define INTERRUPT_STATE REGISTER(0xe000ed04)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)

static uintptr_t semihost(uintptr_t operation, const void *argument) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void board_print(const char *text) { semihost(SYS_WRITE0, text); }

void board_print_number(uint32_t number) {
    char digits[11] = {0}, *first = &digits[10];
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    board_print(first);
}

void board_fail(const char *why) {
    board_print("FATAL: ");
    board_print(why);
    board_print("\n");
    for (;;) semihost(SYS_EXIT, NULL);
}

void board_random(uint8_t *into, size_t length) {
    static const char path[] = "/dev/urandom";
    uintptr_t file = semihost(SYS_OPEN, (uintptr_t[]){(uintptr_t)path, 0, sizeof path - 1});
    if (semihost(SYS_READ, (uintptr_t[]){file, (uintptr_t)into, length}) != 0) board_fail("there is no entropy");
    semihost(SYS_CLOSE, &file);
}

// Interrupts stay masked. A pending one still ends the sleep, so no handler is needed.
void board_sleep(void) {
    __asm__ volatile("wfi");
    NVIC_CLEAR_PENDING = 1u << ETHERNET_IRQ;
    INTERRUPT_STATE = 1u << 25;
}

uint32_t board_deepest_stack(void) {
    const uint8_t *deepest = stack_bottom;
    while (*deepest == UNUSED_STACK) deepest++;
    return (uint32_t)(stack_top - deepest);
}

void reset(void) {
    __asm__ volatile("cpsid i");
    COPROCESSOR_ACCESS |= 0xfu << 20;
    __asm__ volatile("dsb; isb");
    __builtin_memcpy(data_start, data_source, (size_t)(data_end - data_start));
    __builtin_memset(bss_start, 0, (size_t)(bss_end - bss_start));
    __builtin_memset(stack_bottom, UNUSED_STACK, (size_t)(stack_top - stack_bottom) - 256);
    SYSTICK_RELOAD = TICKS_PER_MILLISECOND - 1;
    SYSTICK_CONTROL = 7;
    NVIC_ENABLE = 1u << ETHERNET_IRQ;
    main();
    board_fail("main has returned");
}

static void fault(void) { board_fail("the processor has faulted"); }

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
