# shellcheck shell=bash
# The NCCL plugin under its harness, on rxe with IPv4 in slot 2.

harness="NCCL_SOCKET_IFNAME=eth nccl-harness ${scratch:?}/libnccl-net-verbcore.so"

# across VERSION SCENARIO: rank 0 is on `left`, and rank 1 on `right`.
across() {
    between left "$harness $1 $2 0 192.0.2.2" right "$harness $1 $2 1 192.0.2.2"
}

fill_table left - 192.0.2.2/24 2001:db8::2/64
check 'the plugin offers rxe0, and finds IPv4 in slot 2' \
    says 'device 0 is rxe0:1, and prefers GID index 2 \(::ffff:192.0.2.2\)' at left "$harness 12 devices"
check 'it moves 0 B to 64 MiB over 32 connections' across 12 exchange
for version in 8 9 10 11; do
    check "version $version has 256 sends in flight" across "$version" full-depth
done
for scenario in ll-flags ll128-flags late-accept rival-calls too-large bad-handles bad-arguments aborted; do
    check "the plugin's scenario $scenario" across 12 "$scenario"
done
check 'it notices a killed peer' at left "NCCL_IB_TIMEOUT=17 $harness 12 dead-peer"
check 'it takes NCCL_IB_HCA, NCCL_IB_GID_INDEX, NCCL_IB_TC and NCCL_IB_TIMEOUT' says 'prefers GID index 3 \(2001:db8::2\)' \
    at left "NCCL_IB_HCA==rxe0:1 NCCL_IB_GID_INDEX=3 NCCL_IB_TC=104 NCCL_IB_TIMEOUT=22 $harness 12 one-message"
check 'it explains an index that names the hole' says 'rxe0:1 is left out: .*GID index 1' \
    at left "! NCCL_IB_GID_INDEX=1 $harness 12 devices"
check 'it offers nothing when rxe0 is excluded' says 'no device is usable' at left "! NCCL_IB_HCA=^rxe $harness 12 devices"
fill_table left 192.0.2.2/24 2001:db8::2/64
