# shellcheck shell=bash
# Five ways in which a host can be unfit. This group leaves `right` without its device.

# provoke KIND MESSAGE WRAPPER: under the wrapper, the library reports that kind, and the command
# exits with 1 and that message.
provoke() {
    at right "$3 verbcore-lab expect $1"
    says "$2" at right "status=0; $3 verbcore bench --device rxe0 || status=\$?; ((status == 1))"
}

# falls_back MESSAGE WRAPPER
falls_back() {
    says "using the software device on 127.0.0.1 .*$1" at right "$2 verbcore bench --op send --mode latency --seconds 0.1"
}

low_limit='prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock --inh-caps=-ipc_lock'
check 'a locked-memory limit that is too low' provoke locked-memory 'limit of 64 KiB .*ulimit -l' "$low_limit"

at right 'chmod 600 /dev/infiniband/uverbs0'
check 'no permission' provoke no-permission 'no permission .*uverbs0' 'setpriv --reuid=65534 --regid=65534 --clear-groups'

at right 'ip link set eth0 down'
check 'a port that is down' provoke port-down 'is down.*ip link set' ''
check 'auto then uses the software device, and says why' falls_back 'is down' ''

at right 'rdma link delete rxe0'
check 'no device' provoke no-device 'no RDMA device named rxe0.*rdma link add' ''

# The guest's writes are thrown away.
at right 'rm /usr/lib/*/libibverbs.so*'
check 'no library' provoke no-library 'cannot load libibverbs.*install rdma-core' ''
check 'without rdma-core it starts, says so, and uses the software device' falls_back 'cannot load libibverbs' ''
