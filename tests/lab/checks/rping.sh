# shellcheck shell=bash
# Both connection managers against rdma-core's rping: our own on the software device, and the
# kernel's on rxe and on Soft-iWARP.

rping='verbcore ping --protocol rping --size 5001'
rping_done='^20 round trips of 5001'

# rping_listens PLACE: the stock client does not retry, so it starts when this holds.
rping_listens() {
    if [[ $1 == here ]]; then
        grep -q 'listening on' "${scratch:?}/rping.log"
    else
        at "$1" 'rdma resource show cm_id' | grep LISTEN >/dev/null
    fi
}

# to_stock_rping PLACE DEVICE ADDRESS: the server is on `left`.
to_stock_rping() {
    says "$rping_done" between left "rping -s -V -S 5001 -a $3" "$1" "$rping --count 20 --device $2 --connect $3"
}

# from_stock_rping PLACE DEVICE ADDRESS [LISTEN]: the client is on `left`.
from_stock_rping() {
    : >"$scratch/rping.log"
    at "$1" "$rping --count 20 --device $2 --listen ${4:-$3}" >>"$scratch/rping.log" &
    local server=$!
    await 'the server to listen' rping_listens "$1"
    at left "rping -c -V -S 5001 -C 20 -a $3"
    wait "$server" || { cat "$scratch/rping.log" && false; }
    says "$rping_done" cat "$scratch/rping.log"
}

# rping_late SERVER_PLACE ADDRESS CLIENT_PLACE: the client has been refused before the server starts.
rping_late() {
    says "$rping_done" between "$1" "sleep 2; $rping --listen $2" "$3" "$rping --count 20 --connect $2"
}

# rping_fails PATTERN PLACE COMMAND
rping_fails() {
    says "$1" at "$2" "status=0; $3 || status=\$?; ((status == 1))"
}

# rping_busy ADDRESS: while the server on `left` has a client, a second is told why it is rejected.
rping_busy() {
    rping_fails 'gave up: it is busy with another client' left "
        log=\$(mktemp)
        $rping --listen $1 2>\$log & server=\$!
        $rping --count 100000000 --connect $1 & client=\$!
        trap 'kill -KILL \$client \$server' EXIT
        until grep -q serving \$log; do sleep 0.5; done
        kill -STOP \$client
        $rping --connect $1"
}

check 'rping, IPv4, as client' to_stock_rping here soft 192.0.2.2
check 'rping, IPv4, as server' from_stock_rping here auto 192.0.2.1
check 'rping, IPv6, as client' to_stock_rping here auto 2001:db8::2
check 'rping, IPv6, as server' from_stock_rping here soft 2001:db8::1
check 'rping, verbcore on rxe, as client' to_stock_rping right rxe0 192.0.2.2
check 'rping, verbcore on rxe, as server on a wildcard' from_stock_rping right auto 192.0.2.3 0.0.0.0
check 'rping, verbcore on rxe, IPv6, as server' from_stock_rping right auto 2001:db8::3
check 'rping, rxe to rxe, the client first' rping_late left 192.0.2.2 right
check 'rping, the software device to rxe, the client first' rping_late left 192.0.2.2 here
check 'rping, two software devices on one address, the client first' rping_late here 192.0.2.1 here

ip -batch - <<'LINKS'
link add raw0 type veth peer name raw1
link set raw1 master br0 up
link set raw0 up
link set br0 mtu 4200
LINKS
narrow=soft:eth=raw0,ip=192.0.2.9/24
check 'rping, raw Ethernet at MTU 1500, as client' to_stock_rping here "$narrow" 192.0.2.2
check 'a request whose MTU is too large is rejected' says 'MTU is too large.*reason 26' between \
    here "VERBCORE_TIMEOUT=10 $rping --device $narrow --listen 192.0.2.9 || ((\$? == 1))" \
    left "! $rping --connect 192.0.2.9"
ip link del raw0

check 'a side without UDP port 4791 says that stock peers cannot reach it' rping_fails 'has UDP port .*holds port 4791' \
    left "VERBCORE_TIMEOUT=0.5 $rping --device soft --listen 192.0.2.2"
check 'rdma_cm: a port that nobody listens on' rping_fails 'nobody listens on that port' \
    right "VERBCORE_TIMEOUT=3 $rping --connect 192.0.2.2:9"
check 'rdma_cm: a peer that does not answer' rping_fails 'gave up after 1s.*does not answer' \
    right "VERBCORE_TIMEOUT=1 $rping --connect 192.0.2.1"
check 'rdma_cm: a rejection with its reason' rping_busy 192.0.2.2
check 'rdma_cm: an address of no RDMA device' rping_fails 'no RDMA device has the address 127.0.0.1' \
    right "$rping --device rxe0 --listen 127.0.0.1"
check 'rdma_cm: no library' rping_fails 'cannot load librdmacm.*install rdma-core' right \
    "unshare -m sh -c 'mount --bind /dev/null /usr/lib/*/librdmacm.so.1 && $rping --device rxe0 --listen 192.0.2.3'"
at right 'mv /dev/infiniband/rdma_cm /dev/infiniband/hidden'
check 'rdma_cm: no rdma_ucm' rping_fails 'modprobe rdma_ucm' right "$rping --device rxe0 --listen 192.0.2.3"
at right 'mv /dev/infiniband/hidden /dev/infiniband/rdma_cm'

check 'the guests change to siw' swap_driver rxe siw
check 'rping, verbcore on siw, as client' to_stock_rping right auto 192.0.2.2
check 'rping, verbcore on siw, as server' from_stock_rping right siw0 192.0.2.3
check 'rping, siw to siw, the client first' rping_late left 192.0.2.2 right
check 'iWARP: a rejection with its reason' rping_busy 192.0.2.2
check 'the guests change back to rxe' swap_driver siw rxe
