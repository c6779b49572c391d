//! The readers of our JSON, and of pasted `show_gids` and `ibv_devinfo -v` output.

use verbcore_cli::tables::{json, parse};
use verbcore_core::gid::{Filter, rank};

use crate::Corpus;

/// The samples that the command's own tests read.
const SAMPLES: [&[u8]; 6] = [
    include_bytes!("../../cli/tests/tables/devices.json"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-infiniband.txt"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-macos-thunderbolt.txt"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-mlx5-roce.txt"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-rxe.txt"),
    include_bytes!("../../cli/tests/tables/dumps/show_gids-host.txt"),
];

/// A message goes to a terminal, so the input must not be able to put commands into it.
fn check_message(message: &str) {
    assert!(!message.is_empty() && !message.contains(|c: char| c.is_control() && c != '\n'), "{message:?}");
}

pub fn check(bytes: &[u8]) {
    let tables = match parse(bytes) {
        Ok(tables) => tables,
        Err(error) => return check_message(&error.to_string()),
    };
    tables.doubts.iter().for_each(|doubt| check_message(&doubt.to_string()));
    assert!(tables.ports.is_sorted_by(|a, b| (&a.device, a.number) < (&b.device, b.number)), "sorted, each port once");

    // What was read can be saved as JSON, which reads back the same.
    let save = |ports| serde_json::to_string_pretty(&json::to_records(ports)).expect("plain data");
    let saved = save(&tables.ports);
    let again = parse(saved.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{saved}"));
    assert_eq!(save(&again.ports), saved);
    if let Err(error) = rank(&tables.ports, Some(&again.ports), &Filter::default()) {
        check_message(&error.to_string());
    }
}

pub fn corpus() -> Corpus {
    SAMPLES.iter().map(|sample| sample.to_vec()).collect()
}
