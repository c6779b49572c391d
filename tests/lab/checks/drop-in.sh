# shellcheck shell=bash
# Debian's programs under `verbcore run`, as the user `nobody`, against the same programs on rxe.

dropped_in="setpriv --reuid 65534 --regid 65534 --clear-groups ${scratch:?}/drop-in/bin/verbcore run --interface br0 --"

# Their clients do not retry.
serves() {
    local look='grep -qE ":4853 [0:]+ 0A |@verbcore/.*/[0-9a-f]{5,}/[0-9]+$" /proc/self/net/{tcp,tcp6,unix}'
    # shellcheck disable=SC2016 # The shell of `at` expands it.
    [[ $1 == here ]] || look+=' || [[ $(rdma resource show cm_id) == *LISTEN* ]]'
    at "$1" "$look"
}

# with_rxe PATTERN PROGRAM SERVER_WORDS CLIENT_WORDS SERVER_PLACE: the server's address ends the client's words.
with_rxe() {
    local -A commands=([here]="$dropped_in $2" [left]=$2) addresses=([here]=192.0.2.1 [left]=192.0.2.2) others=([here]=left [left]=here)
    local server
    at "$5" "${commands[$5]} $3" &
    server=$!
    await 'the server to listen' serves "$5"
    says "$1" at "${others[$5]}" "${commands[${others[$5]}]} $4 ${addresses[$5]}"
    wait "$server"
}

fill_table left 192.0.2.2/24 2001:db8::2/64
for place in here left; do
    where="with the server $([[ $place == here ]] && echo under verbcore run || echo on rxe)"
    check "ibv_rc_pingpong, $where" with_rxe '^50 iters' 'ibv_rc_pingpong -g 1 -n 50 -c' '' '' "$place"
    check "ibv_ud_pingpong, $where" with_rxe '^50 iters' 'ibv_ud_pingpong -g 1 -n 50 -c' '' '' "$place"
    check "ib_write_bw, $where" with_rxe '^ *65536 +20 ' 'ib_write_bw -x 1 -F -n 20' '' '' "$place"
    check "ib_read_bw, $where" with_rxe '^ *65536 +20 ' 'ib_read_bw -x 1 -F -n 20' '' '' "$place"
    check "ib_atomic_lat, $where" with_rxe '^ *8 +20 ' 'ib_atomic_lat -x 1 -F -n 20' '' '' "$place"
    check "rping, $where" with_rxe 'rdma-ping-9:' 'rping -C 10 -V -S 5001' -s '-c -v -a' "$place"
    check "udaddy, $where" with_rxe 'return status 0' udaddy '' -s "$place"
done
