# shellcheck shell=bash
# Each function lists one interface, a promise a line, so that any break removes a line.

# list_features MANIFEST...
list_features() {
    # A list may go over several lines.
    perl -0777 -pe 's/= \[\n\s*(.*?),?\n\]/"= [" . $1 =~ s{\s+}{ }gr . "]"/gse' "$@" | awk -F ' = ' '/^\[/ { table = $0 }
        table == "[package]" && $1 == "name" { gsub(/"/, "", $2); crate = $2; print "crate " crate }
        table == "[features]" && NF == 2 && !/^#/ { print "feature " crate "/" $1 ($1 == "default" ? " = " $2 : "") }'
}

# declarations HEADER FLAG...: the header's own, one a line, without the names of parameters.
declarations() {
    grep -v '^#include' "$1" | cc -E -P "${@:2}" -x c - | perl -0777 -pe '
        s/\s+/ /g;
        s/(?<=[ *])(?<!\(\*)\w+(?=[,)])//g;
        s/ (?=[,)])//g;
        s/([;{]) ?/$1\n/g;
        s/^ //'
}

# A field takes the bytes up to the next one, so a new field in old padding changes a line. The padding of an
# old program is not zero.
layout_program() {
    perl -0777 -ne 'print "#include <stdio.h>\nint main(void) {\n";
        while (/^typedef struct (\w+) \{\n(.*?)^\}/msg) {
            my ($struct, @fields) = ($1, split /;\n/, $2);
            my @names = map { /\(\*(\w+)\)/ ? $1 : /(\w+)(?:\[\w+\])?$/ } @fields;
            my @starts = ((map { "offsetof($struct, $_)" } @names), "sizeof($struct)");
            print qq[printf("$struct has %zu bytes\\n", sizeof($struct));\n] if $names[0] ne "size";
            for my $i (grep { $names[$_] ne "reserved" } 0 .. $#names) {
                print qq[printf("$struct at %3zu to %3zu: $fields[$i]\\n", $starts[$i], $starts[$i + 1]);\n];
            }
        }
        print "}\n"'
}

# list_c HEADER
list_c() {
    cc -E -dM -x c "$1" | sed -nE '/^#define VERBCORE_/{s/^(#define \w+\([^)]*\)).*/\1/; s/ $//; p}'
    declarations "$1" | sed '/{$/,/^}/d'
    declarations "$1" -ffreestanding | sed -nE 's/^[^(]*\b(verbcore_\w+)\(.*/freestanding \1/p'
    declarations "$1" | layout_program | cc -include "$1" -x c - -o "${scratch:?}/layout"
    "$scratch/layout"
}

# list_command PROGRAM: what its help shows, without the prose.
list_command() {
    local command
    for command in $("$1" --help | sed -nE '/^Commands:/,/^$/s/^  (\S+).*/\1/p' | grep -vx help); do
        echo "$command"
        "$1" "$command" --help | command=$command perl -ne '
            sub put { print "$ENV{command} @_\n" }
            put "needs", join(", ", s/\[.*?\]| <\w+>//gr =~ /(?<= )<?-\S+/g) || "no flag" if /^Usage:/;
            if (/^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?/) {
                $flag = $2;
                put $flag . ($3 ? " VALUE" : "");
                put "$1 is $flag" if $1;
            }
            put $flag = "argument " . ++$arguments if /^  [\[<][A-Z]/;
            $required += /^  <[A-Z]/;
            END { put "needs $required arguments" }
            put "$flag defaults to $1" if /\[default: (\S*)\]/;
            put "$flag takes $_" for /\[possible values: (.*?)\]/ ? split ", ", $1 : /^ +- ([\w-]+)(?::|$)/'
    done
}

# list_aliases FOLDER: the spellings that the help leaves out.
list_aliases() {
    grep -rhoP 'alias(es)? = \K("[^"]*"|\[.*?\])' "$1" | grep -oP '"[\w-]+"' | sed 's/^/alias /'
}

# list_variables FOLDER...: the names in capitals that the code quotes, up to its tests.
list_variables() {
    find "$@" -name '*.rs' -exec sed -s '/^#\[cfg(test)\]/,$d' {} + | grep -oP '"\K(?!AF_)([A-Z]+(_[A-Z]+)+|RANK)(?=")'
}

# list_symbols LIBRARY
list_symbols() {
    nm --dynamic --defined-only --extern-only "$1" | awk '{ print $3 }'
}
