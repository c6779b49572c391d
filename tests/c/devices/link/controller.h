// A simulated Ethernet controller: its registers, its descriptor rings and its cable.
#ifndef CONTROLLER_H
#define CONTROLLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAC_SIZE = 6, CHECKSUM_SIZE = 4, BUFFER_SIZE = 1536, RING_SIZE = 32, FILTER_SIZE = 4 };

typedef struct {
    uint8_t *buffer;
    size_t length;
} descriptor;

// The controller owns the descriptors from `head` up to `tail`. Both count on past the ring's size.
typedef struct {
    descriptor descriptors[RING_SIZE];
    uint32_t head;
    // The doorbell, which only the driver writes.
    uint32_t tail;
} ring;

typedef struct controller {
    ring transmit;
    ring receive;
    uint8_t filter[FILTER_SIZE][MAC_SIZE];
    size_t filter_length;
    bool promiscuous;
    struct controller *cable;
} controller;

descriptor *ring_at(ring *ring, uint32_t position);

void controller_join(controller *one, controller *other);

// Puts each frame whose doorbell has rung on the cable.
void controller_run(controller *self);

#endif
