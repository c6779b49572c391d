# shellcheck shell=bash
# Between two hosts, and what a closed device keeps from the other.

# across PATTERN PROGRAM SERVER_WORDS CLIENT_WORDS. `options` go to both sides.
across() {
    local common="--interface eth0 ${options-} $2"
    server_host=there says "$1" between "$common $3" "$common $4"
}

reliable_programs() {
    check "rc pingpong, $1" across '^200 iters' 'ibv_rc_pingpong -g 1 -n 200 -c' '' "${THERE:?}"
    check "ib_write_bw, $1" across '^ *65536 +200 ' 'ib_write_bw -F -n 200' '' "$THERE"
    check "ib_read_bw -R, $1" across '^ *65536 +200 ' 'ib_read_bw -F -R -n 200' '' "$THERE"
    check "rping, $1" across 'rdma-ping-49:' 'rping -C 50 -V -S 5001' -s "-c -v -a $THERE"
    check "ucmatose, $1" across 'return status 0' 'ucmatose -c 5' '' "-s $THERE"
    check "UCX, $1" across '^Final: +50 ' 'env UCX_TLS=rc_verbs,ud_verbs ucx_perftest' '' "$THERE -n 50 -w 5 -t tag_bw -s 100000"
    check "libfabric, $1" across '^1m +5 +=5' 'fi_pingpong -p verbs -e msg -c -I 5' '' "$THERE"
}

reliable_programs 'between hosts'
check 'uc pingpong, between hosts' across '^200 iters' 'ibv_uc_pingpong -g 1 -n 200 -c' '' "$THERE"
check 'ud pingpong, between hosts' across '^200 iters' 'ibv_ud_pingpong -g 1 -n 200 -c' '' "$THERE"
check 'udaddy, between hosts' across 'return status 0' udaddy '' "-s $THERE"
check 'mckey, between hosts' across 'return status 0' 'mckey -m 239.1.2.3' "-b $THERE" "-s -b ${HERE:?}"
server_host=there check 'rping, between hosts, IPv6' says 'rdma-ping-9:' \
    between '--interface 2001:db8::2 rping -s -a :: -C 10 -V' '--interface 2001:db8::1 rping -c -C 10 -Vv -a 2001:db8::2'

# filter RULE: for what arrives at either host.
filter() {
    local name
    for name in here there; do
        on "$name" nft "flush ruleset; add table inet t; add chain inet t in { type filter hook input priority 0; }
            add rule inet t in iifname eth0 $1"
    done
}

# Otherwise the kernel would drop whole batches.
for name in here there; do on "$name" ip link set eth0 gso_max_segs 1; done
filter 'meta l4proto udp numgen random mod 100 < 5 counter drop'
reliable_programs 'at 5% loss'
check 'packets were lost' says 'packets [1-9][0-9]{2,}' on there nft list ruleset
filter 'udp dport != 4791 drop'
check 'rping, where a firewall passes only port 4791' across 'rdma-ping-49:' 'rping -C 50 -V -S 5001' -s "-c -v -a $THERE"
filter accept
options='--loss 5%' check 'rping, with --loss 5%' across 'rdma-ping-49:' 'rping -C 50 -V -S 5001' -s "-c -v -a $THERE"

has_port_4791() {
    on there ss -Huln 'sport = 4791' | grep -q .
}

# The first process on an address forwards for the others.
forwarder_is_killed() {
    local first server
    on there verbcore run --interface eth0 ibv_asyncwatch &
    await 'the first process to take port 4791' has_port_4791
    first=$(on there ss -Hulnp 'sport = 4791' | grep -oP 'pid=\K[0-9]+')
    host_name=there under --interface eth0 rping -s -P -V &
    host_name=there await 'the server to listen' listens
    under --interface eth0 rping -c -C 5 -V -a "$THERE"
    kill -KILL "$first"
    under --interface eth0 rping -c -C 5 -V -a "$THERE"
    server=$(on there ss -Hulnp 'sport = 4791' | grep -oP 'pid=\K[0-9]+')
    kill "$server"
    wait
}
check 'another process takes port 4791 over when its holder is killed' forwarder_is_killed

closed() {
    local receiver port qpn
    host_name=there under --explain --pcap closed.pcap ./verbs await-datagram >receiver.log 2>&1 &
    receiver=$!
    await 'its queue pair' grep -q '^qpn' receiver.log
    if has_port_4791; then false; fi
    read -r _ qpn < <(grep '^qpn' receiver.log)
    port=$(grep -oP 'UDP port \K[0-9]+' receiver.log)
    # The rule takes the datagram from another host straight to the closed process's own port.
    on there nft "add chain inet t pre { type nat hook prerouting priority -100; }; add rule inet t pre udp dport 4791 counter redirect to :$port"
    under --interface eth0 ./verbs send-datagram "$THERE" "$qpn" outside
    says 'packets [1-9]' on there nft list ruleset
    host_name=there under ./verbs send-datagram "$THERE" "$qpn" inside
    wait "$receiver"
    # The capture has all that reached the device, whatever that then made of it.
    [[ $(tshark -r closed.pcap -T fields -e ip.src) == "$THERE" ]]
    grep -x 'got inside' receiver.log
}
check 'a closed device has no port 4791, and hears nothing from another host' closed
filter accept

keeps_in() {
    filter 'meta l4proto { udp, igmp } counter'
    says 'return status 0' between "mckey -m 239.1.2.3 -b $HERE" "mckey -m 239.1.2.3 -b $HERE -s"
    if under --explain rping -c -a "$THERE" 2>refusal; then false; fi
    grep 'closed; open it with .verbcore run --interface' refusal
    says 'packets 0 ' on there nft list ruleset
}
check 'a closed device keeps its multicast here, and says why it calls no other host' keeps_in
