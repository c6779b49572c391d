# shellcheck shell=bash
# The NCCL plugin's two names.
site=${scratch:?}/nccl
own=$site/lib/libnccl-net-verbcore.so default=$site/lib/libnccl-net.so

in_site() {
    make -s -C "${root:?}/ffi" PREFIX="$site" "$@" >/dev/null
}

fresh_site() {
    rm -rf "$site" && mkdir -p "$site/lib"
    echo "another vendor's" >"$site/lib/libnccl-net-other.so"
}

leaves_the_default_alone() {
    fresh_site
    cp "$site/lib/libnccl-net-other.so" "$default"
    in_site install
    says ncclNetPlugin_v12 nm --dynamic --defined-only "$own"
    in_site uninstall NCCL_DEFAULT=1
    [[ ! -e $own && $(<"$default") == "another vendor's" ]]
}
check "the plugin leaves another vendor's default name alone" leaves_the_default_alone

# takes_the_default_over COMMAND...: it gets the path, and leaves something there.
takes_the_default_over() {
    fresh_site
    "$@" "$default"
    in_site install NCCL_DEFAULT=1
    [[ ! -L $default && $(<"$site/lib/libnccl-net-other.so") == "another vendor's" ]]
    cmp "$own" "$default"
    in_site uninstall
    [[ $(ls "$site/lib"/libnccl*) == "$site/lib/libnccl-net-other.so" ]]
}
check 'NCCL_DEFAULT=1 over an older file' takes_the_default_over touch
check 'NCCL_DEFAULT=1 over a link' takes_the_default_over ln -s libnccl-net-other.so
check 'NCCL_DEFAULT=1 over a dangling link' takes_the_default_over ln -s nowhere

follows_an_upgrade() {
    fresh_site
    echo 'an older release' | tee "$own" >"$default"
    in_site install
    cmp "$default" "${prefix:?}/lib/libnccl-net-verbcore.so"
}
check 'a default name that is ours follows an upgrade' follows_an_upgrade

taken_since() {
    fresh_site
    in_site install NCCL_DEFAULT=1
    ln -sf libnccl-net-other.so "$default"
    in_site uninstall
    [[ ! -e $own && $(<"$default") == "another vendor's" ]]
}
check 'uninstall leaves a default name that another vendor has taken since' taken_since
