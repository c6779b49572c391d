//! Standard input and output that are closed, full or non-blocking.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use crate::support::{QUICK_CASE, Running, isolated, run, verbcore};

/// `line` may hold a shell's redirections.
fn in_shell(line: &str) -> Command {
    let mut command = isolated("sh", "-c");
    command.arg(format!("exec \"$0\" {line}")).arg(env!("CARGO_BIN_EXE_verbcore"));
    command
}

/// Returns the listener and the sender.
fn send_to(listener: &mut Command, redirection: &str) -> [Running; 2] {
    let (listener, address) = Running::listening(listener);
    let mut sender = Running::start(in_shell(&format!("pipe --connect {address} {redirection}")).stdin(Stdio::piped()));
    sender.child.stdin.take().unwrap().write_all(b"the stream").unwrap();
    [listener, sender]
}

#[test]
fn no_command_succeeds_with_its_results_going_nowhere() {
    let (bench, ping) = (format!("bench {QUICK_CASE}"), "ping --protocol rc --listen 127.0.0.1:0");
    for command in ["pipe --listen 127.0.0.1:0", "devices", "doctor", "group", &bench, ping, "--version"] {
        for redirection in [">&-", "1</dev/null"] {
            run(&mut in_shell(&format!("{command} {redirection}"))).assert_failed(1, "standard output is closed");
        }
    }
}

#[test]
fn a_closed_input_is_not_an_empty_one() {
    for command in ["pipe --connect 127.0.0.1:1", "doctor -", "explain -"] {
        for redirection in ["<&-", "0>/dev/null"] {
            run(&mut in_shell(&format!("{command} {redirection}"))).assert_failed(1, "standard input is closed");
        }
    }
}

#[test]
fn output_can_be_discarded_on_purpose_and_an_unused_stream_can_be_closed() {
    // The second is how Rust's runtime, and Python's `DEVNULL`, open it.
    for redirection in [">/dev/null", "1<>/dev/null"] {
        for side in send_to(&mut in_shell(&format!("pipe --listen 127.0.0.1:0 <&- {redirection}")), ">&-") {
            let ended = side.finish();
            assert_eq!(ended.status, Some(0), "{ended:?}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_both_sides_of_a_pipe() {
    for side in send_to(&mut in_shell("pipe --listen 127.0.0.1:0 >/dev/full"), "") {
        side.finish().assert_failed(1, "cannot write standard output: No space left");
    }
}

#[test]
fn a_pipe_waits_for_input_and_output_that_do_not_block() {
    let non_blocking = || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        socket2::SockRef::from(&theirs).set_send_buffer_size(4096).unwrap();
        (ours, OwnedFd::from(theirs))
    };
    let ((mut source, input), (mut sink, output)) = (non_blocking(), non_blocking());
    let (listener, address) = Running::listening(verbcore("pipe --listen 127.0.0.1:0").stdout(output));
    let mut sender = Running::start(verbcore(&format!("pipe --connect {address}")).stdin(input));
    sender.skip_past("using ");
    let (bytes, mut arrived): (Vec<u8>, _) = ((0..1_000_000).map(|place| (place % 251) as u8).collect(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| source.write_all(&bytes).and_then(|()| source.shutdown(Shutdown::Write)).unwrap());
        sink.read_to_end(&mut arrived).unwrap();
    });
    let ends = [listener.finish(), sender.finish()];
    assert!(arrived == bytes && ends.iter().all(|end| end.status == Some(0)), "{ends:?}");
}
