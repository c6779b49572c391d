#include "controller.h"

#include <string.h>

descriptor *ring_at(ring *ring, uint32_t position) {
    return &ring->descriptors[position % RING_SIZE];
}

void controller_join(controller *one, controller *other) {
    one->cable = other;
    other->cable = one;
}

static bool passes_filter(const controller *self, const uint8_t *destination) {
    static const uint8_t broadcast[MAC_SIZE] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    for (size_t i = 0; i < self->filter_length; i++) {
        if (memcmp(destination, self->filter[i], MAC_SIZE) == 0) return true;
    }
    return self->promiscuous || memcmp(destination, broadcast, MAC_SIZE) == 0;
}

static void take_frame(controller *self, const descriptor *frame) {
    // The cable has no flow control, so a frame that finds the ring full is lost.
    if (self->receive.head == self->receive.tail || !passes_filter(self, frame->buffer)) return;

    descriptor *slot = ring_at(&self->receive, self->receive.head++);
    memcpy(slot->buffer, frame->buffer, frame->length);
    // Many controllers leave the checksum in the buffer. Nobody reads it, so filler will do.
    memset(slot->buffer + frame->length, 0xcc, CHECKSUM_SIZE);
    slot->length = frame->length + CHECKSUM_SIZE;
}

void controller_run(controller *self) {
    for (; self->transmit.head != self->transmit.tail; self->transmit.head++) {
        if (self->cable) take_frame(self->cable, ring_at(&self->transmit, self->transmit.head));
    }
}
