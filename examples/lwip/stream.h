// Sends numbered frames from two buffers: one is filled while the other travels.
//
// After any failure it calls again, and goes on with the first frame that was not acknowledged.
#pragma once
#include <verbcore.h>

void stream_start(verbcore_device *device, verbcore_gid receiver, uint16_t port);
// Follows the device's progress. Returns when to call both again at the latest.
uint64_t stream_poll(uint64_t now, bool has_address);
