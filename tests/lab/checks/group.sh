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

check 'every collective, on two rxe devices that auto finds' group_passes '--op all --size 600K' left:auto right:auto
check 'every collective, in a ring of two rxe devices and the software device' \
    group_passes '--op all --size 100K --topology ring' left:rxe0 right:rxe0 here:soft
