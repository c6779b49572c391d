// A polled driver for the board's LAN9118 Ethernet controller.
#pragma once
#include <verbcore.h>

// Starts the controller with this address, and returns it as a link.
const verbcore_link *lan9118_start(const uint8_t mac[6]);
// Nanoseconds, from the controller's free-running counter. Call it at least every 171 s.
uint64_t lan9118_now(void);
