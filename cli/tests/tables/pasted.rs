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
fn prose_that_looks_like_a_table() {
    for prose in [
        r#"[{"ifindex":0,"ifname":"mlx5_0","port":1,"state":"ACTIVE"}]"#,
        r#"[{"device":"/dev/sda"}] is my disk"#,
        r#"[{"device": "mlx5_0", ...}]"#,
        "[{é oops",
        "[]",
        "GID[3]: ::ffff:192.0.2.32 is the one I expected",
        "GID[3]: ::ffff:192.0.2.32, which I expected",
        "GID[1]: ::ffff:192.0.2.32, RoCE v2 is the one I expected",
        "hca_id: mlx5_0 is the card I use",
        "The columns are DEV PORT INDEX GID and so on",
        "The columns are DEV PORT INDEX GID",
        "mlx5_0 1 3 ::ffff:192.0.2.11 is what I want",
        "mlx5_0 1 3 ::ffff:192.0.2.99 192.0.2.99 v2 eth0 is what I want",
        "rank 0 1 2024:01:02 failed",
        "rank 0 1 2024:01:02",
        "... any more ideas?",
    ] {
        for sample in SAMPLES {
            for text in [format!("{prose}\n{sample}"), format!("{sample}{prose}\n")] {
                let read = tables::parse(text.as_bytes()).map(|tables| tables.ports);
                assert_eq!(read.map_err(|error| error.to_string()), Ok(ports(sample)), "{text}");
            }
        }
    }
}

#[test]
fn a_failed_start_beside_a_table_is_noted() {
    let doubts = tables::parse(format!("Hi\nGID[3]: fe80::1, RoCE v2\n{SHOW_GIDS}").as_bytes()).unwrap().doubts;
    assert_eq!(doubts.iter().map(|doubt| doubt.line).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_table_may_start_in_the_middle_of_a_line() {
    assert_same(|text| format!("Output: {text}"));
    assert_eq!(ports(format!("```json {}```", JSON.replace('\n', ""))), ports(JSON));
}

#[test]
fn a_remark_does_not_remove_a_row() {
    assert_eq!(ports(MLX5.replace("192.0.2.32, RoCE v2", "192.0.2.32, RoCE v2 this one")), ports(MLX5));
    assert_eq!(ports(format!("{} <- this one", RXE.trim_end())), ports(RXE));
    assert_eq!(ports(MLX5.replace("mlx5_1", "mlx5_1 is down")), ports(MLX5));
    assert_same(|text| text.replace("v2\tbond0\n", "v2\tbond0 this one\n"));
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
