// Each mistake gets its code and its words, and the device goes on.
#include "test.h"

void test_misuse(void) {
    Host *hosts = hosts_open();
    verbcore_device *device = hosts[0].device;
    verbcore_qp_spec spec = {0};
    verbcore_qp qp = new_qp(device, VERBCORE_RC, &spec);

    GIVES(VERBCORE_ERROR_NULL, "pd is NULL", verbcore_pd_create(device, NULL, &error));
    ASSERT(verbcore_pd_create(device, NULL, NULL) == VERBCORE_ERROR_NULL);
    GIVES(VERBCORE_ERROR_IN_USE, "still in use", verbcore_pd_destroy(device, spec.pd, &error));
    GIVES(VERBCORE_ERROR_STALE, "another device", verbcore_qp_destroy(hosts[1].device, qp, &error));
    GIVES(VERBCORE_ERROR_STALE, "queue pair", verbcore_qp_destroy(device, (verbcore_qp){0, 0}, &error));
    GIVES(VERBCORE_ERROR_STALE, "manager", verbcore_cm_close((verbcore_cm *)device, &error));
    GIVES(VERBCORE_ERROR_STALE, "node", verbcore_node_drain((verbcore_node *)device, &error));

    verbcore_port port = {0};
    GIVES(VERBCORE_ERROR_INVALID, "port->size is 0", verbcore_device_query_port(device, 1, &port, &error));
    port.size = sizeof port + 8;
    GIVES(VERBCORE_ERROR_INVALID, "not newer", verbcore_device_query_port(device, 1, &port, &error));
    port.size = sizeof port;
    GIVES(VERBCORE_ERROR_INVALID, "no port 2", verbcore_device_query_port(device, 2, &port, &error));
    ASSERT(port.mtu == 0);
    OK(verbcore_device_query_port(device, 1, &port, &error));
    ASSERT(port.size == sizeof port && port.mtu == 1024 && port.state == VERBCORE_PORT_ACTIVE && port.udp_port == 4791);

    verbcore_qp other;
    verbcore_qp_spec wrong = spec;
    wrong.transport = 9;
    GIVES(VERBCORE_ERROR_INVALID, "transport", verbcore_qp_create(device, &wrong, &other, &error));
    verbcore_qp_attrs attrs = {.size = sizeof attrs, .mask = VERBCORE_ATTR_STATE, .state = VERBCORE_QP_INIT};
    GIVES(VERBCORE_ERROR_STATE, "also needs ACCESS_FLAGS", verbcore_qp_modify(device, qp, &attrs, &error));
    attrs.mask |= 1u << 30;
    GIVES(VERBCORE_ERROR_INVALID, "mask", verbcore_qp_modify(device, qp, &attrs, &error));
    attrs.mask = VERBCORE_ATTR_AV;
    GIVES(VERBCORE_ERROR_NULL, "attrs->path", verbcore_qp_modify(device, qp, &attrs, &error));

    uint8_t bytes[8] = {0}, copy[8];
    verbcore_mr mr;
    GIVES(VERBCORE_ERROR_INVALID, "too long", verbcore_mr_register(device, spec.pd, bytes, SIZE_MAX, 0, &mr, &error));
    GIVES(VERBCORE_ERROR_INVALID, "access", verbcore_mr_register(device, spec.pd, bytes, 8, 64, &mr, &error));
    OK(verbcore_mr_register(device, spec.pd, bytes, 8, 0, &mr, &error));
    GIVES(VERBCORE_ERROR_ACCESS, "do not fit", verbcore_mr_read(device, mr, 1, copy, 8, &error));
    OK(verbcore_mr_deregister(device, mr, &error));
    GIVES(VERBCORE_ERROR_STALE, "memory region", verbcore_mr_read(device, mr, 0, copy, 8, &error));

    int descriptor;
    GIVES(VERBCORE_ERROR_UNSUPPORTED, "lent storage", verbcore_device_descriptor(device, &descriptor, &error));
    verbcore_result inner = VERBCORE_OK;
    hosts[0].reentry = &inner;
    hosts_turn(hosts);
    ASSERT(inner == VERBCORE_ERROR_BUSY);
    hosts_close(hosts);
}
