//! Where the contenders of a trial run, and so which link they take.

use std::cell::Cell;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::process::{Cpus, Job};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Each has its defaults, and so uses shared memory.
    OneHost,
    /// Each is told to use sockets.
    Loopback,
    /// The same, in the network namespaces of these two processes.
    TwoHosts([u32; 2]),
}

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place::Loopback) };
}

impl Place {
    pub fn current() -> Self {
        PLACE.get()
    }

    pub fn run<T>(self, trial: impl FnOnce() -> T) -> T {
        let before = PLACE.replace(self);
        let outcome = trial();
        PLACE.set(before);
        outcome
    }

    /// That of the side that listens.
    pub fn address(self) -> &'static str {
        if let Self::TwoHosts(_) = self { "198.51.100.1" } else { "127.0.0.1" }
    }

    pub fn interface(self) -> &'static str {
        if let Self::TwoHosts(_) = self { "eth0" } else { "lo" }
    }

    /// The words that put a command on the host of these CPUs.
    pub fn enter(self, cpus: Cpus) -> String {
        let Self::TwoHosts(hosts) = self else { return String::new() };
        format!("nsenter --net --mount --target {}", hosts[usize::from(matches!(cpus, Cpus::Second))])
    }
}

/// Keeps a network namespace until it is dropped, or this process ends.
struct Host(Child);

impl Host {
    fn new() -> Result<Self> {
        let host = Self(Command::new("unshare").args(["--net", "--mount", "cat"]).stdin(Stdio::piped()).spawn()?);
        let (start, name) = (Instant::now(), format!("/proc/{}/comm", host.0.id()));
        while std::fs::read_to_string(&name)? != "cat\n" {
            ensure!(start.elapsed() < Duration::from_secs(10), "unshare has made no namespace; it needs root");
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(host)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // That closes its input first.
        _ = self.0.wait();
    }
}

/// Runs a trial between two namespaces on a veth pair.
pub fn on_two_hosts<T>(mtu: u32, trial: impl FnOnce() -> Result<T>) -> Result<T> {
    let hosts = [Host::new()?, Host::new()?];
    let ids = hosts.each_ref().map(|host| host.0.id());
    Place::TwoHosts(ids).run(|| {
        let ip = |cpus, words: &str| Job::new("ip", cpus).words(words).output();
        ip(Cpus::First, &format!("link add eth0 type veth peer name eth0 netns {}", ids[1]))?;
        for (cpus, host) in [(Cpus::First, 1), (Cpus::Second, 2)] {
            ip(cpus, &format!("address add 198.51.100.{host}/24 dev eth0"))?;
            ip(cpus, &format!("link set eth0 mtu {mtu} up"))?;
            ip(cpus, "link set lo up")?;
            // UCX finds interfaces there.
            Job::new("mount", cpus).words("-t sysfs sysfs /sys").output()?;
        }
        // The kernel may take a second to call a link running, and UCX refuses it until then.
        let start = Instant::now();
        for cpus in [Cpus::First, Cpus::Second] {
            while !ip(cpus, "link show eth0")?.contains("state UP") {
                ensure!(start.elapsed() < Duration::from_secs(10), "the veth pair does not come up");
            }
        }
        trial()
    })
}
