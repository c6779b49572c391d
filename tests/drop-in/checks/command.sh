# shellcheck shell=bash
# shellcheck disable=SC2016 # The programs' own shells expand these.
# The command itself, its options, and the files that programs look for.

ends_with() {
    local wanted=$1 status=0
    shift
    "$@" || status=$?
    echo "status $status"
    ((status == wanted))
}

# refuses STATUS PATTERN COMMAND...
refuses() {
    says "$2" ends_with "$1" merged "${@:3}"
}

merged() {
    "$@" 2>&1
}

unchanged() {
    # A shell blocks signals while it forks, so grep takes its place.
    local look='ls /proc/$$/fd; exec grep -E "^Sig(Ign|Blk)" /proc/self/status' signals
    for signals in - ''; do
        # shellcheck disable=SC2064 # The action is fixed now.
        trap "$signals" PIPE USR1
        bash -c "sh -c '$look'; :" <&- >direct
        bash -c "verbcore run sh -c '$look'; :" <&- | diff direct -
    done
    verbcore run sh -c 'echo $$' >pid &
    wait $!
    [[ $(<pid) == "$!" ]]
}

check 'the exit status is the program'\''s' ends_with 37 under -- sh -c 'exit 37'
check 'so is a death by a signal' ends_with 143 under sh -c 'kill $$'
check 'it keeps its process id, signals and closed descriptors' unchanged
check 'its own flags stay its own' says '^--loss  x$' under printf '%s %s %s\n' --loss '' x
check 'a program that is missing' refuses 127 'cannot run "no-such"' under no-such
check 'a program that cannot be run' refuses 126 'cannot run' under /etc/passwd
check 'an interface that is missing' refuses 2 'eth9.*ip -brief address' under --interface eth9 true
check 'a name that is a path' refuses 2 'letters, digits' under --name ../x true
check 'a loss that may or may not be a percentage' refuses 2 'such as 5%' under --loss 5 true
check 'a delay without a unit' refuses 2 'with its unit' under --delay 10 true
check 'a wrong variable' refuses 2 VERBCORE_LOSS as_user env VERBCORE_LOSS=some verbcore run true

moved() {
    local installed
    installed=$(dirname "$(command -v verbcore)")/..
    mkdir -p 'a b:c/bin' 'a b:c/lib'
    cp "$installed/bin/verbcore" 'a b:c/bin'
    refuses 1 'make -C ffi' as_user 'a b:c/bin/verbcore' run true
    cp -a "$installed/lib/verbcore" 'a b:c/lib'
    ln -s 'a b:c/bin/verbcore' linked
    says verbcore0 as_user ./linked run ibv_devices
}
check 'it finds its libraries from a link and in any folder, or says how to get them' moved

gids() {
    under ibv_devinfo -v >info
    grep -E "hca_id:\s+verbcore0" info
    [[ $(grep -cE "GID\[ +[01]\]:\s+::ffff:$1, RoCE v2" info) == 2 ]]
}
check 'verbcore0 has GIDs 0 and 1, on the address of the default route' gids "${HERE:?}"
alone() {
    unshare --net sh -c 'ip link set lo up && verbcore run ibv_devinfo -v'
}
check 'with no route it is on loopback' says '::ffff:127.0.0.1' alone
check '--name' says '^rxe0 RoCE v2 eth0$' under --name rxe0 sh -c \
    'ibv_devices | grep -q rxe0 && cd /sys/class/infiniband && echo * $(cat rxe0/ports/1/gid_attrs/*s/1 | sort)'
check 'one user gets shared memory' says '"link":"shm"' between 'verbcore bench --device soft --listen 127.0.0.1:7001' \
    'verbcore bench --device soft --connect 127.0.0.1:7001 --seconds 0.01 --json'
server_user=65533 check 'two users get UDP' says '"link":"udp"' between 'verbcore bench --device soft --listen 127.0.0.1:7001' \
    'verbcore bench --device soft --connect 127.0.0.1:7001 --seconds 0.01 --json'
check 'the device has its nodes' under sh -c 'test -c /dev/infiniband/uverbs0 && test -w /dev/infiniband/rdma_cm'
check "verbcore's own programs take it for a NIC" says '"verified":true' under verbcore bench --device verbcore0 --size 9000 --seconds 0.05 --json

captured() {
    between 'ibv_rc_pingpong -g 0 -n 5 -s 100' '--pcap run.pcap ibv_rc_pingpong -g 0 -n 5 -s 100 localhost'
    (($(tshark -r run.pcap --disable-protocol rpcordma -Y 'infiniband.bth.opcode == 4 && !_ws.malformed' | wc -l) >= 10))
}
check '--pcap' captured

explained() {
    says 'ibv_modify_qp fails with errno 22.*needs MIN_RNR_TIMER' merged under --explain ./verbs mistakes
    says 'no region has that lkey' merged under --explain ./verbs mistakes
    says 'has failed: .*REM_ACCESS_ERR' merged under --explain ./verbs mistakes
    [[ -z $(merged under ./verbs mistakes) ]]
}
check '--explain names the missing attribute and the wrong key, and without it nothing is printed' explained

survivors() {
    under "$@" ./verbs datagrams
}

faults() {
    local all lossy
    all=$(survivors) lossy=$(survivors --loss 20% --seed 7)
    [[ $all == "$(seq 0 199)" && $lossy == "$(survivors --loss 0.2 --seed 7)" && $lossy != "$(survivors --loss 0.2 --seed 8)" ]]
    (($(wc -l <<<"$lossy") > 130 && $(wc -l <<<"$lossy") < 190))
    [[ $(survivors --reorder 20% --seed 7) != "$all" && $(survivors --reorder 20% | sort -n) == "$all" ]]
    says '^5 iters in 0\.[5-9]|^5 iters in [1-9]' between 'ibv_rc_pingpong -g 0 -n 5' '--delay 100ms ibv_rc_pingpong -g 0 -n 5 localhost'
}
check '--loss, --seed, --reorder and --delay' faults
