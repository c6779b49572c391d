# shellcheck shell=bash
# The conformance suite on rxe. Its known differences are listed by name in src/conformance.

check 'the conformance suite, in one process' at right 'verbcore-lab conformance one-process'
check 'the conformance suite, as two processes' at right 'verbcore-lab conformance two-processes'
