# shellcheck shell=bash
# A GPU's memory, on the fake libibverbs.
# shellcheck source=/dev/null
source "${root:?}/tests/nics/fake.sh"

moves_a_gpus_bytes() {
    local flags
    read -ra flags <<<"$(pkg-config --cflags --libs verbcore) -Wl,-rpath,${prefix:?}/lib"
    cc -std=c99 -Wall -Wextra -Werror -o gpu "$root/tests/nics/gpu.c" "${flags[@]}" "${scratch:?}/fake/libibverbs.so.1"
    on_fake mlx5+peermem VERBCORE_DEVICE=fake0 ./gpu
}
check 'peer memory and a dmabuf are registered, written and never touched' moves_a_gpus_bytes
