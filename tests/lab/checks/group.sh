# shellcheck shell=bash
# `verbcore group` on rxe, alone, together with the software device, and with shared memory inside a guest.

# group_passes LINKS OPTIONS PLACE:DEVICE...: one rank for each. The first is in the left guest, and has those links.
group_passes() {
    local links=$1 options=$2 size=$(($# - 2)) rank=0 spot ranks=() status=0
    shift 2
    for spot in "$@"; do
        at "${spot%:*}" "RANK=$rank WORLD_SIZE=$size MASTER_ADDR=192.0.2.2 \
            verbcore group --device ${spot#*:} --json --seconds 0.01 $options" >"${scratch:?}/rank-$rank.log" &
        ranks+=($!)
        rank=$((rank + 1))
    done
    for rank in "${!ranks[@]}"; do
        wait "${ranks[rank]}" || status=$?
        cat "$scratch/rank-$rank.log"
    done
    ((status == 0)) && grep -q 'on the RDMA device rxe0' "$scratch/rank-0.log" &&
        (($(grep -c "\"ranks\":$size,.*\"verified\":true" "$scratch/rank-0.log") == 17)) &&
        [[ $(tail -n 1 "$scratch/rank-0.log" | jq -r '[.links[].link] | join(" ")') == "$links" ]]
}

# A frame takes a receive for at most 16 packets, and a READ takes none.
long_operation_is_read() {
    local run='WORLD_SIZE=2 MASTER_ADDR=192.0.2.2 verbcore group --device rxe0 --size 4M --seconds 0.01' before after other
    local counters='cd /sys/class/infiniband/rxe0/ports/1/hw_counters && cat rcvd_pkts rdma_recvs'
    mapfile -t before < <(at left "$counters")
    at right "RANK=1 $run" &
    other=$!
    at left "RANK=0 $run"
    wait "$other"
    mapfile -t after < <(at left "$counters")
    echo "$((after[0] - before[0])) packets took $((after[1] - before[1])) receives"
    ((after[0] - before[0] > 20 * (after[1] - before[1])))
}

# Rank 1 is killed a second after it has joined.
killed_rank_is_named() {
    local run='WORLD_SIZE=2 MASTER_ADDR=192.0.2.2 verbcore group --device rxe0 --size 64K --seconds 200' survivor
    says 'rank 1 has stopped answering' at left "! RANK=0 $run" &
    survivor=$!
    at right "log=\$(mktemp); RANK=1 $run 2>\$log &
        until grep -q verbcore: \$log; do sleep 0.1; done; sleep 1; cat \$log; kill -KILL \$!"
    wait "$survivor"
}

# Ranks 0 and 1 share the left guest. Each has one UDP socket, on loopback and not on rxe's port. Then rank 1 is killed.
killed_rank_in_shared_memory_is_named() {
    local run='WORLD_SIZE=3 MASTER_ADDR=192.0.2.2 verbcore group --size 64K --seconds 200' survivors=()
    says 'rank 1 has stopped answering' at left "! RANK=0 $run" &
    survivors+=($!)
    says 'rank 1 has stopped answering' at right "! RANK=2 $run" &
    survivors+=($!)
    at left "log=\$(mktemp); RANK=1 $run 2>\$log &
        until grep -q verbcore: \$log; do sleep 0.1; done; ss -Huanp; cat \$log; kill -KILL \$!" | tee "$scratch/victim.log"
    wait "${survivors[0]}"
    wait "${survivors[1]}"
    grep -q 'on the RDMA device rxe0, the software device' "$scratch/victim.log"
    [[ $(awk '/"verbcore"/ { sub(/:[0-9]+$/, "", $4); print $4 }' "$scratch/victim.log" | xargs) == '127.0.0.1 127.0.0.1' ]]
}

check 'every collective, on two rxe devices that auto finds' group_passes rdma '--op all --size 600K' left:auto right:auto
check 'every collective, in a ring of two rxe devices and the software device' \
    group_passes 'rdma rdma' '--op all --size 36K --topology ring' left:rxe0 right:rxe0 here:soft
check 'every collective, by shared memory inside a guest, and by rxe to a rank there that names it and to the other guest' \
    group_passes 'shm rdma rdma' '--op all --size 36K' left:auto left:auto left:rxe0 right:auto
check "a long all-reduce on rxe READs the callers' buffers" long_operation_is_read
check 'a rank on rxe that is killed is named' killed_rank_is_named
check 'shared memory beside rxe opens no port to the network, and a killed rank is named' killed_rank_in_shared_memory_is_named
