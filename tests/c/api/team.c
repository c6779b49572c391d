// Teams of three ranks, on two devices over links in C.
#include "test.h"

enum { RANKS = 3, COUNT = 3001 };
static Host *hosts;
static verbcore_team *teams[RANKS];
static void *storage[RANKS];
static verbcore_error why[RANKS];

#define EACH_RANK for (uint32_t r = 0; r < RANKS; r++)

static void meet_teams(uint32_t topology) {
    hosts = hosts_open();
    EACH_RANK {
        Host *host = &hosts[r % 2];
        verbcore_channel_options channel = {.size = sizeof channel, .frame_size = 512, .frames = 4};
        verbcore_team_config config = {.size = sizeof config, .channel = &channel, .timeout = VERBCORE_MS(200),
            .scratch = 5120, .rank = r, .ranks = RANKS, .topology = topology, .psn = 0xfffff0 + r, .source = host->source};
        size_t size;
        OK(verbcore_team_storage_size(host->device, &config, &size, &error));
        OK(verbcore_team_open(storage[r] = malloc(size), size, host->device, &config, &teams[r], &error));
    }
    GIVES(VERBCORE_ERROR_STATE, "rank 1 is missing", verbcore_team_start(teams[0], now, &error));
    uint64_t deadline = 7;
    GIVES(VERBCORE_ERROR_STATE, "not started", verbcore_team_progress(teams[0], now, &deadline, &error));
    ASSERT(deadline == 7);
    EACH_RANK for (uint32_t to = 0; to < RANKS; to++) {
        uint8_t offer[VERBCORE_OFFER_SIZE];
        GIVES((to == r ? VERBCORE_NOTHING : VERBCORE_OK), "", verbcore_team_offer(teams[r], to, offer, &error));
        if (to == r) continue;
        GIVES(VERBCORE_ERROR_INVALID, "another rank", verbcore_team_accept(teams[RANKS - r - to], offer, &error));
        OK(verbcore_team_accept(teams[to], offer, &error));
        GIVES(VERBCORE_ERROR_INVALID, "already", verbcore_team_accept(teams[to], offer, &error));
    }
}

static void start_teams(void) {
    EACH_RANK OK(verbcore_team_start(teams[r], now, &error));
}

static void open_teams(uint32_t topology) {
    meet_teams(topology);
    start_teams();
}

static void close_teams(void) {
    EACH_RANK {
        OK(verbcore_team_close(teams[r], &error));
        GIVES(VERBCORE_ERROR_STALE, "team", verbcore_team_leave(teams[r], &error));
        free(storage[r]);
    }
    hosts_close(hosts);
}

static void await_all(verbcore_result result) {
    for (int arrived = 0; arrived < RANKS;) {
        hosts_turn(hosts);
        arrived = 0;
        EACH_RANK {
            verbcore_result got = verbcore_team_progress(teams[r], now, NULL, &why[r]);
            if (got < 0 && got != result) FAIL("rank %u: %s\n", (unsigned)r, why[r].message);
            arrived += got == result;
        }
    }
}

static void begin(uint32_t rank, uint32_t operation, const int32_t *input, int32_t *output, size_t count, uint32_t other) {
    size_t counts[RANKS] = {count, count, count};
    verbcore_collective collective = {
        sizeof collective, input, output, count, operation, VERBCORE_TYPE_I32, VERBCORE_REDUCTION_SUM, other, counts, counts};
    OK(verbcore_team_begin(teams[rank], &collective, &error));
}

static void run_each_operation(uint32_t topology) {
    static int32_t in[RANKS][RANKS * COUNT], out[RANKS][RANKS * COUNT];
    open_teams(topology);
    EACH_RANK for (int32_t i = 0; i < RANKS * COUNT; i++) in[r][i] = i + 100000 * (int32_t)r;
#define EXPECT(operation, length, value)                                                          \
    EACH_RANK begin(r, operation, in[r], out[r], COUNT, 2);                                       \
    await_all(VERBCORE_OK);                                                                       \
    EACH_RANK for (int32_t i = 0; i < (length); i++) ASSERT(out[r][i] == (int32_t)(value))
    EXPECT(VERBCORE_COLLECTIVE_ALL_REDUCE, COUNT, 3 * i + 300000);
    EXPECT(VERBCORE_COLLECTIVE_REDUCE_SCATTER, COUNT, 3 * (i + COUNT * r) + 300000);
    EXPECT(VERBCORE_COLLECTIVE_ALL_GATHER, RANKS * COUNT, in[i / COUNT][i % COUNT]);
    EXPECT(VERBCORE_COLLECTIVE_ALL_TO_ALL, RANKS * COUNT, in[i / COUNT][COUNT * r + i % COUNT]);
    EXPECT(VERBCORE_COLLECTIVE_REDUCE, r == 2 ? COUNT : 0, 3 * i + 300000);
    EXPECT(VERBCORE_COLLECTIVE_GATHER, r == 2 ? RANKS * COUNT : 0, in[i / COUNT][i % COUNT]);
    EXPECT(VERBCORE_COLLECTIVE_SCATTER, COUNT, in[2][COUNT * r + i]);
    EXPECT(VERBCORE_COLLECTIVE_ALL_GATHER_V, RANKS * COUNT, in[i / COUNT][i % COUNT]);
    EXPECT(VERBCORE_COLLECTIVE_ALL_TO_ALL_V, RANKS * COUNT, in[i / COUNT][COUNT * r + i % COUNT]);
    EXPECT(VERBCORE_COLLECTIVE_BROADCAST, COUNT, in[2][i]);
    EXPECT(VERBCORE_COLLECTIVE_BARRIER, COUNT, in[2][i]);
    begin(0, VERBCORE_COLLECTIVE_SEND, in[0], NULL, COUNT, 1);
    begin(1, VERBCORE_COLLECTIVE_RECEIVE, NULL, out[1], COUNT, 0);
    verbcore_collective barrier = {.size = sizeof barrier, .operation = VERBCORE_COLLECTIVE_BARRIER};
    await_all(VERBCORE_OK);
    ASSERT(memcmp(out[1], in[0], COUNT * sizeof(int32_t)) == 0);
    EACH_RANK OK(verbcore_team_leave(teams[r], &error));
    GIVES(VERBCORE_ERROR_STATE, "has left", verbcore_team_begin(teams[0], &barrier, &error));
    await_all(VERBCORE_END);
    close_teams();
}

// Of three ranks, a ring and a mesh have the same neighbours, but not the same schedules.
static void disagree(void) {
    hosts = hosts_open();
    verbcore_channel_options channel = {.size = sizeof channel, .frame_size = 128, .frames = 1};
    verbcore_team_config own = {.size = sizeof own, .channel = &channel, .ranks = 3, .source = hosts->source};
    verbcore_team_config others[] = {own, own, own};
    others[0].topology = VERBCORE_TOPOLOGY_RING, others[1].ranks = 2, others[2].scratch = 320;
    static uint8_t room[2][1 << 18];
    OK(verbcore_team_open(room[0], sizeof room[0], hosts->device, &own, &teams[0], &error));
    for (int i = 0; i < 3; i++) {
        uint8_t offer[VERBCORE_OFFER_SIZE];
        others[i].rank = 1;
        OK(verbcore_team_open(room[1], sizeof room[1], hosts->device, &others[i], &teams[1], &error));
        OK(verbcore_team_offer(teams[1], 0, offer, &error));
        GIVES(VERBCORE_ERROR_INVALID, "give all ranks the same", verbcore_team_accept(teams[0], offer, &error));
        OK(verbcore_team_close(teams[1], &error));
    }
    OK(verbcore_team_close(teams[0], &error));
    size_t size;
    others[0].topology = VERBCORE_TOPOLOGY_SWITCHED;
    GIVES(VERBCORE_ERROR_INVALID, "no links on demand", verbcore_team_storage_size(hosts->device, &others[0], &size, &error));
    own.scratch = 319;
    GIVES(VERBCORE_ERROR_INVALID, "below 320", verbcore_team_storage_size(hosts->device, &own, &size, &error));
    hosts_close(hosts);
}

// Rank 1 goes on after a refusal, to a barrier that would match the others'.
static void expect_refusal_everywhere(void) {
    verbcore_collective barrier = {.size = sizeof barrier, .operation = VERBCORE_COLLECTIVE_BARRIER};
    begin(0, VERBCORE_COLLECTIVE_BARRIER, NULL, NULL, 0, 0);
    begin(2, VERBCORE_COLLECTIVE_BARRIER, NULL, NULL, 0, 0);
    ASSERT(verbcore_team_begin(teams[1], &barrier, NULL) < 0);
    await_all(VERBCORE_ERROR_DISCONNECTED);
    EACH_RANK if (!strstr(why[r].message, "rank 1 made a call with wrong arguments")) FAIL("%s\n", why[r].message);
    close_teams();
}

static void share_each_refusal(void) {
    int32_t data[2] = {0};
    verbcore_collective good = {
        sizeof good, NULL, data, 2, VERBCORE_COLLECTIVE_ALL_REDUCE, VERBCORE_TYPE_I32, VERBCORE_REDUCTION_SUM, 0, NULL, NULL};
    verbcore_collective bad[] = {good, good, good, good, good, good, good, good};
    bad[0].size = 1, bad[1].output = NULL, bad[2].input = &data[1], bad[3].count = SIZE_MAX / 2;
    bad[4].operation = 99, bad[5].data_type = 99, bad[6].reduction = 99;
    bad[7].operation = VERBCORE_COLLECTIVE_BROADCAST, bad[7].rank = RANKS;
    for (size_t i = 0; i <= sizeof bad / sizeof *bad; i++) {
        open_teams(VERBCORE_TOPOLOGY_MESH);
        ASSERT(verbcore_team_begin(teams[1], i < sizeof bad / sizeof *bad ? &bad[i] : NULL, NULL) < 0);
        expect_refusal_everywhere();
    }

    open_teams(VERBCORE_TOPOLOGY_MESH);
    begin(1, VERBCORE_COLLECTIVE_BARRIER, NULL, NULL, 0, 0);
    GIVES(VERBCORE_ERROR_STATE, "is running", verbcore_team_begin(teams[1], &good, &error));
    expect_refusal_everywhere();

    meet_teams(VERBCORE_TOPOLOGY_MESH);
    GIVES(VERBCORE_ERROR_STATE, "not started", verbcore_team_begin(teams[1], &good, &error));
    start_teams();
    expect_refusal_everywhere();
}

void test_team(void) {
    share_each_refusal();
    disagree();
    run_each_operation(VERBCORE_TOPOLOGY_MESH);
    run_each_operation(VERBCORE_TOPOLOGY_RING);

    open_teams(VERBCORE_TOPOLOGY_MESH);
    begin(0, VERBCORE_COLLECTIVE_BARRIER, NULL, NULL, 0, 0);
    begin(2, VERBCORE_COLLECTIVE_BARRIER, NULL, NULL, 0, 0);
    await_all(VERBCORE_ERROR_DISCONNECTED);
    EACH_RANK if (!strstr(why[r].message, "rank 1")) FAIL("%s\n", why[r].message);
    close_teams();

    // An open that runs out of objects leaves nothing behind.
    hosts = hosts_open();
    verbcore_channel_options channel = {.size = sizeof channel, .frame_size = 128, .frames = 1};
    verbcore_team_config config = {.size = sizeof config, .channel = &channel, .ranks = 10, .source = hosts->source};
    void *room = malloc(1 << 20);
    GIVES(VERBCORE_ERROR_LIMIT, "are used up", verbcore_team_open(room, 1 << 20, hosts->device, &config, teams, &error));
    config.ranks = 9;
    OK(verbcore_team_open(room, 1 << 20, hosts->device, &config, teams, &error));
    OK(verbcore_team_close(teams[0], &error));
    free(room);
    hosts_close(hosts);
}
