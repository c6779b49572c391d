//! The readers of our JSON, and of the tables that people paste.

use verbcore_cli::tables::{Port, json, parse};
use verbcore_core::gid::{Filter, rank};

use crate::Corpus;

/// The samples that the command's own tests read.
const SAMPLES: [&[u8]; 10] = [
    include_bytes!("../../cli/tests/tables/devices.json"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-infiniband.txt"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-macos-thunderbolt.txt"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-mlx5-roce.txt"),
    include_bytes!("../../cli/tests/tables/dumps/ibv_devinfo-v-rxe.txt"),
    include_bytes!("../../cli/tests/tables/dumps/show_gids-host.txt"),
    include_bytes!("../../cli/tests/tables/reports/gid-lines-1.txt"),
    include_bytes!("../../cli/tests/tables/reports/prefixed-1.txt"),
    include_bytes!("../../cli/tests/tables/reports/sysfs-1.txt"),
    b"----------\nn[08-10,12] (4)\n----------\nCA 'mlx5_0'\nPort 1:\nRate: 400\nme@n12:~$ cat gids/3\nfe80::1\n",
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
    for host in tables.hosts.iter().take(8) {
        check_message(&format!("on {}", host.name));
        match &host.ports {
            Ok(ports) => check_ports(ports),
            Err(error) => check_message(&error.to_string()),
        }
    }
}

fn check_ports(ports: &[Port]) {
    assert!(ports.is_sorted_by(|a, b| (&a.device, a.number) < (&b.device, b.number)), "sorted, each port once");

    // What was read can be saved as JSON, which reads back the same.
    let save = |ports: &[Port]| serde_json::to_string_pretty(&json::to_records(ports)).expect("plain data");
    let saved = save(ports);
    let again = parse(saved.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{saved}"));
    let again = again.hosts[0].ports.as_ref().expect("one host");
    assert_eq!(save(again), saved);
    if let Err(error) = rank(ports, Some(again), &Filter::default()) {
        check_message(&error.to_string());
    }
}

pub fn corpus() -> Corpus {
    SAMPLES.iter().map(|sample| sample.to_vec()).collect()
}
