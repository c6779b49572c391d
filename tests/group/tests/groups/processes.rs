//! Rank 1 is a process of its own, which a signal stops or ends.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use verbcore::group::{Cause, Launch, Reduction, Trouble};
use verbcore::{DeviceChoice, Group, Listener, Options};
use verbcore_emulator::{Profile, World};
use verbcore_group_tests::PATIENCE;

use crate::endings::cause_of;

const COORDINATOR: &str = "TEST_COORDINATOR";
const LIBRARY: &str = "TEST_THUNDERBOLT_LIBRARY";

struct Other(Child);

impl Other {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        // Either fails only if it has already ended.
        _ = (self.0.kill(), self.0.wait());
    }
}

fn sum(group: &mut Group) -> verbcore::Result<()> {
    let mut data = [1u8; 10_000];
    group.all_reduce_in_place(&mut data, Reduction::Sum).map(|()| assert!(data == [2; 10_000]))
}

/// Runs this test again as rank 1, which sums until its group ends, and `body` as rank 0.
fn with_other_process(mut options: Options, macs: fn() -> Option<World>, body: impl FnOnce(&mut Group, &Other)) {
    options.timeout = PATIENCE;
    if let Ok(address) = std::env::var(COORDINATOR) {
        options.thunderbolt_library = std::env::var_os(LIBRARY).map(Into::into);
        let mut group = Group::join(&Launch::new(1, 2, &address), &options).unwrap();
        while sum(&mut group).is_ok() {}
        return;
    }
    let (world, listener) = (macs(), Listener::bind("127.0.0.1:0", &options).unwrap());
    options.thunderbolt_library = world.as_ref().map(|world| world.library(0));
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).stdout(Stdio::null());
    command.env(COORDINATOR, listener.address().to_string()).envs(world.iter().map(|it| (LIBRARY, it.library(1))));
    let other = Other(command.spawn().unwrap());
    let mut group = Group::lead(listener, &Launch::new(0, 2, ""), &options).unwrap();
    sum(&mut group).unwrap();
    body(&mut group, &other);
}

#[test]
fn a_mac_whose_process_is_killed_is_named() {
    let macs = || Some(World::mesh(Profile::MacOs26_3, 2));
    with_other_process(Options::default(), macs, |group, other| {
        other.signal(Signal::KILL);
        let (_, cause, words) = cause_of((0..1000).try_for_each(|_| sum(group)));
        assert!(matches!(cause, Cause::Link { peer: 1, cable: 0, trouble: Trouble::Silent, .. }), "{words}");
        assert!(words.contains("rdma_en2 of rank 1") && !words.contains("itself"), "{words}");
    });
}

#[test]
fn a_longer_timeout_outlasts_a_stopped_process() {
    let mut options = Options::default();
    (options.device, options.channel.timeout) = (DeviceChoice::Soft, PATIENCE);
    let stop_for_a_while = |group: &mut Group, other: &Other| {
        other.signal(Signal::STOP);
        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(Duration::from_secs(6)), other.signal(Signal::CONT)));
            (0..10).try_for_each(|_| sum(group)).unwrap();
        });
    };
    with_other_process(options, || None, stop_for_a_while);
}
