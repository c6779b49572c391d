# shellcheck shell=bash
# Every RC operation between each two kinds of device. `bench` checks SEND and WRITE with and without
# immediate data, READ, fetch-and-add and compare-and-swap.

declare -A device_at=([here]=soft [left]=rxe0 [right]=rxe0)
declare -A address_of=([here]=192.0.2.1 [left]=192.0.2.2 [right]=192.0.2.3)

# every_operation INITIATOR TARGET MODE [ADDRESS]
every_operation() {
    local address=${4:-${address_of[$2]}} choice verified status=0
    for choice in '--size 10001' '--op atomic'; do
        between "$2" "verbcore bench --device ${device_at[$2]} --listen $address >/dev/null" \
            "$1" "verbcore bench --device ${device_at[$1]} --connect $address $choice --mode $3 --seconds 0.1 --json" ||
            status=$?
    done >"${scratch:?}/results"
    cat "$scratch/results"
    verified=$(jq -Rr 'fromjson? | select(.verified) | .op' "$scratch/results" | xargs)
    [[ $status == 0 && $verified == 'send write read atomic' ]]
}

# It also fails if nothing was dropped, because it would then have shown nothing.
with_loss() {
    # Soft-RoCE repairs a lost last packet only after a seventh of the peer timeout.
    # shellcheck disable=SC2034 # `at` reads it.
    local status=0 guest settings=VERBCORE_PEER_TIMEOUT=3.5
    # Each guest drops 5% of the RoCE packets that it sends, and the namespace 5% of its own.
    for guest in left right; do
        at "$guest" 'tc qdisc replace dev eth0 root handle 1: prio
            tc qdisc add dev eth0 parent 1:3 netem loss 5%
            tc filter add dev eth0 parent 1: protocol ip u32 match ip dport 4791 0xffff flowid 1:3'
    done
    nft 'table inet loss { chain out { type filter hook output priority 0; udp dport 4791 numgen random mod 20 0 counter drop; }; }'
    "$@" || status=$?
    dropped_by "$2" && dropped_by "$3" || status=1
    nft delete table inet loss
    for guest in left right; do
        at "$guest" 'tc qdisc del dev eth0 root'
    done
    return "$status"
}

dropped_by() {
    if [[ $1 == here ]]; then
        says 'packets [1-9]' nft list table inet loss
    else
        says 'dropped [1-9]' at "$1" 'tc -s qdisc show dev eth0'
    fi
}

for ends in 'here left' 'left here' 'right left'; do
    read -r initiator target <<<"$ends"
    title="${device_at[$initiator]} to ${device_at[$target]}"
    check "$title, one at a time" every_operation "$initiator" "$target" latency
    check "$title, streaming" every_operation "$initiator" "$target" bandwidth
    check "$title, streaming with 5% loss" with_loss every_operation "$initiator" "$target" bandwidth
done
check 'soft to rxe0, IPv6' every_operation here left latency 2001:db8::2
check 'rxe0 to soft, IPv6' every_operation left here latency 2001:db8::1
