#include "ethernet.h"

#include <string.h>

// A full packet carries one path MTU, which is much less than the buffer that it takes up.
enum { MTU = 1500, PATH_MTU = 1024 };

static const uint8_t *receive(void *context, size_t *length) {
    ethernet *self = context;
    ring *ring = &self->hardware->receive;
    // verbcore reads the last frame in place, so its buffer could not go back to the controller before now.
    ring->tail = self->next_receive + RING_SIZE;
    if (self->next_receive == ring->head) return NULL;

    const descriptor *frame = ring_at(ring, self->next_receive++);
    *length = frame->length;
    return frame->buffer;
}

static uint8_t *send_buffer(void *context) {
    ethernet *self = context;
    ring *ring = &self->hardware->transmit;
    return self->next_transmit - ring->head < RING_SIZE ? ring_at(ring, self->next_transmit)->buffer : NULL;
}

static void send_frame(void *context, size_t length) {
    ethernet *self = context;
    ring_at(&self->hardware->transmit, self->next_transmit++)->length = length;
}

static bool ring_doorbell(void *context) {
    ethernet *self = context;
    self->hardware->transmit.tail = self->next_transmit;
    return true;
}

static void accept_address(void *context, const uint8_t *address) {
    controller *hardware = ((ethernet *)context)->hardware;
    if (hardware->filter_length < FILTER_SIZE) {
        memcpy(hardware->filter[hardware->filter_length++], address, MAC_SIZE);
    } else {
        // The callback cannot refuse, and too many frames are better than too few.
        hardware->promiscuous = true;
    }
}

static bool is_up(void *context) {
    const ethernet *self = context;
    return self->hardware->cable != NULL;
}

verbcore_link ethernet_start(ethernet *self, controller *hardware) {
    self->hardware = hardware;
    self->next_transmit = 0;
    self->next_receive = 0;
    for (uint32_t i = 0; i < RING_SIZE; i++) {
        ring_at(&hardware->transmit, i)->buffer = self->transmit_buffers[i];
        ring_at(&hardware->receive, i)->buffer = self->receive_buffers[i];
    }
    hardware->receive.tail = RING_SIZE;

    return (verbcore_link){
        .size = sizeof(verbcore_link),
        .context = self,
        .mtu = MTU,
        .receive_capacity = RING_SIZE * PATH_MTU,
        .receive = receive,
        .send_buffer = send_buffer,
        .send = send_frame,
        .flush = ring_doorbell,
        .accept = accept_address,
        .is_up = is_up,
    };
}
