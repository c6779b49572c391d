//! What the `VERBCORE_*` variables do to the command.

use std::fs;

use crate::support::{Ended, QUICK_CASE, run, verbcore};

fn with(name: &str, value: impl AsRef<std::ffi::OsStr>) -> Ended {
    run(verbcore(&format!("bench --json {QUICK_CASE}")).env(name, value))
}

#[test]
fn a_bad_value_is_wrong_usage() {
    for (name, value) in [("VERBCORE_DEVICE", "softer"), ("VERBCORE_TIMEOUT", "soon"), ("VERBCORE_LOG", "loud")] {
        with(name, value).assert_failed(2, name);
    }
}

#[test]
fn both_processes_run_with_each_good_value() {
    for (name, value) in [("VERBCORE_DEVICE", "soft"), ("VERBCORE_TIMEOUT", "1.8e19"), ("VERBCORE_KEY", "job")] {
        assert_eq!(with(name, value).results().len(), 1);
    }
}

#[test]
fn the_log_goes_to_standard_error_at_its_level() {
    for (level, tells_of_connections) in [("warn", false), ("info", true), ("debug", true)] {
        let ended = with("VERBCORE_LOG", level);
        ended.results();
        assert_eq!(ended.stderr.contains("is connected to"), tells_of_connections, "{ended:?}");
    }
}

#[test]
fn a_run_on_one_machine_writes_one_capture() {
    const FILE_HEADER: u64 = 24;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.pcap");
    with("VERBCORE_PCAP", &path).results();
    assert!(fs::metadata(&path).unwrap().len() > FILE_HEADER);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    with("VERBCORE_PCAP", folder.path().join("absent/run.pcap")).assert_failed(1, "cannot write the capture file");
}
