// Two peer tables connect on first use, and carry a copied message and a registered one.
#include "test.h"

static Host *hosts;
static bool admits;
static verbcore_error why;
static struct Side {
    verbcore_peer_table *table;
    void *storage;
    // One letter at most is on its way, so some are lost.
    uint8_t letter[4096];
    size_t length;
} sides[2];

static void send(void *context, const verbcore_identity *to, const uint8_t *letter, size_t length) {
    struct Side *other = &sides[context == &sides[0]];
    ASSERT(length <= sizeof other->letter && (!to || to->bytes[0] == 'a' + (other - sides)));
    memcpy(other->letter, letter, other->length = length);
}

static bool admit(void *context, const verbcore_identity *caller) {
    ASSERT(context == &sides[1] && caller->length == 1 && caller->bytes[0] == 'a');
    return admits;
}

static void turn(void) {
    hosts_turn(hosts);
    for (struct Side *side = sides; side < sides + 2; side++) {
        if (side->length > 0) OK(verbcore_peer_table_handle(side->table, now, side->letter, side->length, &error));
        side->length = 0;
        OK(verbcore_peer_table_progress(side->table, now, NULL, &error));
    }
}

static verbcore_peer_event await(int side, uint32_t kind) {
    verbcore_peer_event event = VERBCORE_INIT(verbcore_peer_event);
    while (event.kind != kind) {
        turn();
        ASSERT(verbcore_peer_table_poll(sides[side].table, &event, &why) >= 0);
    }
    return event;
}

void test_peer_table(void) {
    hosts = hosts_open();
    // A driver may demand whole cache lines, and only verbcore's copies keep its cache right.
    static uint8_t memory[2][50048] __attribute__((aligned(64))), sent[50048], received[50048];
    verbcore_buffer buffers[2];
    for (uint8_t i = 0; i < 2; i++) {
        verbcore_channel_options channel = {.size = sizeof channel, .frame_size = 256, .frames = 4};
        verbcore_peer_table_config config = {.size = sizeof config, .context = &sides[i], .send = send, .admit = admit,
            .channel = &channel, .seed = {i}, .peers = 2, .identity = {1, {'a' + i}}, .key = "job", .key_length = 3};
        size_t size;
        OK(verbcore_peer_table_storage_size(hosts[i].device, &config, &size, &error));
        OK(verbcore_peer_table_open(sides[i].storage = malloc(size), size, hosts[i].device, &config, &sides[i].table, &error));
        verbcore_pd pd;
        OK(verbcore_peer_table_pd(sides[i].table, &pd, &error));
        buffers[i] = (verbcore_buffer){.length = sizeof memory[i]};
        uint32_t access = VERBCORE_ACCESS_LOCAL_WRITE;
        OK(verbcore_mr_register(hosts[i].device, pd, memory[i], sizeof memory[i], access, &buffers[i].mr, &error));
    }
    for (size_t i = 0; i < sizeof sent; i++) sent[i] = (uint8_t)(i % 251);
    OK(verbcore_mr_write(hosts[0].device, buffers[0].mr, 0, sent, sizeof sent, &error));
    verbcore_peer_table *caller = sides[0].table, *listener = sides[1].table;
    verbcore_peer_id to;
    OK(verbcore_peer_table_add(caller, &(verbcore_identity){1, "b"}, &to, &error));
    GIVES(VERBCORE_ERROR_INVALID, "", verbcore_peer_table_handle(listener, now, "garbage", 7, &error));

    verbcore_message small = {.size = sizeof small, .id = 1, .tag = 11, .data = "hello", .length = 6};
    verbcore_message large = {.size = sizeof large, .id = 2, .tag = 12, .buffer = buffers[0]};
    verbcore_message unregistered = {.size = sizeof unregistered, .buffer = {.length = 5}};
    GIVES(VERBCORE_ERROR_STALE, "region", verbcore_peer_table_send(caller, now, to, &unregistered, &error));
    OK(verbcore_peer_table_send(caller, now, to, &small, &error));
    verbcore_peer_event failed = await(0, VERBCORE_PEER_FAILED);
    ASSERT(failed.id == 1 && !failed.may_have_arrived && strstr(why.message, "does not admit"));
    await(0, VERBCORE_PEER_DISCONNECTED);

    admits = true;
    OK(verbcore_peer_table_connect(caller, now, to, &error));
    OK(verbcore_peer_table_send(caller, now, to, &small, &error));
    OK(verbcore_peer_table_send(caller, now, to, &large, &error));
    verbcore_peer_event active = await(1, VERBCORE_PEER_ACTIVE);
    ASSERT(active.identity.length == 1 && active.identity.bytes[0] == 'a');
    verbcore_label label;
    while (verbcore_channel_peek(listener, active.peer, &label, NULL) == VERBCORE_NOTHING) turn();
    char text[6];
    size_t length;
    bool is_last;
    OK(verbcore_channel_read(listener, active.peer, text, 4, &length, &is_last, &error));
    ASSERT(label.length == 6 && label.tag == 11 && length == 4 && !is_last);
    OK(verbcore_channel_read(listener, active.peer, text + 4, 2, &length, &is_last, &error));
    ASSERT(is_last && strcmp(text, "hello") == 0);
    verbcore_ticket ticket;
    while (verbcore_channel_receive_into(listener, active.peer, &buffers[1], &label, &ticket, NULL) == VERBCORE_NOTHING) turn();
    GIVES(VERBCORE_NOTHING, "", verbcore_channel_is_done(listener, active.peer, ticket, &error));
    while (verbcore_channel_is_done(listener, active.peer, ticket, NULL) == VERBCORE_NOTHING) turn();
    OK(verbcore_mr_read(hosts[1].device, buffers[1].mr, 0, received, sizeof received, &error));
    ASSERT(label.tag == 12 && memcmp(sent, received, sizeof sent) == 0);
    ASSERT(await(0, VERBCORE_PEER_DELIVERED).id == 1 && await(0, VERBCORE_PEER_DELIVERED).id == 2);

    GIVES(VERBCORE_ERROR_IN_USE, "disconnect it", verbcore_peer_table_forget(caller, to, &error));

    // Both sides agree on what was delivered, even when the channel has gone and another has come.
    verbcore_ticket cut_short;
    OK(verbcore_peer_table_send(caller, now, to, &large, &error));
    while (verbcore_channel_receive_into(listener, active.peer, &buffers[1], &label, &cut_short, NULL) == VERBCORE_NOTHING) turn();
    OK(verbcore_peer_table_disconnect(listener, now, active.peer, &error));
    await(1, VERBCORE_PEER_DISCONNECTED);
    ASSERT(await(0, VERBCORE_PEER_FAILED).id == 2);
    for (int has_new_channel = 0; has_new_channel < 2; has_new_channel++) {
        OK(verbcore_channel_is_done(listener, active.peer, ticket, &error));
        GIVES(VERBCORE_ERROR_DISCONNECTED, "gone", verbcore_channel_is_done(listener, active.peer, cut_short, &error));
        if (has_new_channel) break;
        await(0, VERBCORE_PEER_DISCONNECTED);
        OK(verbcore_peer_table_connect(caller, now, to, &error));
        await(1, VERBCORE_PEER_ACTIVE);
    }

    OK(verbcore_peer_table_disconnect(caller, now, to, &error));
    await(0, VERBCORE_PEER_DISCONNECTED);
    OK(verbcore_peer_table_forget(caller, to, &error));
    GIVES(VERBCORE_ERROR_STALE, "forgotten", verbcore_peer_table_send(caller, now, to, &small, &error));
    for (int i = 0; i < 2; i++) {
        OK(verbcore_mr_deregister(hosts[i].device, buffers[i].mr, &error));
        OK(verbcore_peer_table_close(sides[i].table, &error));
        free(sides[i].storage);
    }
    hosts_close(hosts);
}
