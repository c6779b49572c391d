//! The sample files, and a way to run the command on text.

use std::io::{Seek, Write};
use std::process::Command;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use verbcore_cli::tables::{self, Note, Port};

pub const SHOW_GIDS: &str = include_str!("dumps/show_gids-host.txt");
pub const RXE: &str = include_str!("dumps/ibv_devinfo-v-rxe.txt");
pub const MLX5: &str = include_str!("dumps/ibv_devinfo-v-mlx5-roce.txt");
pub const INFINIBAND: &str = include_str!("dumps/ibv_devinfo-v-infiniband.txt");
pub const THUNDERBOLT: &str = include_str!("dumps/ibv_devinfo-v-macos-thunderbolt.txt");
pub const JSON: &str = include_str!("devices.json");
pub const SAMPLES: [&str; 6] = [SHOW_GIDS, RXE, MLX5, INFINIBAND, THUNDERBOLT, JSON];

#[track_caller]
pub fn ports(text: impl AsRef<[u8]>) -> Vec<Port> {
    let mut hosts = tables::parse(text.as_ref()).unwrap().hosts;
    assert_eq!(hosts.len(), 1, "{hosts:?}");
    hosts.remove(0).ports.unwrap()
}

/// Each note, with each of its lines.
#[track_caller]
pub fn notes(text: impl AsRef<[u8]>) -> Vec<(Note, usize)> {
    let notes = tables::parse(text.as_ref()).unwrap().notes;
    notes.into_iter().flat_map(|(note, lines)| lines.into_iter().map(move |line| (note, line))).collect()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4791), failure_persistence: None, ..Config::default() }
}

/// No setting is inherited.
pub fn verbcore(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbcore"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"VERBCORE_")) {
        command.env_remove(name);
    }
    command.args(arguments);
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command, input: &str) -> Ended {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ended {
    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }
}
