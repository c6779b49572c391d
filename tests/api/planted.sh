# shellcheck shell=bash
# Plants changes in copies of the interfaces, and expects each to get its verdict.
# shellcheck source=/dev/null
source tests/lab/check.sh
work=${scratch:?}/planted
mkdir "$work"

# Each lists one kind of interface, after a sed script has changed it.
edited_c() {
    sed -E "$1" ffi/include/verbcore.h >"$work/verbcore.h"
    list_c "$work/verbcore.h"
}
edited_help() { "${built:?}/verbcore" "$@" | sed -E "${edit?}"; }
edited_command() { edit=$1 list_command edited_help; }
edited_variables() {
    sed -E "$1" host/src/options.rs >"$work/options.rs"
    list_variables "$work/options.rs"
}
edited_features() { list_features <(sed -E "$1" core/Cargo.toml); }

# judged KIND VERDICT SCRIPT
judged() {
    local verdicts=(same addition break) status=0
    "edited_$1" "$3" >"$work/changed"
    tests/api/compare "$work/$1" "$work/changed" || status=$?
    echo "the verdict is ${verdicts[status]}"
    [[ ${verdicts[status]} == "$2" ]]
}

for kind in c command variables features; do
    "edited_$kind" '' >"$work/$kind"
done
while IFS='|' read -r kind verdict title script; do
    check "$kind, $verdict: $title" judged "$kind" "$verdict" "$script"
done <<'TABLE'
c|same|a parameter's name|s/uint32_t depth,/uint32_t entries,/
c|addition|a function|s/^const char \*verbcore_version\(void\);/& int verbcore_more(void);/
c|addition|a constant|s/^#define VERBCORE_UD 3/&\n#define VERBCORE_XRC 4/
c|addition|a field after the old size|s/^\} verbcore_cm_config;/uint64_t more;\n&/
c|addition|reserved bytes get a use|s/uint8_t reserved\[11\];/uint8_t more; uint8_t reserved[10];/
c|break|a function goes|/^const char \*verbcore_version/d
c|break|a parameter's type|s/^(verbcore_result verbcore_status_check\()uint8_t/\1uint32_t/
c|break|a callback's parameter|s/(\(\*idle\)\(void \*context)/\1, int why/
c|break|a constant's value|s/^(#define VERBCORE_UD) 3/\1 4/
c|break|a field in old padding|s/^\} verbcore_cm_config;/uint8_t more;\n&/
c|break|a field in a struct with no size|s/^\} verbcore_label;/uint64_t more;\n&/
c|break|a field's type, at the same size|s/uint32_t backlog;/int32_t backlog;/
c|break|a function leaves the freestanding library|s/^const char \*verbcore_version.*/#ifdef VERBCORE_HOSTED\n&\n#endif/
command|addition|a flag|/^ +--json/i\      --quiet
command|break|a flag goes|/^ +--pin/d
command|break|a flag becomes required|s/^Usage: verbcore devices/& --json/
command|break|a default|s/default: tcp/default: cm/
command|break|a command goes|/^  pipe /d
variables|break|a variable's name|s/VERBCORE_KEY/VERBCORE_SECRET/
features|break|a feature goes|/^defmt = \[/d
TABLE

updates() {
    local snapshot=$work/snapshot
    echo old >"$snapshot" && printf 'new\nold\n' >"$work/grown" && echo new >"$work/broken"
    tests/api/compare "$snapshot" "$work/broken" --update && return 1
    [[ $(<"$snapshot") == old ]]
    tests/api/compare "$snapshot" "$work/grown" --update
    cmp "$snapshot" "$work/grown"
    tests/api/compare "$snapshot" "$work/broken" --update --force
    cmp "$snapshot" "$work/broken"
}
check '--update records an addition, and a break only with --force' updates
conclude
