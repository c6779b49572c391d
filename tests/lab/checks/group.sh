# shellcheck shell=bash
# `verbcore group` on rxe, alone and together with the software device.

# group_passes OPTIONS PLACE:DEVICE...: one rank for each, of which the first is in the left guest.
group_passes() {
    local options=$1 size=$(($# - 1)) rank=0 spot ranks=() status=0
    shift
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
        (($(grep -c "\"ranks\":$size,.*\"verified\":true" "$scratch/rank-0.log") == 9))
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

check 'every collective, on two rxe devices that auto finds' group_passes '--op all --size 600K' left:auto right:auto
check 'every collective, in a ring of two rxe devices and the software device' \
    group_passes '--op all --size 100K --topology ring' left:rxe0 right:rxe0 here:soft
check 'a rank on rxe that is killed is named' killed_rank_is_named
