# shellcheck shell=bash
# `verbcore pipe`, and two nodes with registered buffers, between each two kinds of device.

# pipes VIA PLACE DEVICE ADDRESS PLACE DEVICE: the first place listens on the address.
pipes() {
    local stream='seq 300000' sum
    sum=$($stream | cksum)
    says "^$sum\$" between "$2" "set -o pipefail; verbcore pipe --via $1 --device $3 --listen $4 | cksum" \
        "$5" "$stream | verbcore pipe --via $1 --device $6 --connect $4"
}

# nodes DEVICE PLACE ADDRESS [--cm]: the first node is on `left`.
nodes() {
    says "^3 rounds on $1" between left "verbcore-lab nodes 192.0.2.2:7000 $3:7000 ${4:-}" \
        "$2" "verbcore-lab nodes $3:7000 192.0.2.2:7000 ${4:-}"
}

check 'nodes via tcp, rxe and rxe' nodes rxe0 right 192.0.2.3
check 'nodes via cm, rxe and rxe' nodes rxe0 right 192.0.2.3 --cm
check 'nodes via cm, rxe and the software device' nodes rxe0 here 192.0.2.1 --cm
for via in tcp cm; do
    check "pipe via $via, rxe to rxe" pipes "$via" left rxe0 192.0.2.2 right rxe0
    check "pipe via $via, software device to rxe" pipes "$via" left rxe0 192.0.2.2 here soft
    check "pipe via $via, rxe to software device" pipes "$via" here soft 192.0.2.1 right rxe0
done

check 'the guests change to siw' swap_driver rxe siw
check 'pipe via cm, siw to siw' pipes cm left siw0 192.0.2.2 right siw0
check 'nodes via cm, siw and siw' nodes siw0 right 192.0.2.3 --cm
check 'the guests change back to rxe' swap_driver siw rxe
