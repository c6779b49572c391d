//! A table reads the same however it was pasted.

use proptest::prelude::*;
use proptest::sample::select;
use verbcore_cli::tables::{self, Note};

use crate::support::*;

#[track_caller]
fn assert_same<T: AsRef<[u8]>>(change: impl Fn(&str) -> T) {
    for sample in SAMPLES {
        let changed = change(sample);
        assert_eq!(
            (ports(&changed), notes(&changed)),
            (ports(sample), vec![]),
            "{}",
            String::from_utf8_lossy(changed.as_ref())
        );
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
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_same(|text| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<_>>());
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
    let after = "```\n[root@a ~]# \nport: 18515\nport: 1\nthe state is broken\nI use GID[3]. Thanks!\n";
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
            for text in [format!("{prose}\n{sample}"), format!("{sample}\n{prose}\n")] {
                assert_eq!(ports(&text), ports(sample), "{text}");
                assert_eq!(notes(&text).len(), usize::from(prose.contains("::")), "{text}");
            }
        }
    }
}

#[test]
fn a_row_that_is_quoted_beside_a_table_is_noted() {
    assert_eq!(notes(format!("Hi\nGID[3]: fe80::1, RoCE v2\n{SHOW_GIDS}")), [(Note::NotRead, 2)]);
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
    assert_eq!(ports(MLX5.replacen("RoCE v2", "RoCE v2 node1", 1)), ports(MLX5));
    assert_eq!(ports(SHOW_GIDS.replace("v1\t\n", "v1 (infiniband)\n")), ports(SHOW_GIDS));
    assert_eq!(ports(MLX5.replace("mlx5_1", "mlx5_1 is down")), ports(MLX5));
    assert_same(|text| text.replace("v2\tbond0\n", "v2\tbond0 this one\n"));
}

#[test]
fn a_key_is_read_whatever_surrounds_it() {
    for (before, after) in
        [("Jan 10 12:00:01 login bash[7]: ", ""), ("(Worker pid=7) ", ""), ("look here -> ", " (unlike mlx5_7 port 2)")]
    {
        let decorate = |line: &str| {
            if is_row(line) || !line.contains(':') {
                format!("{line}\n")
            } else {
                each_line(line, before, &format!("{after}\n"))
            }
        };
        let text: String = MLX5.lines().map(decorate).collect();
        assert_eq!((ports(&text), notes(&text)), (ports(MLX5), vec![]), "{text}");
    }
}

#[test]
fn a_key_that_is_not_read_is_named() {
    for (part, damage) in [
        ("PORT_DOWN", "broken"),
        ("state:\t\t\tPORT_DOWN", "see its state: PORT_DOWN"),
        ("50.0 Gbps (64)", "invalid speed (0)"),
    ] {
        let number = MLX5.lines().position(|line| line.contains(part)).unwrap() + 1;
        assert_eq!(notes(MLX5.replacen(part, damage, 1)), [(Note::FactNotRead, number)], "{damage}");
    }
}

#[test]
fn a_sentence_about_a_port_changes_nothing_and_is_named() {
    for sentence in [
        "mlx5_0 state down was what we saw yesterday",
        "mlx5_0: state: down yesterday, it is up now",
        "mlx5_0 rate 1 Gb/s measured, mlx5_1 is fine",
    ] {
        let text = format!("{SHOW_GIDS}{sentence}\n");
        assert_eq!((ports(&text), notes(&text)), (ports(SHOW_GIDS), vec![(Note::FactNotRead, text.lines().count())]));
    }
}

#[test]
fn pasted_twice() {
    assert_same(|text| text.repeat(2));
}

#[test]
fn after_a_first_try_without_the_v() {
    let brief = "hca_id: mlx5_0\ntransport: InfiniBand (0)\nphys_port_cnt: 1\nport: 1\nstate: PORT_ACTIVE (4)\n";
    assert_eq!(ports(format!("{brief}{MLX5}")), ports(MLX5));
    assert_eq!(tables::parse(brief.as_bytes()).unwrap_err().code(), "no-gid-table");
}

/// What people put around a row to point at it, and what programs put there.
const DECORATIONS: [(&str, &str); 23] = [
    ("", ""),
    ("**", "**"),
    ("__", "__"),
    ("_", "_"),
    ("<b>", "</b>"),
    ("`", "`"),
    ("\"", "\","),
    ("-> ", ""),
    ("==>", " <=="),
    ("→ ", " ← this is v2"),
    ("👉", " ✅"),
    ("* ", " <-- use this one, not v1"),
    ("+", " # 10.0.0.1"),
    ("-", " (this one)"),
    ("| ", " |"),
    ("4. ", " // wrong?"),
    ("LINE:", " 这一行"),
    ("HERE --> ", " <-- mlx5_7 port 2 is down"),
    ("", " <-- state: PORT_DOWN, says ibv_devinfo"),
    ("[  12.345678] ", ""),
    ("2025-01-02T03:04:05.678Z ", ""),
    ("[12:00:01] ", " !!!"),
    ("\x1b[01;31m\x1b[K", "\x1b[m"),
];

fn is_row(line: &str) -> bool {
    line.contains("GID[") || line.starts_with("mlx5_")
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_decorated_line_is_read(
        sample in select(&SAMPLES[..5]),
        decorations in prop::collection::vec(select(&DECORATIONS[..]), 250),
        separator in select(&["\t", " ", " | ", ",", ";", "** **", "&nbsp;"][..]),
    ) {
        let decorate = |(number, (line, &(before, after))): (usize, (&str, &(&str, &str)))| {
            // With no version, words after a shortened GID may as well be a sentence.
            let is_plain = !line.contains(char::is_alphanumeric) || sample == THUNDERBOLT && is_row(line) && after.contains('(');
            let (before, after) = if is_plain { ("", "") } else { (before, after) };
            format!("{}{}{after}\n", before.replace("LINE", &number.to_string()), line.trim().replace('\t', separator))
        };
        let text: String = (1..).zip(sample.lines().zip(&decorations)).map(decorate).collect();
        prop_assert_eq!((ports(&text), notes(&text)), (ports(sample), vec![]), "{}", text);
    }

    #[test]
    fn a_row_is_read_or_named_whatever_is_done_to_it(
        sample in select(&SAMPLES[..5]),
        changes in prop::collection::vec(("[ -~→]{0,12}", "[ -~←]{0,12}", 0..90usize, "[ -~]{0,2}"), 13),
    ) {
        let mut rows = Vec::new();
        let mut text = String::new();
        for (number, line) in (1..).zip(sample.lines()) {
            if is_row(line) {
                // A GID of its own shows whether this very row was read.
                let gid = format!("fe80:0000:0000:0000:0000:0000:0000:{number:04x}");
                let old = line.split(['\t', ',']).find(|word| word.matches(':').count() > 1).unwrap();
                let (before, after, position, inserted) = &changes[rows.len()];
                let mut row = line.replace(old, "\u{1}");
                row.insert_str(position % row.len(), inserted);
                text += &format!("{before}{} {after}\n", row.replace('\u{1}', &format!(" {gid} ")));
                rows.push((number, gid.parse().unwrap()));
            } else {
                text += &format!("{line}\n");
            }
        }
        // An error gives no answer at all.
        let Ok(tables) = tables::parse(text.as_bytes()) else { return Ok(()) };
        prop_assume!(tables.hosts.iter().all(|host| host.ports.is_ok()));
        let entries = || tables.hosts.iter().flat_map(|host| host.ports.iter().flatten()).flat_map(|port| &port.gids);
        for (number, gid) in rows {
            let is_named = |note| tables.notes.get(&note).is_some_and(|lines| lines.contains(&number));
            let is_read = entries().any(|entry| entry.slot.gid == gid);
            prop_assert!(is_read || is_named(Note::NotRead) || is_named(Note::IndexTooHigh), "line {} of {}", number, text);
        }
    }
}
