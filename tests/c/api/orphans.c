// Objects that outlive their device can be closed, and leave the next device in its storage alone.
#include "test.h"

static const uint8_t *receive(void *context, size_t *length) { return (void)context, (void)length, NULL; }
static uint8_t *send_buffer(void *context) { return (void)context, NULL; }
static void send_frame(void *context, size_t length) { (void)context, (void)length; }

static void send_letter(void *context, const verbcore_identity *to, const uint8_t *letter, size_t length) {
    (void)context, (void)to, (void)letter, (void)length;
}

static uint8_t room[4][1 << 18];

static verbcore_device *open_device(bool is_hosted) {
    verbcore_limits limits = {.size = sizeof limits, .qps = 4, .depth = 32};
    verbcore_link link = {.size = sizeof link, .mtu = 1500, .receive = receive, .send_buffer = send_buffer, .send = send_frame};
    verbcore_soft_config config = {.size = sizeof config, .limits = &limits, .link = &link, .mac = {2, 0, 0, 0, 0, 1},
        .address = {VERBCORE_IPV4(192, 0, 2, 1), 24}};
    verbcore_options options = {.size = sizeof options, .device = "soft"};
    verbcore_device *device;
    if (is_hosted) OK(verbcore_device_open(&options, &device, &error));
    else OK(verbcore_soft_open(room[0], sizeof room[0], &config, &device, &error));
    return device;
}

static void outlive(bool is_hosted) {
    verbcore_device *device = open_device(is_hosted);
    verbcore_gid_entry entry;
    OK(verbcore_device_query_gid(device, 1, 0, &entry, &error));
    verbcore_channel_options channel = {.size = sizeof channel, .frame_size = 128, .frames = 1};
    verbcore_cm_config cm_config = {.size = sizeof cm_config, .connections = 1};
    verbcore_team_config team_config = {.size = sizeof team_config, .channel = &channel, .ranks = 2, .source = entry.slot};
    verbcore_peer_table_config table_config = {.size = sizeof table_config, .channel = &channel, .send = send_letter, .peers = 1};
    verbcore_cm *cm;
    verbcore_team *team;
    verbcore_peer_table *table;
    OK(verbcore_cm_open(room[1], sizeof room[1], device, &cm_config, &cm, &error));
    OK(verbcore_team_open(room[2], sizeof room[2], device, &team_config, &team, &error));
    OK(verbcore_peer_table_open(room[3], sizeof room[3], device, &table_config, &table, &error));
    OK(verbcore_device_close(device, &error));

    // With the same storage and seed, its handles are those of the first.
    device = open_device(is_hosted);
    verbcore_pd pds[3];
    for (int i = 0; i < 3; i++) OK(verbcore_pd_create(device, &pds[i], &error));
    GIVES(VERBCORE_ERROR_STALE, "device was closed", verbcore_cm_disconnect(cm, now, 1, &error));
    GIVES(VERBCORE_ERROR_STALE, "device was closed", verbcore_team_start(team, now, &error));
    GIVES(VERBCORE_ERROR_STALE, "device was closed", verbcore_peer_table_progress(table, now, NULL, &error));
    OK(verbcore_cm_close(cm, &error));
    OK(verbcore_team_close(team, &error));
    OK(verbcore_peer_table_close(table, &error));
    GIVES(VERBCORE_ERROR_STALE, "team was closed", verbcore_team_close(team, &error));
    for (int i = 0; i < 3; i++) OK(verbcore_pd_destroy(device, pds[i], &error));
    OK(verbcore_device_close(device, &error));
}

void test_orphans(void) {
    outlive(false);
    outlive(true);
}
