# shellcheck shell=bash
# The software device against rdma-core's own pingpong programs on rxe.

# against_stock_server PROTOCOL GID_INDEX DEVICE
against_stock_server() {
    says '^50 round trips' between left "ibv_$1_pingpong -g $2 -n 50 -c" \
        here "verbcore ping --protocol $1 --count 50 --device $3 --connect 192.0.2.2"
}

# against_stock_client PROTOCOL GID_INDEX DEVICE ADDRESS
against_stock_client() {
    # The stock client does not retry, so it starts when the port is open.
    at here "verbcore ping --protocol $1 --count 50 --device $3 --listen $4" &
    local server=$!
    await 'the server to listen' says 18515 ss -Hltn >/dev/null
    says '^50 iters' at left "ibv_$1_pingpong -g $2 -n 50 $4"
    wait "$server"
}

for protocol in rc uc ud; do
    check "$protocol pingpong, IPv4, as client" against_stock_server "$protocol" 1 soft
    check "$protocol pingpong, IPv4, as server" against_stock_client "$protocol" 1 soft 192.0.2.1
    check "$protocol pingpong, IPv6, as client" against_stock_server "$protocol" 2 soft:ip=2001:db8::1
    check "$protocol pingpong, IPv6, as server" against_stock_client "$protocol" 2 soft 2001:db8::1
done

ip -batch - <<'LINKS'
link add raw0 mtu 4200 type veth peer name raw1 mtu 4200
link set raw1 master br0 up
link set raw0 up
LINKS
check 'rc pingpong, raw Ethernet, IPv4, as client' against_stock_server rc 1 soft:eth=raw0,ip=192.0.2.9/24
check 'rc pingpong, raw Ethernet, IPv4, as server' against_stock_client rc 1 soft:eth=raw0,ip=192.0.2.9/24 192.0.2.1
check 'rc pingpong, raw Ethernet, IPv6, as client' against_stock_server rc 2 soft:eth=raw0,ip=2001:db8::9/64
check 'rc pingpong, raw Ethernet, IPv6, as server' against_stock_client rc 2 soft:eth=raw0,ip=2001:db8::9/64 192.0.2.1
ip link del raw0

check 'rc pingpong, verbcore on rxe' says '^50 round trips' between left 'ibv_rc_pingpong -g 1 -n 50 -c' \
    right 'verbcore ping --protocol rc --count 50 --connect 192.0.2.2'
check 'rc pingpong, both ends on one rxe' says 'using the RDMA device rxe0' \
    between left 'ibv_rc_pingpong -g 1 -n 50 -c' left 'verbcore ping --protocol rc --count 50 --connect 127.0.0.1'
