# shellcheck shell=bash
# rdma-core's examples and perftest, on one host.

for transport in rc uc ud srq; do
    for waiting in '' -e; do
        program="ibv_${transport}_pingpong -n 200 -c $waiting"
        check "$program" says '^200 iters' between "$program -g 0" "$program -g 1 localhost"
    done
done
check 'ibv_rc_pingpong -N' says '^200 iters' between 'ibv_rc_pingpong -N -n 200 -g 0' 'ibv_rc_pingpong -N -n 200 -g 0 localhost'

# A result's row starts with the size and the count.
for test in {send,write,read,atomic}_{bw,lat}; do
    for flags in '' -R; do
        check "ib_$test $flags" says '^ *[0-9]+ +200 ' between "ib_$test -F -n 200 $flags" "ib_$test -F -n 200 $flags localhost"
    done
done
for flags in '-c UC -s 512' '-c UD -s 512' '-R -c UD -s 512' --use-srq -e '-b -q 4'; do
    check "ib_send_bw $flags" says '^ *[0-9]+ +[28]00 ' between "ib_send_bw -F -n 200 $flags" "ib_send_bw -F -n 200 $flags localhost"
done

first_example() {
    says '^ *65536 +1000 ' as_user bash -ec "$("${root:?}/tests/docs/example" docs/run.md); wait \$!"
}
check 'the example in docs/run.md' first_example

check rping says 'rdma-ping-9:' between 'rping -s -C 10 -V -S 5001' 'rping -c -C 10 -Vv -S 5001 -a 127.0.0.1'
check 'rping, moving its own queue pairs' says 'rdma-ping-9:' between 'rping -s -q -C 10 -V' "rping -c -q -C 10 -Vv -a ${HERE:?}"
check 'rping, IPv6' says 'rdma-ping-9:' between 'rping -s -a :: -C 10 -V' 'rping -c -C 10 -Vv -a ::1'
server_user=65533 check 'rping, between two users' says 'rdma-ping-9:' between 'rping -s -C 10 -V' 'rping -c -C 10 -Vv -a localhost'
beside_native_program() {
    as_user verbcore bench --device "soft:ip=$HERE" --op read --mode latency --seconds 3 >/dev/null &
    local native=$!
    await 'its device' grep -q "verbcore-shm-1/$HERE/4791" /proc/self/net/unix
    between 'rping -s -C 10 -V' "rping -c -C 10 -Vv -a $HERE" && wait "$native"
}
check "rping, while a program of verbcore's own has port 4791" says 'rdma-ping-9:' beside_native_program
check ucmatose says 'return status 0' between 'ucmatose -c 20' 'ucmatose -c 20 -s localhost'
check 'ucmatose, migrating' says 'return status 0' between 'ucmatose -m' 'ucmatose -m -s localhost'
check udaddy says 'return status 0' between 'udaddy -c 3' 'udaddy -c 3 -s localhost'
check mckey says 'return status 0' between "mckey -m 239.1.2.3 -b $HERE" "mckey -m 239.1.2.3 -b $HERE -s"
check 'mckey, with an IPv6 group' says 'return status 0' between 'mckey -m ff0e::1:2 -b ::1' 'mckey -m ff0e::1:2 -b ::1 -s'
check 'rdma_server, with synchronous ids' says 'rdma_client: end 0' between rdma_server rdma_client
