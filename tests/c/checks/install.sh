# shellcheck shell=bash
# Installs over whatever an earlier install may have left.

packager() {
    make -s -C "${root:?}/ffi" "$@" >/dev/null
}

files() {
    (cd "$1" && find . ! -type d | sort)
}

staged() {
    local stage="${scratch:?}/a stage" where=(PREFIX='/opt/verb core' LIBDIR='/opt/verb core/lib64')
    (umask 077 && packager install DESTDIR="$stage" "${where[@]}")
    [[ ! -e '/opt/verb core' && -z $(find "$stage" -mindepth 1 ! -perm -o=r) ]]
    diff <(files "$stage/opt/verb core") <(files "${prefix:?}" | sed '\|/lib/verbcore/|!s|/lib/|/lib64/|' | sort)
    PKG_CONFIG_PATH="$stage/opt/verb core/lib64/pkgconfig" says '^-L/opt/verb\\ core/lib64 -lverbcore' pkg-config --libs verbcore
    if grep -rl "$scratch" "$stage"; then false; fi
    cmake -S "$root/ffi/examples" -B staged -Dverbcore_DIR="$stage/opt/verb core/lib64/cmake/verbcore"
    cmake --build staged --target echo
    touch "$stage/opt/verb core/lib64/libother.so"
    packager uninstall DESTDIR="$stage" "${where[@]}"
    [[ $(files "$stage") == './opt/verb core/lib64/libother.so' ]]
}
check 'DESTDIR, PREFIX and LIBDIR with spaces, and uninstall' staged

drop_in() {
    [[ -z $(find "$prefix/lib" -maxdepth 1 -name 'libibverbs*' -o -maxdepth 1 -name 'librdmacm*') ]]
    says verbcore0 "$prefix/bin/verbcore" run -- ibv_devices
    says verbcore0 "${CARGO_TARGET_DIR:-$root/target}/c/verbcore" run -- ibv_devices
}
check "verbcore run finds its libraries, installed and in the checkout, and they hide none of the system's" drop_in

relative_libdir() {
    packager install PREFIX="$scratch/relative" LIBDIR=lib/x86_64-linux-gnu
    [[ -f $scratch/relative/lib/x86_64-linux-gnu/libverbcore.so ]]
}
check 'a LIBDIR below the prefix' relative_libdir

# over COMMAND...: it gets the path of each file, and leaves something there.
over() {
    local old=$scratch/old file
    rm -rf "$old" bystander
    mkdir bystander && echo precious >bystander/file
    for file in $(files "$prefix"); do
        mkdir -p "$(dirname "$old/$file")"
        "$@" "$old/$file"
    done
    packager install PREFIX="$old"
    diff -r --no-dereference -x verbcore.pc -x verbcoreConfig.cmake "$old" "$prefix"
    grep -x "prefix=$old" "$old/lib/pkgconfig/verbcore.pc"
    [[ $(files bystander) == ./file && $(<bystander/file) == precious ]]
}
check 'over stale regular files' over install -m 444 /etc/passwd
check 'over dangling links' over ln -s nowhere
check "over links to another package's file" over ln -s "$scratch/bystander/file"
check 'over links to a folder' over ln -s "$scratch/bystander"

while_in_use() {
    local before
    before=$(stat -c %i "$prefix/lib/libverbcore.so.0")
    exec 7<"$prefix/lib/libverbcore.so.0"
    local address=127.0.0.1:$((20000 + $$ % 10000)) listener
    "$prefix/bin/verbcore" pipe --listen "$address" >piped &
    listener=$!
    packager install PREFIX="$prefix" CARGO=false
    [[ $(stat -c %i "$prefix/lib/libverbcore.so.0") != "$before" ]]
    cmp - "$prefix/lib/libverbcore.so.0" <&7
    echo 'still running' | "$prefix/bin/verbcore" pipe --connect "$address"
    wait "$listener"
    [[ $(<piped) == 'still running' ]]
}
check 'over an earlier install that is in use, with no cargo' while_in_use

refused() {
    local words=$1
    shift
    if packager install "$@" 2>refusal; then false; fi
    grep "$words" refusal
}
mkdir -p blocked/bin/verbcore
check 'a folder in the way is named' refused 'bin/verbcore: it is a folder' PREFIX="$scratch/blocked"
check 'a relative PREFIX is refused' refused 'must be an absolute path' PREFIX=here
