# shellcheck shell=bash
# rdma-core's own test suite. What a device lacks becomes a skip there, so passes are counted by name.

pyverbs() {
    local wanted
    # A slim system does not unpack documentation, where the suite is.
    if [[ -d /usr/share/doc/rdma-core/tests ]]; then
        cp -r /usr/share/doc/rdma-core/tests tests
    else
        dpkg -x "${scratch:?}"/python3-pyverbs_*.deb unpacked
        mv unpacked/usr/share/doc/rdma-core/tests tests
    fi
    gunzip tests/*.gz
    mapfile -t wanted < <(grep -v '^#' "${root:?}/tests/drop-in/pyverbs-tests")
    under /usr/bin/python3 -B tests/run_tests.py --dev verbcore0 --gid 1 "${wanted[@]}" 2>&1 | tee pyverbs.log
    # Any skip would be named after the OK.
    grep -q "^Ran ${#wanted[@]} tests" pyverbs.log
    grep -qx OK pyverbs.log
}
check 'the 96 tests that pass on Soft-RoCE' pyverbs
