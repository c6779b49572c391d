// What the C in the pages for porters leaves to their reader.
#include <lwip/netif.h>
#include <verbcore.h>

size_t mac_read(uint8_t *into, size_t room);
bool mac_has_room(void);
void mac_write(const uint8_t *frame, size_t length);
void get_entropy(uint8_t *into, size_t length);
void stop(const char *why);
uint64_t clock_ns(void);
bool poll_and_post(void);
void sleep_until_interrupt_or(uint64_t deadline);
void *reserve(size_t size);
extern struct hardware hardware;

#define CALLBACK(owner, field) __typeof__(*((owner *)0)->field)
#define OF_DRIVER(name) CALLBACK(verbcore_driver, name) name
OF_DRIVER(query_port);
OF_DRIVER(query_gid);
OF_DRIVER(mr_register);
OF_DRIVER(mr_deregister);
OF_DRIVER(cq_create);
OF_DRIVER(cq_poll);
OF_DRIVER(qp_create);
OF_DRIVER(qp_destroy);
OF_DRIVER(qp_modify);
OF_DRIVER(qp_state);
OF_DRIVER(qp_post_send);
OF_DRIVER(qp_post_recv);
CALLBACK(verbcore_conformance_suite, now) read_clock;
CALLBACK(verbcore_conformance_suite, idle) pause_briefly;
CALLBACK(verbcore_conformance_suite, report) print_line;
