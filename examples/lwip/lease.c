// It broadcasts everything, and renews as a client does after a reboot (RFC 2131, 3.2).
#include "lease.h"

#include <lwip/prot/dhcp.h>
#include <lwip/prot/iana.h>
#include <lwip/timeouts.h>
#include <lwip/udp.h>
#include <string.h>

#include "platform.h"

enum { BROADCAST_FLAG = 0x8000, TICK_MS = 1000, REQUEST_TRIES = 4 };

static struct netif *netif;
static struct udp_pcb *pcb;
static enum { SELECTING, REQUESTING, BOUND } state;
static uint32_t transaction;
static ip4_addr_t address, server;
// In ticks.
static uint32_t until_renewal, until_expiry;

static uint8_t *put_option(uint8_t *at, uint8_t code, const void *value, uint8_t length) {
    at[0] = code;
    at[1] = length;
    return (uint8_t *)memcpy(at + 2, value, length) + length;
}

// Leaves `value` alone if the option is missing or short.
static void get_option(const struct pbuf *packet, uint8_t code, void *value, uint8_t length) {
    for (unsigned at = DHCP_OPTIONS_OFS; at + 2 <= packet->tot_len;) {
        uint8_t its_code = pbuf_get_at(packet, (u16_t)at), its_length = pbuf_get_at(packet, (u16_t)(at + 1));
        if (its_code == DHCP_OPTION_END) return;
        if (its_code == code && its_length >= length) pbuf_copy_partial(packet, value, length, (u16_t)(at + 2));
        at += its_code == DHCP_OPTION_PAD ? 1 : 2u + its_length;
    }
}

static void ask(void) {
    struct dhcp_msg message = {.op = DHCP_BOOTREQUEST, .htype = LWIP_IANA_HWTYPE_ETHERNET, .hlen = netif->hwaddr_len,
        .xid = transaction, .flags = PP_HTONS(BROADCAST_FLAG), .cookie = PP_HTONL(DHCP_MAGIC_COOKIE)};
    memcpy(message.chaddr, netif->hwaddr, netif->hwaddr_len);
    uint8_t type = state == SELECTING ? DHCP_DISCOVER : DHCP_REQUEST;
    uint8_t wanted[] = {DHCP_OPTION_SUBNET_MASK, DHCP_OPTION_ROUTER};
    uint8_t *end = put_option(message.options, DHCP_OPTION_MESSAGE_TYPE, &type, 1);
    end = put_option(end, DHCP_OPTION_PARAMETER_REQUEST_LIST, wanted, sizeof wanted);
    if (state != SELECTING) end = put_option(end, DHCP_OPTION_REQUESTED_IP, &address, 4);
    if (state == REQUESTING) end = put_option(end, DHCP_OPTION_SERVER_ID, &server, 4);
    *end = DHCP_OPTION_END;

    struct pbuf *packet = pbuf_alloc(PBUF_TRANSPORT, sizeof message, PBUF_RAM);
    if (!packet) return;
    pbuf_take(packet, &message, sizeof message);
    udp_sendto_if_src(pcb, packet, IP_ADDR_BROADCAST, LWIP_IANA_PORT_DHCP_SERVER, netif, IP4_ADDR_ANY);
    pbuf_free(packet);
}

static void start_over(void) {
    // Without its own client, lwIP hears no broadcast until it has some address.
    ip4_addr_t link_local, mask;
    IP4_ADDR(&link_local, 169, 254, 1, netif->hwaddr[5]);
    IP4_ADDR(&mask, 255, 255, 0, 0);
    netif_set_addr(netif, &link_local, &mask, IP4_ADDR_ANY4);
    get_entropy(&transaction, sizeof transaction);
    state = SELECTING;
    until_renewal = 0;
}

static void bind_lease(const struct pbuf *packet) {
    ip4_addr_t mask = {PP_HTONL(0xffffff00)}, router = {0};
    uint32_t lease = PP_HTONL(60), renewal = 0;
    get_option(packet, DHCP_OPTION_SUBNET_MASK, &mask, 4);
    get_option(packet, DHCP_OPTION_ROUTER, &router, 4);
    get_option(packet, DHCP_OPTION_LEASE_TIME, &lease, 4);
    get_option(packet, DHCP_OPTION_T1, &renewal, 4);
    netif_set_addr(netif, &address, &mask, &router);
    state = BOUND;
    until_expiry = lwip_ntohl(lease);
    until_renewal = renewal ? lwip_ntohl(renewal) : until_expiry / 2;
}

static void hear(void *context, struct udp_pcb *own, struct pbuf *packet, const ip_addr_t *from, u16_t port) {
    struct dhcp_msg message = {0};
    uint8_t type = 0;
    pbuf_copy_partial(packet, &message, DHCP_OPTIONS_OFS, 0);
    if (message.op == DHCP_BOOTREPLY && message.xid == transaction) {
        get_option(packet, DHCP_OPTION_MESSAGE_TYPE, &type, 1);
    }
    if (state == SELECTING && type == DHCP_OFFER) {
        address.addr = message.yiaddr.addr;
        get_option(packet, DHCP_OPTION_SERVER_ID, &server, 4);
        state = REQUESTING;
        until_expiry = REQUEST_TRIES;
        ask();
    } else if (state != SELECTING && type == DHCP_ACK) {
        bind_lease(packet);
    } else if (state != SELECTING && type == DHCP_NAK) {
        start_over();
    }
    pbuf_free(packet);
}

static void tick(void *context) {
    if (state != SELECTING && until_expiry-- <= 1) start_over();
    if (until_renewal > 1) until_renewal--;
    else ask();
    sys_timeout(TICK_MS, tick, NULL);
}

void lease_start(struct netif *its_netif) {
    netif = its_netif;
    pcb = udp_new();
    if (!pcb || udp_bind(pcb, IP4_ADDR_ANY, LWIP_IANA_PORT_DHCP_CLIENT) != ERR_OK) fail("lwIP has no UDP port for DHCP");
    udp_recv(pcb, hear, NULL);
    start_over();
    tick(NULL);
}

bool lease_is_bound(void) { return state == BOUND; }
