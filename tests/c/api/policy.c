// The GID policy and the state machine, with no device.
#include "test.h"

void test_policy(void) {
    verbcore_port port = {.size = sizeof port, .state = VERBCORE_PORT_ACTIVE, .link_layer = VERBCORE_LINK_ETHERNET, .mtu = 1024};
    verbcore_gid_entry ours[] = {
        {.slot = {{{0xfe, 0x80, [15] = 1}}, 0, VERBCORE_ROCE_V2}, .prefix_length = 0, .netdev = "eth0"},
        {.slot = {VERBCORE_IPV4(192, 0, 2, 1), 2, VERBCORE_ROCE_V1}, .prefix_length = 24, .netdev = "eth0"},
        {.slot = {VERBCORE_IPV4(192, 0, 2, 1), 3, VERBCORE_ROCE_V2}, .prefix_length = 24, .netdev = "eth0"},
    };
    verbcore_gid_entry theirs[] = {
        {.slot = {{{0xfe, 0x80, [15] = 2}}, 0, VERBCORE_ROCE_V2}, .prefix_length = 0, .netdev = "eth0"},
        {.slot = {VERBCORE_IPV4(192, 0, 2, 2), 5, VERBCORE_ROCE_V2}, .prefix_length = 24, .netdev = "eth0"},
    };
    verbcore_port_table local = {"mlx5_0", 1, &port, ours, 3, 1, {0}};
    verbcore_port_table peer[] = {{"mlx5_0", 2, &port, NULL, 0, 1, {0}}, {"mlx5_1", 3, &port, theirs, 2, 1, {0}}};
    size_t size = verbcore_gid_storage_size(3, 5), count;
    char *block = malloc(size + 1), *storage = block + 1;
    verbcore_gid_pair pairs[4];
    OK(verbcore_gid_rank(storage, size, &local, 1, peer, 2, NULL, pairs, 4, &count, &error));
    ASSERT(count == 2 && pairs[0].local.index == 3 && pairs[0].peer.index == 5 && pairs[0].peer_table == 1);
    ASSERT(pairs[0].local.version == VERBCORE_ROCE_V2 && pairs[1].local.index == 0);

    verbcore_gid_filter filter = {.size = sizeof filter, .has_index = 1, .index = 0};
    OK(verbcore_gid_rank(storage, size, &local, 1, NULL, 0, &filter, pairs, 4, &count, &error));
    ASSERT(count == 1 && pairs[0].local.index == 0);
    filter.index = 2;
    GIVES(VERBCORE_ERROR_NO_PATH, "RoCE v1", verbcore_gid_rank(storage, size, &local, 1, peer, 2, &filter, pairs, 4, &count, &error));
    GIVES(VERBCORE_ERROR_STORAGE, "needs", verbcore_gid_rank(storage, 9, &local, 1, peer, 2, NULL, pairs, 4, &count, &error));

    verbcore_port slow = port, fast = port;
    slow.rate_megabits = 25000, fast.rate_megabits = 400000;
    verbcore_port_table two[] = {{"mlx5_0", 1, &slow, &ours[2], 1, 1, {0}}, {"mlx5_1", 2, &fast, &theirs[1], 1, 1, {0}}};
    OK(verbcore_gid_rank(storage, size, two, 2, NULL, 0, NULL, pairs, 4, &count, &error));
    ASSERT(count == 2 && pairs[0].local_table == 1);
    verbcore_gid_filter named = {.size = sizeof named, .device = "MLX5_0:1,mlx5_7"};
    OK(verbcore_gid_rank(storage, size, two, 2, NULL, 0, &named, pairs, 4, &count, &error));
    ASSERT(count == 1 && pairs[0].local_table == 0);
    // A program that was built before the field existed gives no rate.
    fast.size = offsetof(verbcore_port, rate_megabits);
    OK(verbcore_gid_rank(storage, size, two, 2, NULL, 0, NULL, pairs, 4, &count, &error));
    ASSERT(count == 2 && pairs[0].local_table == 0);
    free(block);

    uint32_t to = 0;
    verbcore_qp_attrs attrs = {.size = sizeof attrs, .mask = VERBCORE_ATTR_STATE | VERBCORE_ATTR_SQ_PSN, .state = VERBCORE_QP_RTS};
    GIVES(VERBCORE_ERROR_STATE, "needs TIMEOUT", verbcore_qp_check(VERBCORE_RC, VERBCORE_QP_RTR, &attrs, &to, &error));
    OK(verbcore_qp_check(VERBCORE_UC, VERBCORE_QP_RTR, &attrs, &to, &error));
    ASSERT(to == VERBCORE_QP_RTS);
}
