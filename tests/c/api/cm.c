// Two connection managers: a call that is rejected, and one that connects and ends.
#include "test.h"

static Host *hosts;
static verbcore_cm *cm[2];
static verbcore_error why;

static verbcore_cm_event await(int side, uint32_t kind) {
    verbcore_cm_event event = VERBCORE_INIT(verbcore_cm_event);
    for (;; hosts_turn(hosts)) {
        verbcore_result result = verbcore_cm_poll(cm[side], now, &event, NULL, &why);
        if (result == VERBCORE_NOTHING) continue;
        ASSERT(result == VERBCORE_OK && event.kind == kind);
        return event;
    }
}

void test_cm(void) {
    hosts = hosts_open();
    void *storage[2];
    verbcore_qp qp[2];
    for (uint8_t i = 0; i < 2; i++) {
        verbcore_cm_config config = {.size = sizeof config, .connections = 4, .port = i ? 7174 : 0, .seed = {i}};
        size_t size;
        OK(verbcore_cm_storage_size(&config, &size, &error));
        OK(verbcore_cm_open(storage[i] = malloc(size), size, hosts[i].device, &config, &cm[i], &error));
        qp[i] = new_qp(hosts[i].device, VERBCORE_RC, &(verbcore_qp_spec){0});
    }
    verbcore_cm_id id;
    OK(verbcore_cm_connect(cm[0], now, &hosts[1].source.gid, 7174, qp[0], "let me in", 10, NULL, &id, &error));
    verbcore_cm_event request = await(1, VERBCORE_CM_REQUEST);
    ASSERT(strcmp((const char *)request.data, "let me in") == 0 && memcmp(&request.peer, &hosts[0].source.gid, 16) == 0);
    OK(verbcore_cm_reject(cm[1], now, request.id, "no", 3, &error));
    verbcore_cm_event end = await(0, VERBCORE_CM_ENDED);
    ASSERT(end.id == id && end.result == VERBCORE_ERROR_DISCONNECTED && end.reject_reason == 28);
    ASSERT(strcmp((const char *)end.data, "no") == 0 && strstr(why.message, "28"));

    OK(verbcore_cm_connect(cm[0], now, &hosts[1].source.gid, 7174, qp[0], NULL, 0, NULL, &id, &error));
    request = await(1, VERBCORE_CM_REQUEST);
    OK(verbcore_cm_accept(cm[1], now, request.id, qp[1], NULL, 0, NULL, &error));
    await(0, VERBCORE_CM_CONNECTED);
    await(1, VERBCORE_CM_CONNECTED);
    GIVES(VERBCORE_NOTHING, "", verbcore_cm_confirm(cm[1], request.id, &error));
    OK(verbcore_cm_disconnect(cm[0], now, id, &error));
    ASSERT(await(1, VERBCORE_CM_ENDED).result == VERBCORE_OK);

    for (int i = 0; i < 2; i++) {
        OK(verbcore_cm_close(cm[i], &error));
        GIVES(VERBCORE_ERROR_STALE, "closed", verbcore_cm_disconnect(cm[i], now, id, &error));
        free(storage[i]);
    }
    hosts_close(hosts);
}
