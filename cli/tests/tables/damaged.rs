//! Input that must be refused, with the line at fault.

use std::io;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use verbcore::types::GidSlot;
use verbcore_cli::tables::{self, MAX_INPUT, ReadError};

use crate::support::*;

#[track_caller]
fn flawed_line(text: &str) -> usize {
    match tables::parse(text.as_bytes()) {
        Err(ReadError::BadTable(flaw)) => flaw.line,
        other => panic!("{other:?} from {text}"),
    }
}

#[test]
fn a_cut_names_the_last_line() {
    let cuts = [
        (SHOW_GIDS, "c633:646f\t198.51"),
        (SHOW_GIDS, "mlx5_2\t1"),
        (SHOW_GIDS, "v2\tbond0\n"),
        (SHOW_GIDS, "n_gids_found=1"),
        (RXE, "max_cq"),
        (RXE, "PORT_ACTIVE (4)"),
        (RXE, "GID[  1"),
        (RXE, "::ffff:192.0.2.2"),
        (RXE, "192.0.2.2, RoCE v"),
        (MLX5, "::ffff:192.0.2.3"),
        (MLX5, "hca_id:\tmlx5_1"),
        (INFINIBAND, "0000:0200:5eff:fe00:53"),
        (JSON, "\"lid\": 42,\n"),
    ];
    for (sample, last_words) in cuts {
        let text = format!("Here it is:\r\n\r\n{}{last_words}", sample.split_once(last_words).unwrap().0);
        assert_eq!(flawed_line(&text), text.lines().count(), "{last_words}");
    }
}

#[test]
fn no_cut_of_a_table_with_an_end_mark_is_accepted() {
    for sample in [SHOW_GIDS, JSON] {
        for length in 0..sample.trim_end().len() {
            assert!(tables::parse(&sample.as_bytes()[..length]).is_err(), "{}", &sample[..length]);
        }
    }
}

#[test]
fn a_cut_never_changes_an_address_of_a_roce_port() {
    let whole: Vec<_> = ports(MLX5).into_iter().flat_map(|port| port.gids).map(|entry| entry.slot).collect();
    let read = (0..MLX5.len()).filter_map(|length| tables::parse(&MLX5.as_bytes()[..length]).ok());
    let slots: Vec<_> =
        read.flat_map(|tables| tables.ports).flat_map(|port| port.gids).map(|entry| entry.slot).collect();
    let is_known = |slot: &GidSlot| whole.iter().any(|known| (known.index, known.gid) == (slot.index, slot.gid));
    assert!(!slots.is_empty() && slots.iter().all(is_known));
}

#[test]
fn damage_inside_a_table_names_its_line() {
    assert_eq!(flawed_line(&SHOW_GIDS.replacen("11  \tv2", "11\nv2", 1)), 7);
    assert_eq!(flawed_line(&SHOW_GIDS.replacen("c000:020b", "xxxx:xxxx", 1)), 5);
    assert_eq!(flawed_line(&SHOW_GIDS.replacen("192.0.2.11", "192.0.2.99", 1)), 5);
    assert_eq!(flawed_line("$ ibv_devinfo -v | grep GID\nGID[  0]: fe80::1, RoCE v2\n"), 2);
    assert_eq!(flawed_line(&format!("Hello\n{}", JSON.replace("\"lid\": 42", "\"lid\": -1"))), 9);
}

/// The number of the first line of `MLX5` that has `part`, and the text up to that line's end.
fn mlx5_through(part: &str) -> (usize, String) {
    let count = MLX5.lines().position(|line| line.contains(part)).unwrap() + 1;
    (count, MLX5.split_inclusive('\n').take(count).collect())
}

#[test]
fn an_ellipsis_among_gids_names_its_line() {
    for gid in ["GID[  0]", "GID[  2]", "GID[  4]"] {
        let (number, head) = mlx5_through(gid);
        for ellipsis in ["...", "…", "[...]", "<snip>", "(2 more lines)", "GID[  4]: ..."] {
            assert_eq!(flawed_line(&MLX5.replacen(head.lines().last().unwrap(), ellipsis, 1)), number, "{ellipsis}");
        }
    }
    assert_eq!(ports(MLX5.replace("GID[  0]", "...\nGID[  0]")), ports(MLX5));
}

#[test]
fn an_end_before_the_v2_twin_is_refused_or_noted() {
    let noted = |text: &str| -> Vec<_> {
        tables::parse(text.as_bytes()).unwrap().doubts.iter().map(|doubt| doubt.line).collect()
    };
    let (first, through_first) = mlx5_through("GID[  0]");
    assert_eq!(flawed_line(&through_first), first);
    assert_eq!(noted(&through_first.replace("mlx5_0", "roce0")), [first]);
    let (third, through_third) = mlx5_through("GID[  2]");
    assert_eq!(flawed_line(&format!("{}Thanks\n", through_third.replace("mlx5_0", "roce0"))), third);
    assert_eq!(noted(&MLX5.replace("GID[  4]:\t\t::ffff:192.0.2.32, RoCE v2", "")), [third]);
    let (last, through_last) = mlx5_through("5321, RoCE v1");
    assert_eq!(flawed_line(&through_last.replace("mlx5_", "roce")), last);
}

#[test]
fn a_whole_table_does_not_excuse_a_cut_one() {
    for cut in [&SHOW_GIDS[..SHOW_GIDS.find("mlx5_2").unwrap()], &JSON[..JSON.find("rxe0").unwrap()]] {
        let text = format!("{RXE}{cut}");
        assert_eq!(flawed_line(&text), text.lines().count());
    }
    assert_eq!(flawed_line(&MLX5[MLX5.find("GID[  4]").unwrap()..]), 1);
}

#[test]
fn two_hosts_in_one_file_are_ambiguous() {
    assert_eq!(flawed_line(&format!("{SHOW_GIDS}{}", SHOW_GIDS.replace("5301", "5401"))), 17);
    assert_eq!(flawed_line(&format!("{SHOW_GIDS}{RXE}")), 17);
    assert_eq!(flawed_line(&format!("{SHOW_GIDS}{MLX5}")), 17);
    assert_eq!(flawed_line(&format!("{JSON}{}", JSON.replace("ib0", "ib1"))), JSON.lines().count() + 1);
    assert!(flawed_line(&format!("{RXE}{}", RXE.replace("192.0.2.2", "192.0.2.3"))) > RXE.lines().count());
    assert_eq!(flawed_line(&SHOW_GIDS.replacen("mlx5_0\t1\t3", "mlx5_0\t1\t2", 1)), 6);
}

#[test]
fn the_limit_holds_for_an_endless_stream() {
    assert!(matches!(tables::read(io::repeat(b'x')), Err(ReadError::TooLarge)));
    assert_eq!(ports(RXE.to_owned() + &" ".repeat(MAX_INPUT - RXE.len())), ports(RXE));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(4791),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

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
            Ok(tables) => tables.ports.iter().map(|port| port.device.to_string()).collect(),
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.contains(char::is_control));
    }
}
