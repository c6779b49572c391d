# shellcheck shell=bash
# GID tables that are not as other tools expect them.

# late_connect PLACE PATTERN [OPTION...]: `left` listens, and its line must match.
late_connect() {
    says "$2" between left "verbcore-lab late-connect --listen 0.0.0.0 ${*:3}" "$1" 'verbcore-lab late-connect 192.0.2.2'
}

with_small_mtu() {
    local status=0
    at left 'ip link set eth0 mtu 1500'
    "$@" || status=$?
    at left 'ip link set eth0 mtu 4200'
    return "$status"
}

check 'the table is read, with types and prefixes' at right 'verbcore-lab gids'
fill_table right 192.0.2.3/24 2001:db8::3/64
check 'the same without the extended GID query' at right 'verbcore-lab old-rdma-core'
fill_table right 192.0.2.3/24 2001:db8::3/64

check 'equal MTUs stay at 4096' late_connect here '^soft: .* MTU 4096'
check 'different MTUs agree on the smaller, soft to rxe0' with_small_mtu late_connect here '^soft: .* MTU 1024'
check 'different MTUs agree on the smaller, rxe0 to rxe0' with_small_mtu late_connect right '192.0.2.3 .* MTU 1024'

fill_table left - 192.0.2.2/24 2001:db8::2/64
check 'devices shows the hole' says '^\[0,2,3\]$' at left "verbcore devices --json | jq -c '[.[0].gids[].index]'"
check 'doctor names slot 2' says 'NCCL_IB_GID_INDEX=2' at left 'verbcore doctor'
check 'doctor reads ibv_devinfo -v' says 'NCCL_IB_GID_INDEX=2' at left 'ibv_devinfo -v | verbcore doctor -'
check 'IPv4 in slot 2, from soft' late_connect here '^rxe0: ::ffff:192.0.2.2 .* used from slot 2'
check 'IPv4 in slot 2, from rxe0' late_connect right '^rxe0: ::ffff:192.0.2.2 .* used from slot 2'
check 'bench reports that slot' says '"device":"rxe0","link":"rdma",.*"gid_index":2,"verified":true' \
    at left 'verbcore bench --op write --mode latency --seconds 0.1 --json'
check 'an override is used' says '"gid_index":3,"verified":true' \
    at left 'VERBCORE_GID_INDEX=3 verbcore bench --op write --mode latency --seconds 0.1 --json'
check 'an override of the hole is explained' says 'GID index 1' at left '! VERBCORE_GID_INDEX=1 verbcore bench'
check 'the slot moves between opening and connecting' late_connect here '192.0.2.2 was in slot 2, and is used from slot 1' \
    "--ip 'addr del 192.0.2.2/24 dev eth0' --ip 'addr add 192.0.2.2/24 dev eth0'"
fill_table left 192.0.2.2/24 2001:db8::2/64
