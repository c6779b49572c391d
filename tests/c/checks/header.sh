# shellcheck shell=bash
# The header is current, and is strict C99 and C++17.
header=${prefix:?}/include/verbcore.h

check 'the header is what cbindgen writes' "${root:?}/ffi/write-header" --check
for mode in -fno-freestanding -ffreestanding; do
    check "C99, $mode" cc -std=c99 -pedantic -Wall -Wextra -Werror "$mode" -fsyntax-only -x c "$header"
    check "C++17, $mode" c++ -std=c++17 -pedantic -Wall -Wextra -Werror "$mode" -fsyntax-only -x c++ "$header"
done

each_function_has_its_rules() {
    perl -0777 -ne 'while (m{((?:^//.*\n)*)^\w[\w *]*\b(verbcore_\w+)\(}mg) {
        my ($comment, $name) = ($1, $2);
        $count++;
        $comment =~ /Ownership:.*Threads:/s or die "$name does not say who owns what, and which threads may call it\n";
    } $count or die "no function was found\n"' "$header"
}
check 'each function says who owns what, and which threads may call it' each_function_has_its_rules

every_name_has_the_prefix() {
    ! grep -E '^(#define|typedef struct|struct|typedef [a-z0-9_]+) ' "$header" | grep -viE '^(#define|typedef [a-z0-9_]+|struct) (\(\*)?verbcore_'
}
check 'every name has the prefix' every_name_has_the_prefix

each_constant_and_field_has_a_comment() {
    perl -0777 -ne 's/^#(if|else|endif|define VERBCORE_(H|INIT)\b).*\n//mg;
        my @bare = m{^(?! *//).*\n(#define \w+|  \w.*)}mg;
        @bare and die map "$_ has no comment\n", @bare' "$header"
}
check 'each constant and field has a comment' each_constant_and_field_has_a_comment
