# shellcheck shell=bash
# The build with the `rdma-sys` feature, which links libibverbs.

# shellcheck disable=SC2016 # The shell of `at` expands these.
{
    check 'the rdma-sys build links libibverbs' says libibverbs at here 'readelf -d "$(command -v verbcore-linked)"'
    check 'the default build does not' at here '[[ $(readelf -d "$(command -v verbcore)") != *libibverbs* ]]'
}
check 'the rdma-sys build moves checked data on rxe' says '"device":"rxe0".*"verified":true' \
    between left 'verbcore-linked bench --device rxe0 --listen 192.0.2.2 --json' \
    here 'verbcore bench --connect 192.0.2.2 --mode latency --seconds 0.1 >/dev/null'
