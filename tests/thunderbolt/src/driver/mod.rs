//! The library, as one process on one Mac sees it.

mod exports;
mod objects;
mod steps;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use traffic::Queues;

use crate::shared::{Mapped, PortState, STATE_FILE, State, VIOLATIONS_FILE};
use crate::{Profile, Rule, Violation, abi};

/// Why a call fails.
#[derive(Clone, Copy)]
struct Refusal {
    /// Darwin's number.
    errno: i32,
    /// `None` if the caller could not have known.
    rule: Option<Rule>,
}

type Outcome<T = ()> = Result<T, Refusal>;

impl Rule {
    const fn broken(self, errno: i32) -> Refusal {
        Refusal { errno, rule: Some(self) }
    }

    fn requires(self, condition: bool) -> Outcome {
        if condition { Ok(()) } else { Err(self.broken(abi::EINVAL)) }
    }
}

const fn blameless(errno: i32) -> Refusal {
    Refusal { errno, rule: None }
}

/// An object that the caller knows by the address of its C struct.
struct Object<C, T> {
    c: Box<C>,
    port: usize,
    /// Which of the device's places for such objects it has.
    place: usize,
    own: T,
}

/// No address that a caller passes is followed: it is looked up here.
struct Table<C, T>(BTreeMap<usize, Object<C, T>>);

impl<C, T> Table<C, T> {
    const NEW: Self = Self(BTreeMap::new());

    fn insert(&mut self, c: C, port: usize, place: usize, own: T) -> usize {
        let object = Object { c: Box::new(c), port, place, own };
        let address = std::ptr::from_ref::<C>(&object.c).expose_provenance();
        self.0.insert(address, object);
        address
    }

    fn get(&self, address: usize) -> Outcome<&Object<C, T>> {
        self.0.get(&address).ok_or(Rule::LiveObjects.broken(abi::EINVAL))
    }

    fn get_mut(&mut self, address: usize) -> Outcome<&mut Object<C, T>> {
        self.0.get_mut(&address).ok_or(Rule::LiveObjects.broken(abi::EINVAL))
    }

    fn remove(&mut self, address: usize) -> Outcome<Object<C, T>> {
        self.0.remove(&address).ok_or(Rule::LiveObjects.broken(abi::EINVAL))
    }

    fn has_any_on(&self, port: usize) -> bool {
        self.0.values().any(|object| object.port == port)
    }
}

/// What a call can see of the world.
struct Surroundings {
    state: Mapped<State>,
    /// This Mac's, inside the world's.
    folder: PathBuf,
    mac: u32,
}

impl Surroundings {
    fn profile(&self) -> Profile {
        Profile::ALL[self.state.profile.load(SeqCst) as usize]
    }

    fn port(&self, index: usize) -> &PortState {
        &self.state.ports[index]
    }

    fn wire_path(&self, port: usize, qpn: u32) -> PathBuf {
        self.folder.with_file_name(format!("wire-{port}-{qpn}"))
    }

    fn record(&self, rule: Rule, call: &str) {
        let violation = Violation { rule, place: format!("Mac {}, process {}, {call}", self.mac, std::process::id()) };
        // Either may fail once the test has ended.
        _ = writeln!(std::io::stderr(), "THUNDERBOLT RULE BROKEN ({}): {rule}", violation.place);
        let file = File::options().append(true).create(true).open(self.folder.with_file_name(VIOLATIONS_FILE));
        _ = file.and_then(|mut file| file.write_all(violation.to_line().as_bytes()));
    }
}

struct Driver {
    around: Surroundings,
    devices: Table<abi::Device, ()>,
    lists: BTreeMap<usize, Vec<usize>>,
    contexts: Table<abi::Context, ()>,
    pds: Table<abi::Pd, ()>,
    regions: Table<abi::Mr, ()>,
    cqs: Table<abi::Cq, ()>,
    qps: Table<abi::Qp, Queues>,
    /// The ports on which this process has ever had a domain.
    had_domain: BTreeSet<usize>,
    /// The port of each call that is creating, modifying or destroying a queue pair.
    changing: Vec<usize>,
    last_key: u32,
}

impl Driver {
    /// A copy of the library is in a folder that has its Mac's number as its name.
    fn new(library: &Path) -> Option<Self> {
        let folder = library.parent()?.to_owned();
        let mac = folder.file_name()?.to_str()?.parse().ok()?;
        let state = Mapped::open(&folder.with_file_name(STATE_FILE)).ok()?;
        let (lists, had_domain, changing, last_key) = Default::default();
        Some(Self {
            around: Surroundings { state, folder, mac },
            devices: Table::NEW,
            lists,
            contexts: Table::NEW,
            pds: Table::NEW,
            regions: Table::NEW,
            cqs: Table::NEW,
            qps: Table::NEW,
            had_domain,
            changing,
            last_key,
        })
    }
}
