//! Fails the queue pairs whose peer's process has ended, as ICMP port-unreachable errors show.

use core::fmt;

use super::common::Contact;
use super::engine::Engine;
use super::queue_pair::QueuePair;
use crate::types::{Gid, Psn, Qpn, Transport};
use crate::wire::{Bth, Envelope};

/// The two addresses of a packet, and its destination's UDP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Addresses {
    source: [u8; 16],
    destination: [u8; 16],
    udp_port: u16,
}

impl Addresses {
    fn new(source: Gid, destination: Gid, udp_port: u16) -> Self {
        Self { source: source.octets(), destination: destination.octets(), udp_port }
    }

    fn of(qp: &QueuePair) -> Self {
        let path = &qp.common.settings.path;
        Self::new(path.source.gid, path.destination, path.udp_port)
    }
}

/// An RC request that came back in an ICMP port-unreachable error.
#[derive(Clone, Copy, Debug)]
pub struct Unreachable {
    addresses: Addresses,
    qpn: Qpn,
    psn: Psn,
    /// Whether a queue pair has this request outstanding. If not, the error is stale or forged.
    is_confirmed: bool,
}

impl Unreachable {
    /// `envelope` is the one that the packet left in, and `quoted` is the start of its UDP payload.
    /// Returns `None` unless that has the whole BTH of an RC request.
    pub fn new(envelope: &Envelope, quoted: &[u8]) -> Option<Self> {
        let bth = Bth::at_start_of(quoted)?;
        let info = bth.opcode.info()?;
        let addresses = Addresses::new(envelope.source, envelope.destination, envelope.destination_port);
        let is_request = info.transport == Transport::Rc && !info.kind.is_response();
        is_request.then_some(Self { addresses, qpn: bth.destination, psn: bth.psn, is_confirmed: false })
    }

    fn key(&self) -> (u32, Addresses) {
        (self.qpn.get(), self.addresses)
    }
}

/// Takes a link's port-unreachable errors. Firmware whose link reports none links none of this code.
pub struct UnreachableSink<'a, 's>(pub(super) &'a mut Engine<'s>);

impl UnreachableSink<'_, '_> {
    /// Call it when the first error for the next [`UnreachableSink::report`] has come. A peer that is heard
    /// afterwards then fails only by an error that quotes a request to it.
    pub fn start_collecting(&mut self) {
        let Engine { store, qps, .. } = &mut *self.0;
        for slot in store.timers.slots() {
            if let Some(qp) = qps.at_mut(slot).filter(|qp| qp.common.contact == Contact::Heard) {
                qp.common.contact = Contact::Unheard;
            }
        }
    }

    /// Each call searches the queue pairs that have a timer running, so collect errors for some
    /// milliseconds and pass them together. It reorders `errors`.
    pub fn report(&mut self, errors: &mut [Unreachable]) {
        errors.sort_unstable_by_key(Unreachable::key);
        if self.confirm(errors) {
            errors.sort_unstable_by_key(|error| (error.is_confirmed, error.addresses));
            self.fail_overdue(&errors[errors.partition_point(|error| !error.is_confirmed)..]);
        }
    }

    /// The same, but it fails only the queue pairs whose requests are quoted. It is for a link on which
    /// several hosts may have one address.
    pub fn report_only(&mut self, errors: &mut [Unreachable]) {
        errors.sort_unstable_by_key(Unreachable::key);
        if self.confirm(errors) {
            self.fail_overdue(&[]);
        }
    }

    /// Marks the errors that quote an outstanding request, and gives up on that request's peer.
    /// Returns whether there was one.
    fn confirm(&mut self, errors: &mut [Unreachable]) -> bool {
        let Engine { store, qps, .. } = &mut *self.0;
        let mut found = false;
        for slot in store.timers.slots() {
            let Some(qp) = qps.at_mut(slot).filter(|qp| qp.common.believes_icmp()) else { continue };
            let key = (qp.common.settings.dest_qpn.get(), Addresses::of(qp));
            let first = errors.partition_point(|error| error.key() < key);
            let mut about_it = errors[first..].iter_mut().take_while(|error| error.key() == key);
            if let Some(error) = about_it.find(|error| qp.requester.is_outstanding(error.psn)) {
                (error.is_confirmed, found) = (true, true);
                qp.common.contact = Contact::Ended;
            }
        }
        found
    }

    /// Hosts limit their rate of ICMP, so one error also counts for the other queue pairs to that port.
    /// Another process may have bound the port since, so they must be overdue, and not heard since.
    fn fail_overdue(&mut self, confirmed: &[Unreachable]) {
        let Engine { store, qps, .. } = &mut *self.0;
        let is_closed = |addresses| confirmed.binary_search_by_key(&addresses, |error| error.addresses).is_ok();
        for qp in qps.values_mut() {
            let is_overdue =
                qp.common.contact == Contact::Unheard && qp.common.believes_icmp() && qp.requester.is_probing();
            if qp.common.contact == Contact::Ended || (is_overdue && is_closed(Addresses::of(qp))) {
                qp.common.contact = Contact::None;
                store.counters.count(|all| all.link_errors += 1);
                qp.requester.give_up(&mut qp.common, store);
                qp.settle(store);
            }
        }
    }
}

impl fmt::Debug for UnreachableSink<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnreachableSink").finish_non_exhaustive()
    }
}
