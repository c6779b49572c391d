// A small DHCP client on lwIP's UDP, because Debian builds lwIP without its own. A board calls `dhcp_start` instead.
#pragma once
#include <lwip/netif.h>
#include <stdbool.h>

void lease_start(struct netif *netif);
// Whether the netif's address is a lease.
bool lease_is_bound(void);
