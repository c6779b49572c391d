# shellcheck shell=bash
# One-sided transfers: the KV-cache example on rxe, and two devices of which one goes down.

# add_devices PLACE HOST: rxe1 and rxe2, each on an interface and a subnet of its own.
add_devices() {
    # The interfaces share a cable, so each must answer only for its own address.
    local number script='modprobe macvlan; echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore'
    for number in 1 2; do
        script+="; ip link add to-rxe$number link eth0 address 02:00:00:00:0$number:0$2 type macvlan mode bridge"
        script+="; ip link set to-rxe$number addrgenmode none up; ip addr add 198.18.$number.$2/24 dev to-rxe$number"
        script+="; rdma link add rxe$number type rxe netdev to-rxe$number"
    done
    at "$1" "$script"
}

on_both_guests() {
    "$1" left 2 &
    "$1" right 3
    wait $!
}

remove_devices() {
    at "$1" 'rdma link delete rxe1; rdma link delete rxe2; ip link delete to-rxe1; ip link delete to-rxe2
        echo 0 >/proc/sys/net/ipv4/conf/all/arp_ignore'
}

# one_fails own|other: which device goes down, as the connection sees it.
one_fails() {
    local command='VERBCORE_DEVICE=rxe1,rxe2 VERBCORE_LOG=warn verbcore-lab transfers 192.0.2.2:7000'
    says 'arrived whole' between left "$command" right "ip link set to-rxe1 up; ip link set to-rxe2 up; $command --fail $1"
}

check 'the KV-cache example on rxe' says 'came whole on rxe0' at left 'VERBCORE_DEVICE=rxe0 kv_cache'
check 'the guests get two more devices' on_both_guests add_devices
check 'a transfer takes both, and arrives whole when the second goes down' one_fails other
check "the same when the connection's own goes down" one_fails own
check 'those devices go again' on_both_guests remove_devices
