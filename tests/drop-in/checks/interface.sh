# shellcheck shell=bash
# What no packaged program tries, from programs/. Each lists its cases when it is given none.

for program in verbs cm; do
    cases=$("./$program")
    for name in $cases; do
        check "$program: $name" under --explain "./$program" "$name"
    done
done
check '32 processes, and killing one disturbs only its peers' under ./crowd
