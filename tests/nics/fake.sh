# shellcheck shell=bash
# Builds the fake libibverbs and librdmacm, for a script that has a `scratch` folder and the tree's `root`.
: "${scratch:?}" "${root:?}"
"$root/.ci/apt-install" gcc libc6-dev libibverbs-dev librdmacm-dev
mkdir "$scratch/fake"
build_fake() {
    cc -std=gnu11 -O1 -Wall -Wextra -Wno-unused-parameter -Werror -shared -fPIC -pthread \
        "-Wl,-soname,$1" -o "$scratch/fake/$1" "${@:2}" -ldl
}
build_fake libibverbs.so.1 "$root"/tests/nics/fake/{device,memory,queues,wire}.c
build_fake librdmacm.so.1 "$root/tests/nics/fake/rdmacm.c"

# on_fake NIC[+peermem] [VARIABLE=VALUE...] COMMAND...: fake0 has that NIC's habits, and the kernel that module or none.
on_fake() {
    # shellcheck disable=SC2016
    local modules='
        for folder in /sys/module /sys/kernel/mm; do mount -t tmpfs none $folder; done
        [[ $0 != *+peermem ]] || { mkdir /sys/module/nvidia_peermem; touch /sys/module/nvidia_peermem/version; }
        exec env "$@"'
    unshare --map-root-user --mount bash -ec "$modules" "$1" "FAKE_NIC=${1%+peermem}" \
        "LD_PRELOAD=$scratch/fake/libibverbs.so.1" "LD_LIBRARY_PATH=$scratch/fake" "${@:2}"
}
