# shellcheck shell=bash
# Which ranks of a `verbcore group` share memory, where verbcore0 is each host's NIC.

# start_rank RANK SIZE OPTIONS [WORD...]: the words go in front of its command. It writes to rank-RANK.log.
start_rank() {
    local arguments
    read -ra arguments <<<"$3"
    rm -f "rank-$1.log"
    RANK=$1 WORLD_SIZE=$2 MASTER_ADDR=${HERE:?} VERBCORE_LOG=warn \
        under --interface eth0 "${@:4}" verbcore group --json "${arguments[@]}" &>"rank-$1.log" &
    ranks[$1]=$!
}

have_joined() {
    local rank
    for rank in "$@"; do
        grep -qs 'this is rank' "rank-$rank.log" || return
    done
}

# passes_with LINKS: every rank succeeds, and rank 0 has those links.
passes_with() {
    local rank status=0
    for rank in "${!ranks[@]}"; do
        wait "${ranks[rank]}" || status=$?
        cat "rank-$rank.log"
    done
    ((status == 0))
    [[ $(grep -m 1 '"verified":true' rank-0.log | grep -oP '"link":"\K\w+' | xargs) == "$1" ]]
}

on_two_hosts() {
    local ranks=() options="--op all --size 600K --seconds 0.01 --topology $1"
    start_rank 0 4 "$options"
    start_rank 1 4 "$options"
    host_name=there start_rank 2 4 "$options"
    host_name=there start_rank 3 4 "$options"
    passes_with "$2"
    (($(grep -l 'on the RDMA device verbcore0, the software device on 127.0.0.1' rank-[0-3].log | wc -l) == 4))
}
check 'a mesh has shared memory on each host, and the NIC between them' on_two_hosts mesh 'shm rdma rdma'
check 'so has a ring' on_two_hosts ring 'shm rdma'

pairs_that_keep_the_nic() {
    local ranks=() options='--size 100K --seconds 0.01'
    start_rank 0 8 "$options"
    start_rank 1 8 "$options"
    user=65533 start_rank 2 8 "$options"
    start_rank 3 8 "$options --device verbcore0"
    start_rank 4 8 "$options" env VERBCORE_LINKS=udp,tcp
    start_rank 5 8 "$options" env VERBCORE_PCAP=rank-5.pcap
    start_rank 6 8 "$options" env VERBCORE_DELAY=1us
    start_rank 7 8 "$options" env VERBCORE_LINKS=tcp,udp,shm
    passes_with 'shm rdma rdma rdma rdma rdma shm'
    if grep 'software device' rank-[2-6].log; then false; fi
}
check 'another user, a named device, VERBCORE_LINKS, a capture and a fault each keep the NIC' pairs_that_keep_the_nic

has_no_udp_socket_on_loopback() {
    ! ss -Huanp src 127.0.0.1 | grep '"verbcore"'
}

# Both ranks have one user's number, but the kernel knows that they are two users.
refused_by_the_kernel() {
    local ranks=() options='--size 100K --seconds 1'
    start_rank 0 2 "$options"
    user=65533 start_rank 1 2 "$options" unshare --map-user 65534
    await 'both ranks to join' have_joined 0 1
    has_no_udp_socket_on_loopback
    passes_with rdma
    grep 'rank 0 and rank 1 seem to be on one host, but cannot share memory' rank-0.log
}
check 'a pair whose trial of shared memory fails takes the NIC, and closes the other device' refused_by_the_kernel

# No rank uses its NIC, which has no such partition either.
check "a NIC's GID index, MTU and partition do not stop shared memory" says '"links":\[\{"rank":1,"device":"soft","link":"shm"\}\]' \
    under env VERBCORE_GID_INDEX=1 VERBCORE_MTU=1024 VERBCORE_PKEY=0x8001 verbcore group --local 2 --seconds 0.01 --json

# Silence alone would take 30 s. The bound leaves a busy machine room for the survivors' exits.
killed_rank_is_named() {
    local ranks=() options='--size 64K --seconds 100' rank start
    start_rank 0 3 "$options"
    # shellcheck disable=SC2016
    start_rank 1 3 "$options" sh -c 'echo $$ >victim && exec "$@"' sh
    host_name=there start_rank 2 3 "$options"
    await 'the ranks to join' have_joined 0 1 2
    grep 'software device' rank-1.log
    start=${EPOCHREALTIME/[.,]/}
    kill -KILL "$(<victim)"
    for rank in 0 2; do
        if wait "${ranks[rank]}"; then false; fi
        grep 'rank 1 has stopped answering' "rank-$rank.log"
    done
    echo "the others had ended after $(((${EPOCHREALTIME/[.,]/} - start) / 1000)) ms"
    ((${EPOCHREALTIME/[.,]/} - start < 3000000))
}
check 'a rank that is killed is named through shared memory and through the NIC' killed_rank_is_named
