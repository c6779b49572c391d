//! Threads, signals, descriptors and `fork` in someone else's process.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use verbcore::verbs::{Cause, Payload};
use verbcore::{Completion, Context, Device, Error, Listener, Peer, SendRequest};

use crate::process::in_a_child;
use crate::support::{PATIENCE, alone, eventually, ipv4, options, rc_pair, without_thread};

fn threads() -> BTreeSet<PathBuf> {
    fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// `F_GETFD` tells which are open, without opening one more as listing a folder would.
fn descriptors() -> BTreeSet<(i32, bool)> {
    // SAFETY: it only reads a flag, and fails on a number that is not open.
    let flags = (0..256).map(|number| (number, unsafe { libc::fcntl(number, libc::F_GETFD) }));
    flags.filter(|(_, flags)| *flags >= 0).map(|(number, flags)| (number, flags & libc::FD_CLOEXEC != 0)).collect()
}

fn status_field(thread: &std::path::Path, name: &str) -> String {
    let status = fs::read_to_string(thread.join("status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
}

fn blocked_signals(thread: &Path) -> u64 {
    u64::from_str_radix(&status_field(thread, "SigBlk:"), 16).unwrap()
}

#[test]
fn the_progress_thread_blocks_all_signals_and_ends_with_the_last_clone() {
    alone(&[], || {
        let our_mask = || blocked_signals("/proc/thread-self".as_ref());
        let (before, mask_before) = (threads(), our_mask());
        let _threadless = Context::open(&without_thread(ipv4())).unwrap();
        assert_eq!(threads(), before);

        let context = Context::open(&options(ipv4())).unwrap();
        let started: Vec<_> = threads().difference(&before).cloned().collect();
        let [thread] = &started[..] else { panic!("started {started:?}") };
        // The C library blocks everything while a thread starts.
        eventually("the thread has its name", || status_field(thread, "Name:") == "verbcore");
        let blockable = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        for signal in blockable.filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
            assert_eq!(blocked_signals(thread) >> (signal - 1) & 1, 1, "signal {signal}");
        }
        assert_eq!(our_mask(), mask_before);

        let clone = context.clone();
        drop(context);
        assert!(threads().contains(thread));
        drop(clone);
        // The kernel lists a thread for an instant after it has been joined.
        eventually("the thread is gone", || threads() == before);
    });
}

#[test]
fn descriptors_close_on_exec_and_on_drop() {
    alone(&[], || {
        let (before, folder, mut options) = (descriptors(), tempfile::tempdir().unwrap(), options(ipv4()));
        options.pcap = Some(folder.path().join("packets.pcap"));
        let mut listener = Listener::bind("127.0.0.1:0", &options).unwrap();
        let address = listener.address().to_string();
        let calling = std::thread::spawn(move || Peer::connect(&address, &options).unwrap());
        let mut peers = (listener.accept().unwrap(), calling.join().unwrap());
        let context = crate::handshake::both(|| peers.0.open_device().unwrap(), || peers.1.open_device().unwrap());

        let opened: Vec<_> = descriptors().difference(&before).copied().collect();
        assert!(opened.len() >= 5 && opened.iter().all(|(_, closes_on_exec)| *closes_on_exec), "{opened:?}");
        drop((context, peers, listener));
        assert_eq!(descriptors(), before);
    });
}

#[test]
fn a_forked_child_is_refused_and_leaves_the_parent_unharmed() {
    alone(&[], || {
        let options = options(ipv4());
        let (mut a, mut b) = rc_pair(&options, &options);
        // Both threads have started once each has served a request.
        a.write_to(&b, 1, 100);
        b.write_to(&a, 1, 100);
        let mut inherited = Some((a, b));
        assert!(in_a_child(|| {
            let (mut a, b) = inherited.take().unwrap();
            let mut completions = [Completion::default()];
            let posted = a.context.post_send(a.qp, &[SendRequest::send(1, Payload::EMPTY)]);
            assert_eq!(posted.unwrap_err().error.cause(), Cause::Forked);
            assert_eq!(a.context.create_pd().unwrap_err().cause(), Cause::Forked);
            assert_eq!(a.context.poll_cq(a.cq, &mut completions).unwrap_err().cause(), Cause::Forked);
            let waited = a.context.wait(a.cq, &mut completions, PATIENCE);
            assert!(matches!(waited, Err(Error::Verbs(error)) if error.cause() == Cause::Forked));
            drop((a, b));

            let (mut a, b) = rc_pair(&options, &options);
            a.write_to(&b, 2, 10_000);
        }));
        let (mut a, mut b) = inherited.unwrap();
        a.write_to(&b, 3, 100_000);
        b.read_from(&mut a, 4, 100_000);
    });
}
