//! One other device on this host: its socket, the two rings, and the regions that each side has lent.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use verbcore_core::soft::{Loan, ShmPacket, Transmit};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Mr;
use verbcore_core::wire::Envelope;
use verbcore_linux::shm::{Corrupt, Description, PeerMapping, PeerProcess, Record, Reference, Rings};

use super::loans::{Loans, MOST_SHARES};
use super::socket::{Address, Message, Socket};
use crate::os;

/// A shorter payload is cheaper to copy twice.
const SHORTEST_LOAN: usize = 2048;
const SHORTEST_PULL: usize = 16 << 10;
/// The work of one call, so that ACKs leave while the sender still has a window.
const RECORD_BUDGET: usize = 64;
const BYTE_BUDGET: usize = 256 << 10;
/// More than a socket holds.
const MESSAGE_BUDGET: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// What it wrote before it ended is still read.
    Ended,
    /// It has broken the protocol, or this process cannot map its ring.
    Broken,
}

pub(super) struct Peer {
    pub socket: Socket,
    /// It is known from the start only to the side that dials.
    pub address: Option<Address>,
    pub state: State,
    /// Whether its ring is polled. Otherwise it has been asked to wake this side.
    pub is_active: bool,
    pub has_unpublished: bool,
    /// When it was last known to live.
    pub alive_at: Instant,
    pub rings: Rings,
    process: PeerProcess,
    loans: Loans,
    borrowed: BTreeMap<u64, PeerMapping>,
    envelope: Envelope,
}

impl Peer {
    pub fn new(socket: Socket, own: Address, address: Option<Address>, now: Instant) -> io::Result<Self> {
        let (rings, file) = Rings::new(u64::from_ne_bytes(os::random().map_err(io::Error::other)?))?;
        match socket.send(Message::Hello(own), Some(file.as_fd())) {
            // A caller may have written its packets and gone.
            Err(error) if address.is_some() || error.kind() != ErrorKind::BrokenPipe => return Err(error),
            _ => {}
        }
        let mut envelope = Envelope::new(own.gid, own.gid);
        envelope.destination_port = own.port;
        Ok(Self {
            process: PeerProcess::of(&socket)?,
            socket,
            address,
            state: State::Open,
            is_active: false,
            has_unpublished: false,
            alive_at: now,
            rings,
            loans: Loans::default(),
            borrowed: BTreeMap::new(),
            envelope,
        })
    }

    /// Returns false if the ring is full.
    #[inline]
    pub fn send(&mut self, packet: &Transmit<'_>, traffic_class: u8) -> bool {
        let length = packet.payload_length();
        let description = Description { length: length as u32, span: packet.span() as u8, traffic_class };
        if length >= SHORTEST_LOAN
            && self.rings.takes_loans()
            && let Some((loan, bytes)) = packet.loan()
            && let Some(reference) = self.loans.refer_to(loan.mr, bytes, &self.socket).or_else(|| {
                let is_worth_a_call = length >= SHORTEST_PULL && packet.may_be_pulled() && self.rings.takes_pulls();
                is_worth_a_call.then(|| Reference { share: Reference::PRIVATE, offset: bytes.as_ptr().addr() as u64 })
            })
        {
            let position = self.rings.push_lent(description, packet.headers(), reference);
            return position.map(|position| self.loans.add(position, loan, &mut self.rings)).is_some();
        }
        self.rings.push(description, packet.headers(), |payload| packet.copy_payload(payload))
    }

    #[inline]
    pub fn publish(&mut self) {
        self.has_unpublished = false;
        // A socket that is full is readable.
        let is_full = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
        self.rings.publish(|| self.socket.send(Message::Wake, None).map_or_else(is_full, |()| true));
    }

    pub fn withdraw_loans(&mut self, is_over: &dyn Fn(Loan) -> bool) {
        self.loans.withdraw(&mut self.rings, is_over);
    }

    pub fn forget_region(&mut self, mr: Mr) {
        self.loans.forget_region(mr, &mut self.rings, &self.socket);
    }

    pub fn read_socket(&mut self) {
        self.loans.tell_unshared(&self.socket);
        for _ in 0..MESSAGE_BUDGET {
            match self.socket.receive() {
                Ok(Some((message, file))) => self.handle(message, file),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return,
                _ => return self.end(State::Ended),
            }
        }
    }

    pub fn end(&mut self, state: State) {
        if self.state != State::Broken {
            self.state = state;
        }
    }

    fn handle(&mut self, message: Message, file: Option<OwnedFd>) {
        match message {
            Message::Hello(address) => {
                let is_expected = *self.address.get_or_insert(address) == address;
                if !is_expected || file.is_none_or(|file| self.rings.attach(file).is_err()) {
                    return self.end(State::Broken);
                }
                (self.envelope.source, self.envelope.source_port) = (address.gid, address.port);
            }
            Message::Wake => {}
            Message::Share(number) => {
                match file.filter(|_| self.borrowed.len() < MOST_SHARES).and_then(|file| PeerMapping::new(file).ok()) {
                    Some(mapping) => _ = self.borrowed.insert(number, mapping),
                    None => self.rings.refuse_loans(),
                }
            }
            Message::Unshare(number) => _ = self.borrowed.remove(&number),
        }
    }

    /// Returns how many records it has read, and whether more may wait.
    #[inline]
    pub fn receive(&mut self, deliver: &mut impl FnMut(&ShmPacket<'_>)) -> (usize, bool) {
        let (mut count, mut bytes, mut has_read_socket) = (0, 0, false);
        while count < RECORD_BUDGET && bytes < BYTE_BUDGET && self.state != State::Broken {
            let is_pull_refused = Cell::new(false);
            let take = |record: &Record<'_>| {
                let Description { length, span, traffic_class } = record.description();
                let pull = |into: &mut [u8]| {
                    let has_worked = record.pull(self.process, into);
                    is_pull_refused.set(!has_worked && record.is_intact());
                    has_worked
                };
                let pull = record.needs_pull().then_some((length as usize, &pull as _));
                let payload =
                    if pull.is_some() { Some(&[][..]) } else { record.payload(|share| self.borrowed.get(&share)) };
                // If its file is not in the socket either, the packet is lost, and is sent again as a copy.
                let Some(payload) = payload else { return has_read_socket };
                (self.envelope.traffic_class, bytes) = (traffic_class, bytes + length as usize);
                let (envelope, headers, is_intact) = (&self.envelope, record.headers(), &|| record.is_intact());
                deliver(&ShmPacket {
                    envelope,
                    headers,
                    payload,
                    pull,
                    span: span.into(),
                    is_in_ring: record.is_in_ring(),
                    is_intact,
                });
                true
            };
            match self.rings.read(take) {
                Ok(Some(true)) => (count, has_read_socket) = (count + 1, false),
                Ok(Some(false)) => {
                    self.read_socket();
                    has_read_socket = true;
                }
                Ok(None) => break,
                Err(Corrupt) => self.end(State::Broken),
            }
            if is_pull_refused.get() {
                self.rings.refuse_pulls();
            }
        }
        if count > 0 {
            self.rings.release();
        }
        (count, count == RECORD_BUDGET || bytes >= BYTE_BUDGET)
    }
}

impl Drop for Peer {
    /// The peer's mappings outlive this side's device, whose regions the program then has back.
    fn drop(&mut self) {
        self.withdraw_loans(&|_| true);
    }
}
