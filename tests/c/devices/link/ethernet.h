// The controller's driver, as a `verbcore_link`.
#ifndef ETHERNET_H
#define ETHERNET_H

#include <verbcore.h>

#include "controller.h"

typedef struct {
    controller *hardware;
    uint32_t next_transmit;
    uint32_t next_receive;
    uint8_t transmit_buffers[RING_SIZE][BUFFER_SIZE];
    uint8_t receive_buffers[RING_SIZE][BUFFER_SIZE];
} ethernet;

// Sets up the rings of a controller that is fresh from reset.
verbcore_link ethernet_start(ethernet *self, controller *hardware);

#endif
