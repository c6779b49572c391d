// The board of examples/board in C: lwIP and verbcore share a tap, a MAC address and a DHCP lease.
//
//   lwip-board TAP RECEIVER
#include <lwip/etharp.h>
#include <lwip/init.h>
#include <lwip/timeouts.h>
#include <netif/ethernet.h>
#include <string.h>

#include "lease.h"
#include "platform.h"
#include "stream.h"

enum { MTU = 1500, RECEIVER_PORT = 7471 };

static const uint8_t mac[6] = {2, 0, 0, 0, 0, 9};
static struct netif netif;
// verbcore uses one frame at a time, so one buffer serves both directions.
static uint8_t frame[MTU + VERBCORE_FRAME_OVERHEAD], storage[24 * 1024];

// verbcore reads the controller, and passes on what is lwIP's. Both write to it.

static const uint8_t *receive(void *context, size_t *length) {
    *length = tap_read(frame, sizeof frame);
    return *length ? frame : NULL;
}

static uint8_t *send_buffer(void *context) { return frame; }

static void send_frame(void *context, size_t length) { tap_write(frame, length); }

static void pass_on(void *context, const uint8_t *bytes, size_t length) {
    struct pbuf *copy = pbuf_alloc(PBUF_RAW, (u16_t)length, PBUF_RAM);
    if (!copy) return;
    if (pbuf_take(copy, bytes, (u16_t)length) != ERR_OK || netif.input(copy, &netif) != ERR_OK) pbuf_free(copy);
}

static err_t link_output(struct netif *self, struct pbuf *packet) {
    tap_write(frame, pbuf_copy_partial(packet, frame, sizeof frame, 0));
    return ERR_OK;
}

static err_t init_netif(struct netif *self) {
    memcpy(self->hwaddr, mac, sizeof mac);
    self->hwaddr_len = sizeof mac;
    self->mtu = MTU;
    self->flags = NETIF_FLAG_BROADCAST | NETIF_FLAG_ETHARP | NETIF_FLAG_ETHERNET | NETIF_FLAG_LINK_UP;
    self->output = etharp_output;
    self->linkoutput = link_output;
    return ERR_OK;
}

static verbcore_device *open_device(void) {
    verbcore_link link = {.size = sizeof link, .mtu = MTU,
        .receive = receive, .send_buffer = send_buffer, .send = send_frame, .pass_on = pass_on};
    // One queue pair is the connection manager's, and one the stream's.
    verbcore_limits limits = {.size = sizeof limits, .qps = 2, .depth = 4};
    verbcore_soft_config config = {.size = sizeof config, .limits = &limits, .link = &link};
    memcpy(config.mac, mac, sizeof mac);
    get_entropy(config.seed, sizeof config.seed);
    verbcore_device *device;
    MUST(verbcore_soft_open(storage, sizeof storage, &config, &device, &error));
    return device;
}

static verbcore_gid gid_of(const ip4_addr_t *address) {
    return (verbcore_gid)VERBCORE_IPV4(ip4_addr1(address), ip4_addr2(address), ip4_addr3(address), ip4_addr4(address));
}

// Returns whether the device has an address. With lwIP's own DHCP client, ask `dhcp_supplied_address`.
static bool follow_netif(verbcore_device *device) {
    if (lease_is_bound()) {
        uint8_t prefix_length = (uint8_t)__builtin_popcount(netif_ip4_netmask(&netif)->addr);
        verbcore_cidr address = {gid_of(netif_ip4_addr(&netif)), prefix_length};
        verbcore_gid gateway = gid_of(netif_ip4_gw(&netif));
        const verbcore_gid *router = ip4_addr_isany_val(*netif_ip4_gw(&netif)) ? NULL : &gateway;
        if (verbcore_soft_set_addresses(device, &address, 1, router, NULL) == VERBCORE_OK) return true;
        // The subnet needs no router.
        if (verbcore_soft_set_addresses(device, &address, 1, NULL, NULL) == VERBCORE_OK) return true;
    }
    MUST(verbcore_soft_set_addresses(device, NULL, 0, NULL, &error));
    return false;
}

int main(int argc, char **argv) {
    ip4_addr_t receiver;
    if (argc != 3 || !ip4addr_aton(argv[2], &receiver)) fail("usage: lwip-board TAP RECEIVER");
    tap_open(argv[1]);
    lwip_init();
    netif_add_noaddr(&netif, NULL, init_netif, ethernet_input);
    netif_set_default(&netif);
    netif_set_up(&netif);
    lease_start(&netif);
    verbcore_device *device = open_device();
    stream_start(device, gid_of(&receiver), RECEIVER_PORT);

    for (;;) {
        uint64_t now = clock_ns(), deadline;
        MUST(verbcore_device_progress(device, now, &deadline, &error));
        sys_check_timeouts();
        bool has_address = follow_netif(device);
        verbcore_event event = VERBCORE_INIT(verbcore_event);
        while (verbcore_device_poll_event(device, &event, NULL) == VERBCORE_OK) {
            if (event.kind != VERBCORE_EVENT_GID_CHANGED) continue;
            printf("address: %s\n", has_address ? ip4addr_ntoa(netif_ip4_addr(&netif)) : "none");
        }
        deadline = LWIP_MIN(deadline, now + VERBCORE_MS(sys_timeouts_sleeptime()));
        uint64_t stream_deadline = stream_poll(now, has_address);
        tap_wait(LWIP_MIN(deadline, stream_deadline));
    }
}
