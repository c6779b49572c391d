//! Finds the connections of processes that have ended without a word. No kernel disconnects for those.

use std::collections::hash_map::Entry;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use verbcore::internal::PeerWatch;
use verbcore::types::Instant;

use crate::abi::cm::Id;
use crate::boundary::{Ptr, explain};

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Watches {
    /// By the address and the port of each process's slot.
    processes: HashMap<SocketAddr, (PeerWatch, HashSet<Ptr<Id>>)>,
    next_round: Instant,
}

impl Watches {
    pub fn add(&mut self, id: Ptr<Id>, own: IpAddr, process: SocketAddr, is_on_host: bool) {
        let (_, ids) = match self.processes.entry(process) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match PeerWatch::new(own, process, is_on_host) {
                Ok(watch) => entry.insert((watch, HashSet::default())),
                Err(error) => {
                    return explain(format_args!("no event will say if the process at {process} is killed: {error}"));
                }
            },
        };
        ids.insert(id);
    }

    pub fn remove(&mut self, id: Ptr<Id>, process: SocketAddr) {
        let Entry::Occupied(mut entry) = self.processes.entry(process) else { return };
        entry.get_mut().1.remove(&id);
        if entry.get().1.is_empty() {
            entry.remove();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.processes.is_empty()).then_some(self.next_round)
    }

    /// The ids whose peers have ended.
    pub fn take_orphans(&mut self, now: Instant) -> Vec<Ptr<Id>> {
        if now < self.next_round {
            return Vec::new();
        }
        self.next_round = now + INTERVAL;
        self.processes.extract_if(|_, (watch, _)| watch.has_ended()).flat_map(|(_, (_, ids))| ids).collect()
    }
}
