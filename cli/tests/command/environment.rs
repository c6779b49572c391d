//! What the `VERBCORE_*` variables do to the command.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use crate::support::{Ended, QUICK_CASE, run, verbcore};

fn with(name: &str, value: impl AsRef<std::ffi::OsStr>) -> Ended {
    run(verbcore(&format!("bench --json {QUICK_CASE}")).env(name, value))
}

#[test]
fn a_bad_value_is_wrong_usage() {
    for (name, value) in [("VERBCORE_DEVICE", "soft:er"), ("VERBCORE_TIMEOUT", "soon"), ("VERBCORE_LOG", "loud")] {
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

/// Both processes share standard error. A datagram socket shows where each write ends.
#[test]
fn each_line_is_one_write() {
    let (reader, writer) = UnixDatagram::pair().unwrap();
    reader.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
    let mut command = verbcore(&format!("bench {QUICK_CASE}"));
    let mut child = command.env("VERBCORE_LOG", "info").stderr(OwnedFd::from(writer)).spawn().unwrap();
    let (mut writes, mut bytes) = (Vec::new(), [0; 1024]);
    loop {
        let has_ended = child.try_wait().unwrap().is_some();
        match reader.recv(&mut bytes) {
            Ok(length) => writes.push(String::from_utf8_lossy(&bytes[..length]).into_owned()),
            Err(_) if has_ended => break,
            Err(_) => {}
        }
    }
    assert!(child.wait().unwrap().success() && writes.len() > 2, "{writes:?}");
    assert!(writes.iter().all(|text| text.starts_with("verbcore: ") && text.ends_with('\n')), "{writes:?}");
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
