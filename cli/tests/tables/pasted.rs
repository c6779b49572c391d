//! A table reads the same however it was pasted.

use verbcore_cli::tables;

use crate::support::*;

#[track_caller]
fn assert_same<T: AsRef<[u8]>>(change: impl Fn(&str) -> T) {
    for sample in SAMPLES {
        assert_eq!(tables::parse(change(sample).as_ref()).unwrap(), tables::parse(sample.as_bytes()).unwrap());
    }
}

fn each_line(text: &str, before: &str, after: &str) -> String {
    text.lines().map(|line| format!("{before}{line}{after}")).collect()
}

#[test]
fn line_ends_and_blank_lines() {
    for end in ["\r\n", "\r", "\r\r\n", "\n\n", "  \n"] {
        assert_same(|text| each_line(text, "", end));
    }
    assert_same(|text| text.trim_end().to_owned());
}

#[test]
fn encodings() {
    assert_same(|text| format!("\u{feff}{text}"));
    assert_same(|text| [b"Gr\xfc\xdfe\n", text.as_bytes()].concat());
    for mark in ["\u{feff}", ""] {
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_same(|text| format!("{mark}{text}").encode_utf16().flat_map(bytes).collect::<Vec<_>>());
        }
    }
}

#[test]
fn spaces_for_tabs() {
    for space in [" ", "        ", "\u{a0}\u{a0}"] {
        assert_same(|text| text.replace('\t', space));
    }
}

#[test]
fn quoting_and_colours() {
    for (before, after) in [("> ", "\n"), (">> > ", "\n"), ("# ", "\n"), ("`", "`\n"), ("\x1b[1;32m", "\x1b[0m\n")] {
        assert_same(|text| each_line(text, before, after));
    }
}

#[test]
fn prompts_fences_and_prose() {
    let before =
        "It fails on node 1 with errno 22.\n- [ ] tried GID[3]\n[root@a ~]# show_gids; ibv_devinfo -v\n```text\n";
    let after = "```\n[root@a ~]# \nport: 18515\nport: 1\nstate: broken\nGID[3]: is what I use. Thanks!\n";
    assert_same(|text| format!("{before}{text}{after}"));
    assert_same(|text| format!("```{}```", text.trim_end()));
}

#[test]
fn pasted_twice() {
    assert_same(|text| text.repeat(2));
}

#[test]
fn after_a_first_try_without_the_v() {
    let brief = "hca_id: mlx5_0\ntransport: InfiniBand (0)\nphys_port_cnt: 1\nport: 1\nstate: PORT_ACTIVE (4)\n";
    assert_same(|text| format!("{brief}{text}"));
    assert_eq!(tables::parse(brief.as_bytes()).unwrap_err().code(), "no-gid-table");
}
