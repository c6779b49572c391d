#include "lan9118.h"

#include "board.h"

#define CONTROLLER(offset) REGISTER(0x40200000 + (offset))
#define RX_DATA CONTROLLER(0x00)
#define TX_DATA CONTROLLER(0x20)
#define RX_STATUS CONTROLLER(0x40)
#define IRQ_CFG CONTROLLER(0x54)
#define INT_STS CONTROLLER(0x58)
#define INT_EN CONTROLLER(0x5c)
#define BYTE_TEST CONTROLLER(0x64)
#define TX_CFG CONTROLLER(0x70)
#define RX_FIFO_INF CONTROLLER(0x7c)
#define TX_FIFO_INF CONTROLLER(0x80)
#define FREE_RUN CONTROLLER(0x9c)
#define MAC_CSR_CMD CONTROLLER(0xa4)
#define MAC_CSR_DATA CONTROLLER(0xa8)

enum { MAC_CR = 1, MAC_ADDRH = 2, MAC_ADDRL = 3 };
enum { MAC_RECEIVES = 1 << 2, MAC_SENDS = 1 << 3, MAC_PASSES_MULTICAST = 1 << 19 };
enum { TX_ON = 1 << 1, TX_STATUS_MAY_OVERRUN = 1 << 2, TX_LAST_SEGMENT = 1 << 12, TX_FIRST_SEGMENT = 1 << 13 };
enum { IRQ_ON_ACTIVE_HIGH = 0x111, FRAME_ARRIVED = 1 << 3, RX_DAMAGED = 1 << 15 };
enum { MTU = 1500, CHECKSUM = 4, COMMAND = 8, RX_FIFO_BYTES = 10560, NANOS_PER_TICK = 40 };

// The device uses one frame at a time, so one buffer serves both directions.
static uint32_t frame[(MTU + VERBCORE_FRAME_OVERHEAD + CHECKSUM + 3) / 4];

static void write_mac(uint32_t index, uint32_t value) {
    const uint32_t busy = 1u << 31;
    MAC_CSR_DATA = value;
    MAC_CSR_CMD = busy | index;
    for (int tries = 0; MAC_CSR_CMD & busy; tries++) {
        if (tries == 100000) board_fail("the LAN9118's MAC does not answer");
    }
}

static const uint8_t *receive(void *context, size_t *length) {
    (void)context;
    // Before the look, so that a frame which comes after it ends the next sleep.
    INT_STS = FRAME_ARRIVED;
    for (uint32_t waiting = RX_FIFO_INF >> 16 & 0xff; waiting > 0; waiting--) {
        uint32_t status = RX_STATUS;
        *length = status >> 16 & 0x3fff;
        bool is_usable = *length <= sizeof frame && !(status & RX_DAMAGED);
        for (size_t word = 0; 4 * word < *length; word++) frame[is_usable ? word : 0] = RX_DATA;
        if (is_usable) return (const uint8_t *)frame;
    }
    return NULL;
}

static uint8_t *send_buffer(void *context) {
    (void)context;
    return (TX_FIFO_INF & 0xffff) >= sizeof frame + COMMAND ? (uint8_t *)frame : NULL;
}

static void send(void *context, size_t length) {
    (void)context;
    TX_DATA = TX_FIRST_SEGMENT | TX_LAST_SEGMENT | length;
    TX_DATA = length;
    for (size_t word = 0; 4 * word < length; word++) TX_DATA = frame[word];
}

const verbcore_link *lan9118_start(const uint8_t mac[6]) {
    static const verbcore_link link = {
        .size = sizeof link,
        .mtu = MTU,
        .receive_capacity = RX_FIFO_BYTES,
        .receive = receive,
        .send_buffer = send_buffer,
        .send = send,
    };
    if (BYTE_TEST != 0x87654321) board_fail("there is no LAN9118");
    write_mac(MAC_ADDRL, mac[0] | (uint32_t)mac[1] << 8 | (uint32_t)mac[2] << 16 | (uint32_t)mac[3] << 24);
    write_mac(MAC_ADDRH, mac[4] | (uint32_t)mac[5] << 8);
    write_mac(MAC_CR, MAC_RECEIVES | MAC_SENDS | MAC_PASSES_MULTICAST);
    TX_CFG = TX_ON | TX_STATUS_MAY_OVERRUN;
    INT_EN = FRAME_ARRIVED;
    IRQ_CFG = IRQ_ON_ACTIVE_HIGH;
    return &link;
}

uint64_t lan9118_now(void) {
    static uint64_t ticks;
    ticks += FREE_RUN - (uint32_t)ticks;
    return ticks * NANOS_PER_TICK;
}
