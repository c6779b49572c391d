# shellcheck shell=bash
# What the libraries define, and what they need.
lib=${prefix:?}/lib

# defines_the_header NM-ARGUMENT...
defines_the_header() {
    diff <(grep -oP '^\w[\w *]*\b\Kverbcore_\w+(?=\()' "$prefix/include/verbcore.h" | sort) \
        <(nm --defined-only --extern-only "$@" | awk 'NF == 3 {print $3}' | sort)
}
check "the archive's global symbols are exactly the header's functions" defines_the_header "$lib/libverbcore.a"
check "so are the shared library's" defines_the_header --dynamic "$lib/libverbcore.so"
check 'the shared library has a soname' says 'SONAME.*\[libverbcore.so.0\]' readelf -d "$lib/libverbcore.so"

needs_only_the_c_runtime() {
    local needed
    needed=$(readelf -d "$lib/libverbcore.so" | grep NEEDED)
    ! grep -vE '\[(libc|libm|libdl|libpthread|libgcc_s|ld-linux[^.]*)\.so' <<<"$needed"
}
check 'it links no RDMA library' needs_only_the_c_runtime
