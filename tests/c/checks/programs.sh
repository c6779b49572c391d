# shellcheck shell=bash
# Programs outside the checkout, built against the installed library.
cp -r "${root:?}/ffi/examples" "$root/tests/c"/{api,other,devices,processes,released} .
strict=(cc -std=c99 -pedantic -Wall -Wextra -Werror -g)
read -ra shared <<<"$(pkg-config --cflags --libs verbcore) -Wl,-rpath,${prefix:?}/lib"
read -ra static <<<"$(pkg-config --static --cflags --libs verbcore | sed 's/-lverbcore/-l:libverbcore.a/')"
memcheck=(timeout 600 valgrind --quiet --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite
    --show-leak-kinds=definite --fair-sched=yes)

free_address() {
    perl -MIO::Socket::INET -e 'print "127.0.0.1:", IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1")->sockport'
}

# pair PATTERN COMMAND...: runs both sides.
pair() {
    local pattern=$1 address server
    shift
    address=$(free_address)
    "$@" listen "$address" &
    server=$!
    says "$pattern" "$@" connect "$address"
    wait "$server"
}

# Writes a test that calls every function with nothing but zeros.
write_null_test() {
    echo '#include "test.h"'
    echo 'void test_every_null(void) {'
    perl -0777 -ne 'while (/^verbcore_result (\w+)\(([^;]*)\);/mg) {
        my ($name, @types) = ($1, split /,\s*/, $2);
        pop @types;
        # These two take no pointer, or check a number first.
        next if $name =~ /^verbcore_(status_check|qp_check)$/;
        my $zeros = join "", map { s/\w+$//; "($_){0}, " } @types;
        print "{ verbcore_error error; ASSERT($name($zeros&error) < 0); ASSERT(error.code < 0 && error.message[0]); }\n";
    }' "$prefix/include/verbcore.h"
    echo '}'
}

api() {
    write_null_test >api/nulls.c
    (($(wc -l <api/nulls.c) > 100))
    "${strict[@]}" -DVERSION="\"$(pkg-config --modversion verbcore)\"" api/*.c "${static[@]}" -o api/run
    "${memcheck[@]}" api/run >api/output 2>api/errors || { cat api/output api/errors && false; }
    # It prints nothing unless asked.
    if grep -v '^ok  ' api/output api/errors; then false; fi
}
check 'every part of the API, under Valgrind' api

# They set limits, catch faults and stop processes, which Valgrind would disturb.
in_two_processes() {
    "${strict[@]}" "$1" "${shared[@]}" -o "${1%.c}"
    VERBCORE_DEVICE=soft timeout 120 "${1%.c}"
}
for program in processes/*.c; do
    check "$program" in_two_processes "$program"
done

with_first_header() {
    "${strict[@]}" -Ireleased released/options.c "${shared[@]}" -o released/options
    "${memcheck[@]}" released/options
    "${strict[@]}" -Ireleased examples/read.c "${shared[@]}" -o released/read
    pair 'checked 100000 bytes' released/read
    c++ -std=c++17 -Ireleased examples/echo.cpp "${shared[@]}" -o released/echo
    pair 'every message came back' released/echo
}
check "programs built with the first release's header" with_first_header

with_pkg_config() {
    "${strict[@]}" examples/read.c "${shared[@]}" -o read
    pair 'checked 100000 bytes' "${memcheck[@]}" ./read
}
check 'C with pkg-config: two processes, under Valgrind' with_pkg_config

first_example() {
    "$root/tests/docs/example" docs/c.md >hello.c
    "${strict[@]}" hello.c "${shared[@]}" -o hello
    says '^hello$' timeout 60 ./hello
}
check 'the example in docs/c.md' first_example

with_cmake() {
    cmake -S examples -B build -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CXX_FLAGS='-pedantic -Wall -Wextra -Werror'
    cmake --build build
    pair 'every message came back' "${memcheck[@]}" build/echo
    pair 'every message came back' build/echo-static
    [[ $(readelf -d build/echo) == *libverbcore* && $(readelf -d build/echo-static) != *libverbcore* ]]
}
check 'C++ with CMake: two processes, under Valgrind' with_cmake

group_from_variables() {
    "${strict[@]}" examples/sum.c "${shared[@]}" -o sum
    VERBCORE_COORDINATOR=$(free_address)
    export VERBCORE_COORDINATOR WORLD_SIZE=2
    RANK=1 ./sum &
    RANK=0 says 'rank 0 of 2 has the sum 3' ./sum
    wait $!
}
check "a group from a launcher's variables" group_from_variables

beside_other_rust() {
    rustc --crate-type staticlib -O -C lto=fat other/other.rs -o libother.a
    # Each order would lose a different library's copy of anything that the two shared.
    for libraries in "libother.a ${static[*]}" "${static[*]} libother.a"; do
        read -ra libraries <<<"$libraries"
        "${strict[@]}" examples/read.c other/catch.c "${libraries[@]}" -o read-static
        pair 'checked 100000 bytes' "${memcheck[@]}" ./read-static
    done
}
check 'a static link beside a second Rust library with LTO' beside_other_rust

inside_a_shared_object() {
    "${strict[@]}" -shared -fPIC -Dmain=plugin_main examples/read.c "${static[@]}" -Wl,-z,defs,-z,text -o plugin.so
    "${strict[@]}" other/load.c -ldl -o load
    pair 'checked 100000 bytes' ./load
}
check 'a static link inside a shared object' inside_a_shared_object

outlasts_dlclose() {
    "${strict[@]}" -rdynamic -I"$prefix/include" other/unload.c -ldl -lpthread -o unload
    "${strict[@]}" -shared -Wl,-u,verbcore_peer_connect "${static[@]}" -o users.so
    says 'ended after dlclose' timeout 60 ./unload "$prefix/lib/libverbcore.so"
    says 'ended after dlclose' timeout 60 ./unload ./users.so
}
check "a thread outlasts dlclose, of the shared library and of a user's own" outlasts_dlclose

handlers_go_with_dlclose() {
    "${strict[@]}" -I"$prefix/include" other/unload_handlers.c -ldl -lpthread -o unload-handlers
    "${strict[@]}" -shared -Wl,-u,verbcore_reactor_create "${static[@]}" -o threadless.so
    timeout 60 ./unload-handlers ./threadless.so
}
check "a user's library with no thread unloads, and fork and exit still work" handlers_go_with_dlclose

conforms() {
    "${strict[@]}" "$1"/*.c "${static[@]}" -o "$1/run"
    says ' 0 failed' "${memcheck[@]}" "$1/run"
}
for device in devices/*/; do
    check "the device in $device passes the conformance suite" conforms "${device%/}"
done

driver_example() {
    mkdir -p clone/tests/c && cp -r devices clone/tests/c
    "$root/tests/docs/example" docs/drivers.md >clone/example
    # Its comment is what it prints.
    says "^$(sed -n 's/.* # //p' clone/example)\$" env -C clone LD_LIBRARY_PATH="$prefix/lib" bash -e example
}
check 'the example in docs/drivers.md' driver_example

on_a_driver() {
    local sources
    mapfile -t sources < <(find devices/driver -name '*.c' ! -name main.c)
    "${strict[@]}" other/on_driver.c api/{peer_table,team}.c "${sources[@]}" "${static[@]}" -o on-driver
    "${memcheck[@]}" ./on-driver
}
check 'peer tables and teams on that driver' on_a_driver
