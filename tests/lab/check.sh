# shellcheck shell=bash
# Runs and counts checks, for a script that has a `scratch` folder.
: "${scratch:?}"
failures=0 passes=0

# says PATTERN COMMAND...: it must succeed, and print a line that matches.
says() {
    local pattern=$1 output status=0
    shift
    output=$("$@") || status=$?
    printf '%s\n' "$output"
    ((status == 0)) && grep -qE -- "$pattern" <<<"$output"
}

# check TITLE COMMAND...: a failure is shown, and the other checks still run.
check() {
    local title=$1 start=$SECONDS status
    shift
    set +e
    (set -e && "$@") >"$scratch/check.log" 2>&1
    status=$?
    set -e
    if ((status == 0)); then
        passes=$((passes + 1))
        printf 'ok      %s (%d s)\n' "$title" $((SECONDS - start))
    else
        failures=$((failures + 1))
        printf 'FAILED  %s\n' "$title"
        sed 's/^/        /' "$scratch/check.log"
    fi
}

conclude() {
    echo "$passes checks passed, and $failures failed"
    ((failures == 0 && passes > 0))
}
