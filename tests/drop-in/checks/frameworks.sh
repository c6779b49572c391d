# shellcheck shell=bash
# UCX, libfabric and Open MPI, each with verbs as its only way.

# RC needs UD to find its peers.
for transports in rc_verbs,ud_verbs ud_verbs; do
    ucx="env UCX_TLS=$transports ucx_perftest"
    for test in 'tag_lat -s 8' 'tag_bw -s 300000' 'ucp_put_bw -s 70000' 'ucp_get -s 70000' ucp_fadd; do
        check "UCX on $transports: $test" says '^Final: +200 ' between "$ucx" "$ucx localhost -n 200 -w 10 -t $test"
    done
done

for endpoint in msg rdm dgram; do
    pingpong="fi_pingpong -p verbs -e $endpoint -c -I 10"
    check "libfabric, $endpoint, with data checks" says '^1k +10 +=10' between "$pingpong" "$pingpong 127.0.0.1"
done

mpicc -O1 -Wall -Wextra -Werror -o ranks "${root:?}/tests/drop-in/programs/ranks.c"
mpi=(mpirun -np 4 --oversubscribe --mca pml ucx --mca btl self --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any)
for transports in rc_verbs,ud_verbs ud_verbs; do
    check "Open MPI, four ranks, UCX on $transports" says '^4 ranks agree' under "${mpi[@]}" -x "UCX_TLS=$transports,self" ./ranks
done
check 'the same at 2% loss' says '^4 ranks agree' under --loss 2% --reorder 2% "${mpi[@]}" -x UCX_TLS=rc_verbs,ud_verbs,self ./ranks
