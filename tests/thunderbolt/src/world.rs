//! The Macs, ports and cables of one test.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsStr;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::Violation;
use crate::shared::{GID_SLOTS, MAX_PORTS, Mapped, PortState, STATE_FILE, State, VIOLATIONS_FILE};

/// A release of macOS, as its worst reports describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// A send of more than one frame never leaves, and holds up all behind it. Only IPv4 GIDs connect.
    MacOs26_2,
    /// Large messages work. A region with the access flags 1 is refused.
    MacOs26_3,
    /// A device has 3 queue pairs. Each frame of a send takes a receive of its own, and all but the
    /// last fail, as does any receive of more than one frame. Slot 0 holds a UUID. A region has at most
    /// the 16,384,000 bytes that the device reports.
    MacOs27,
}

impl Profile {
    /// Every profile, oldest first.
    pub const ALL: [Self; 3] = [Self::MacOs26_2, Self::MacOs26_3, Self::MacOs27];
}

/// Macs and the cables between them, in a temporary folder. Every method panics if it fails.
///
/// Dropping it panics if there are violations that [`World::take_violations`] has not returned.
#[derive(Debug)]
pub struct World {
    folder: tempfile::TempDir,
    state: Arc<Mapped<State>>,
    profile: Profile,
    macs: usize,
    cables: Vec<Cable>,
    violations_taken: AtomicUsize,
}

impl World {
    /// Macs that have RDMA on, and no ports yet.
    pub fn new(profile: Profile, macs: usize) -> Self {
        let folder = tempfile::Builder::new().prefix("thunderbolt").tempdir().expect("a temporary folder");
        let state = Arc::new(Mapped::<State>::create(&folder.path().join(STATE_FILE)).expect("the shared state"));
        state.profile.store(profile as u32, SeqCst);
        let world = Self { folder, state, profile, macs, cables: Vec::new(), violations_taken: 0.into() };
        // Cargo puts it beside the tests, and one folder away from the examples.
        let program = std::env::current_exe().expect("this program's path");
        let built = program.parent().expect("a program in one of cargo's folders").with_file_name("deps");
        let built = built.join(format!("{DLL_PREFIX}verbcore_emulator{DLL_SUFFIX}"));
        for mac in 0..macs {
            let library = world.library(mac);
            fs::create_dir(world.folder.path().join(mac.to_string())).expect("a folder for a Mac");
            fs::copy(&built, &library).unwrap_or_else(|error| panic!("cannot copy {}: {error}", built.display()));
            let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/rdma_ctl");
            std::os::unix::fs::symlink(tool, library.with_file_name("rdma_ctl")).expect("a link to rdma_ctl");
            world.set_status(mac, "enabled");
        }
        world
    }

    /// One cable between each two Macs: 0-1, 0-2, and so on.
    pub fn mesh(profile: Profile, macs: usize) -> Self {
        let mut world = Self::new(profile, macs);
        (0..macs).for_each(|one| (one + 1..macs).for_each(|other| _ = world.add_cable(one, other)));
        world
    }

    /// This many cables from each Mac to the next, and from the last to the first.
    pub fn ring(profile: Profile, macs: usize, cables: usize) -> Self {
        let mut world = Self::new(profile, macs);
        (0..macs).for_each(|mac| (0..cables).for_each(|_| _ = world.add_cable(mac, (mac + 1) % macs)));
        world
    }

    /// A port with no cable, and only slot 0 filled. A Mac's ports are `rdma_en2`, `rdma_en3` and so on.
    pub fn add_port(&mut self, mac: usize) -> Port {
        let index = self.state.port_count.load(SeqCst) as usize;
        assert!(mac < self.macs && index < MAX_PORTS, "there are {} Macs, and room for {MAX_PORTS} ports", self.macs);
        let number = 2 + self.state.ports[..index].iter().filter(|port| port.mac.load(SeqCst) == mac as u32).count();
        let port = Port { mac, device: format!("rdma_en{number}"), state: self.state.clone(), index };
        port.shared().mac.store(mac as u32, SeqCst);
        port.shared().number.store(number as u32, SeqCst);
        // A UUID may start with any bytes, those of a multicast address too.
        let [start, version] = if self.profile == Profile::MacOs27 { [0xff3a, 0x4c21] } else { [0xfe80, 0] };
        port.set_gid(0, Some(Ipv6Addr::new(start, 0, 0, version, 0x8000, 0x5eff, 0xfe00, index as u16).into()));
        self.state.port_count.fetch_add(1, SeqCst);
        port
    }

    /// Joins two new ports. The Nth cable, from 1, has 192.168.N.1 and 192.168.N.2 in slot 1, and
    /// link-local IPv6 addresses in slot 2. These are only GIDs: no interface has them.
    pub fn add_cable(&mut self, one: usize, other: usize) -> Cable {
        let (ends, number) = ([self.add_port(one), self.add_port(other)], self.cables.len() as u8 + 1);
        for (host, (end, peer)) in (1..).zip(ends.iter().zip(ends.iter().rev())) {
            end.shared().peer.store(peer.index as u32, SeqCst);
            end.set_gid(1, Some(Ipv4Addr::new(192, 168, number, host).into()));
            end.set_gid(2, Some(Ipv6Addr::new(0xfe80, 0, 0, 0, 0x1c2d, 0, number.into(), host.into()).into()));
        }
        let cable = Cable { ends };
        cable.plug();
        self.cables.push(cable.clone());
        cable
    }

    /// The cables, in the order in which they were added.
    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    /// The text of JACCL's device file: cell `[i][j]` lists the devices of Mac i towards Mac j.
    pub fn device_file(&self) -> String {
        let cell = |from: usize, to: usize| {
            let ends = self.cables.iter().flat_map(|Cable { ends: [one, other] }| [(one, other), (other, one)]);
            let names: Vec<_> =
                ends.filter(|(own, peer)| (own.mac, peer.mac) == (from, to)).map(|(own, _)| &own.device).collect();
            match names[..] {
                [] => "null".into(),
                [name] => format!("{name:?}"),
                _ => format!("{names:?}"),
            }
        };
        let row = |from| format!("[{}]", (0..self.macs).map(|to| cell(from, to)).collect::<Vec<String>>().join(", "));
        format!("[{}]", (0..self.macs).map(row).collect::<Vec<_>>().join(",\n "))
    }

    /// The value for `VERBCORE_THUNDERBOLT_LIBRARY`, or for `Options::thunderbolt_library`, on a Mac.
    pub fn library(&self, mac: usize) -> PathBuf {
        self.folder.path().join(format!("{mac}/librdma{DLL_SUFFIX}"))
    }

    /// A command that runs on a Mac.
    pub fn command(&self, mac: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("VERBCORE_THUNDERBOLT_LIBRARY", self.library(mac));
        command
    }

    /// Sets what `rdma_ctl status` prints on a Mac. It has devices only while that is `enabled`.
    pub fn set_status(&self, mac: usize, status: &str) {
        fs::write(self.library(mac).with_file_name("rdma_ctl.status"), format!("{status}\n")).expect("the status");
    }

    /// From now on each queue's completions are held back for a few polls, now and then, so that
    /// those of other queues overtake them.
    pub fn reorder_completions(&self) {
        self.state.reorders.store(true, SeqCst);
    }

    /// From now on a post on a queue pair whose cable was pulled ends its process with SIGSEGV.
    pub fn crash_on_post_after_pull(&self) {
        self.state.crashes.store(true, SeqCst);
    }

    /// The rules that any process has broken since the last call.
    pub fn take_violations(&self) -> Vec<Violation> {
        let text = fs::read_to_string(self.folder.path().join(VIOLATIONS_FILE)).unwrap_or_default();
        let new = text.lines().skip(self.violations_taken.swap(text.lines().count(), SeqCst));
        new.map(|line| Violation::from_line(line).expect("a violation")).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let violations = self.take_violations();
        assert!(violations.is_empty() || std::thread::panicking(), "rules were broken: {violations:#?}");
    }
}

/// A Thunderbolt port, which is also a device.
#[derive(Clone, Debug)]
pub struct Port {
    /// The Mac that has it.
    pub mac: usize,
    /// Such as `rdma_en2`.
    pub device: String,
    state: Arc<Mapped<State>>,
    index: usize,
}

/// What a port holds now, and what it has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)] // The first four count objects, which a process that crashed still holds.
pub struct Usage {
    pub domains: usize,
    pub regions: usize,
    pub cqs: usize,
    pub qps: usize,
    /// How many messages of more than one frame it has received whole.
    pub large_messages: u64,
    /// How many of its sends found no receive posted. Those wait, but one report has them kill the link.
    pub early_sends: u64,
}

impl Port {
    fn shared(&self) -> &PortState {
        &self.state.ports[self.index]
    }

    /// Fills or empties one of the first 8 slots.
    pub fn set_gid(&self, slot: usize, address: Option<IpAddr>) {
        let bits = match address {
            Some(IpAddr::V4(address)) => address.to_ipv6_mapped().to_bits(),
            Some(IpAddr::V6(address)) => address.to_bits(),
            None => 0,
        };
        self.shared().set_gid(slot, [(bits >> 64) as u64, bits as u64].map(u64::to_be));
    }

    /// Puts one slot's GID in another, in place of what was there, and empties the first.
    pub fn move_gid(&self, from: usize, to: usize) {
        self.shared().set_gid(to, self.shared().gid(from));
        self.set_gid(from, None);
    }

    /// Leaves only slot 0, as on a port that is only a member of the Thunderbolt Bridge.
    pub fn remove_addresses(&self) {
        (1..GID_SLOTS).for_each(|slot| self.set_gid(slot, None));
    }

    /// What it holds now, and what it has seen.
    pub fn usage(&self) -> Usage {
        let port = self.shared();
        Usage {
            domains: port.domains.held(),
            regions: port.regions.held(),
            cqs: port.cqs.held(),
            qps: port.qps.held(),
            large_messages: port.large_messages.load(SeqCst),
            early_sends: port.early_sends.load(SeqCst),
        }
    }
}

/// A cable between two Macs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cable {
    /// Its ports, in the order in which their Macs were named.
    pub ends: [Port; 2],
}

impl Cable {
    /// Takes both ports down. Their queue pairs go silent for good, with no completion and no event.
    pub fn pull(&self) {
        for end in &self.ends {
            end.shared().is_plugged.store(false, SeqCst);
            end.shared().pulls.fetch_add(1, SeqCst);
        }
    }

    /// Makes both ports report 40 Gb/s, and not 80.
    pub fn slow_down(&self) {
        self.ends.iter().for_each(|end| end.shared().is_slow.store(true, SeqCst));
    }

    /// Leaves both ports up. Their new queue pairs connect, and then carry nothing.
    pub fn lose_everything(&self) {
        self.ends.iter().for_each(|end| end.shared().is_lossy.store(true, SeqCst));
    }

    /// Brings both ports up, for new queue pairs.
    pub fn plug(&self) {
        self.ends.iter().for_each(|end| end.shared().is_plugged.store(true, SeqCst));
    }
}
