//! Input that is refused or noted, with the line at fault.

use std::io;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use verbcore_cli::tables::{self, MAX_INPUT, Note, ReadError};

use crate::support::*;

#[track_caller]
fn flawed_line(text: &str) -> usize {
    match tables::parse(text.as_bytes()) {
        Err(ReadError::BadTable { line, .. }) => line,
        other => panic!("{other:?} from {text}"),
    }
}

/// Whether the text is read with no word of doubt.
fn passes_for_whole(text: &str) -> bool {
    tables::parse(text.as_bytes()).is_ok_and(|tables| tables.notes.is_empty())
}

#[test]
fn no_cut_of_a_table_with_an_end_mark_passes_for_whole() {
    for sample in [SHOW_GIDS, JSON] {
        for length in 0..sample.trim_end().len() {
            assert!(!passes_for_whole(&sample[..length]), "{}", &sample[..length]);
        }
    }
}

#[test]
fn no_cut_changes_a_roce_entry_without_a_word() {
    let slots = |text| ports(text).into_iter().flat_map(|port| port.gids).map(|entry| entry.slot).collect::<Vec<_>>();
    let whole = slots(MLX5);
    let cuts =
        (0..MLX5.len()).map(|length| &MLX5[..length]).filter(|cut| cut.contains("GID[") && passes_for_whole(cut));
    let read: Vec<_> = cuts.flat_map(slots).filter(|slot| slot.version.is_some() || slot.index > 0).collect();
    assert!(!read.is_empty() && read.iter().all(|slot| whole.contains(slot)), "{read:?}");
}

#[test]
fn a_damaged_row_is_named() {
    for (part, damage) in [("c000:020b", "xxxx:xxxx"), ("1\t2\t", ""), ("c000:020b", "c000:020b fe80::7")] {
        let text = SHOW_GIDS.replacen(part, damage, 1);
        assert_eq!(notes(&text), [(Note::NotRead, 5), (Note::Partial, 16)], "{text}");
    }
    assert_eq!(notes(SHOW_GIDS.replacen("11  \tv2", "11\nv2", 1)), [(Note::Partial, 7)]);
    assert_eq!(flawed_line("$ cat gids/*\nfe80:0000:0000:0000:0200:5eff:fe00:5301\n"), 2);
    assert_eq!(flawed_line(&SHOW_GIDS.replace('\n', " ")), 1);
    assert_eq!(flawed_line(&INFINIBAND.replace("0000:0200:5eff:fe00:5330", "0000:0200:5eff:fe00:53")), 98);
    assert_eq!(flawed_line(&format!("Hello\n{}", JSON.replace("\"lid\": 42", "\"lid\": -1"))), 9);
    let cut = format!("{RXE}{}", &JSON[..JSON.find("rxe0").unwrap()]);
    assert_eq!(flawed_line(&cut), cut.lines().count());
}

#[test]
fn signs_of_missing_rows_are_noted() {
    let line_of = |part| MLX5.lines().position(|line| line.contains(part)).unwrap() + 1;
    let (number, row) = (line_of("GID[  2]"), MLX5.lines().nth(line_of("GID[  2]") - 1).unwrap());
    for ellipsis in ["...", "…", "[...]", "<snip>"] {
        assert_eq!(notes(MLX5.replacen(row, ellipsis, 1)), [(Note::Partial, number)], "{ellipsis}");
    }
    assert_eq!(notes(&MLX5[..MLX5.find("GID[  4]").unwrap()]), [(Note::Partial, number)]);
    assert_eq!(notes(&MLX5[..MLX5.find("GID[  0]").unwrap()]), [(Note::NoGids, line_of("node_guid"))]);
    assert_eq!(notes(&MLX5[MLX5.find("GID[  4]").unwrap()..]), [(Note::NotRead, 1)]);
    assert_eq!(notes(SHOW_GIDS.replace("n_gids_found=13", "")), [(Note::Partial, 15)]);
}

#[test]
fn two_nameless_hosts_in_one_file_are_refused_or_noted() {
    assert_eq!(flawed_line(&format!("{SHOW_GIDS}{}", SHOW_GIDS.replace("5301", "5401"))), 19);
    assert!(flawed_line(&format!("{SHOW_GIDS}{MLX5}")) > 16);
    assert_eq!(
        flawed_line(&format!("{JSON}{}", JSON.replace("192", "193").replace("0202", "0203"))),
        JSON.lines().count() + 1
    );
    assert!(flawed_line(&format!("{RXE}{}", RXE.replace("192.0.2.2", "192.0.2.3"))) > RXE.lines().count());
    assert_eq!(flawed_line(&SHOW_GIDS.replacen("mlx5_0\t1\t3", "mlx5_0\t1\t2", 1)), 6);
    assert_eq!(notes(format!("{SHOW_GIDS}{}", SHOW_GIDS.replace("mlx5_", "mlx6_"))), [(Note::SecondTable, 19)]);
}

#[test]
fn the_limit_holds_for_an_endless_stream() {
    assert!(matches!(tables::read(io::repeat(b'x')), Err(ReadError::TooLarge)));
    assert_eq!(ports(RXE.to_owned() + &" ".repeat(MAX_INPUT - RXE.len())), ports(RXE));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_change_gives_tables_or_a_printable_message(
        sample in select(&SAMPLES[..]),
        changes in proptest::collection::vec(any::<(Index, u8)>(), 1..20),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (position, byte) in changes {
            *position.get_mut(&mut bytes) = byte;
        }
        let shown = match tables::parse(&bytes) {
            Ok(tables) => {
                let ports = tables.hosts.iter().flat_map(|host| host.ports.iter().flatten());
                ports.map(|port| port.device.to_string()).collect()
            }
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.contains(char::is_control));
    }
}
