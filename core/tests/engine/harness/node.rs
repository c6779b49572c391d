//! A device with one of each object, and short ways to use them.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use verbcore_core::soft::SoftDevice;
use verbcore_core::wire::{Aeth, Bth, Envelope, Headers, Opcode};

use super::*;

pub struct Node {
    pub device: SoftDevice<'static, MemoryLink>,
    /// Shared with the peer.
    pub clock: Rc<Cell<Instant>>,
    pub pd: Pd,
    pub cq: Cq,
    pub qp: Qp,
    pub mr: Mr,
    /// What the region held at first: random bytes, unlike the peer's.
    pub original: Vec<u8>,
    /// What `progress` last returned.
    pub deadline: Option<Instant>,
    pub peer_gid: Gid,
    pub peer_qpn: Qpn,
}

impl Deref for Node {
    type Target = SoftDevice<'static, MemoryLink>;

    fn deref(&self) -> &Self::Target {
        &self.device
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.device
    }
}

/// Packets and time.
impl Node {
    /// All that the device sends now.
    pub fn output(&mut self) -> Vec<Frame> {
        let now = self.clock.get();
        for _ in 0..1000 {
            self.deadline = self.device.progress(now);
            if self.deadline.is_none_or(|deadline| deadline > now) {
                return std::mem::take(&mut self.link_mut().outbox);
            }
        }
        panic!("the device is never done");
    }

    /// Delivers packets as one batch, and returns what the device then sends.
    pub fn feed(&mut self, frames: &[Frame]) -> Vec<Frame> {
        self.link_mut().inbox.extend(frames.iter().cloned());
        self.output()
    }

    pub fn feed_one(&mut self, frame: &Frame) -> Vec<Frame> {
        self.feed(std::slice::from_ref(frame))
    }

    /// Posts a request, and returns what the device then sends.
    #[track_caller]
    pub fn start(&mut self, request: SendRequest<'_>) -> Vec<Frame> {
        self.post(request);
        self.output()
    }

    pub fn pass(&self, time: Duration) {
        self.clock.set(self.clock.get() + time);
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.since(self.clock.get()))
    }

    /// Moves the clock to the device's deadline, and returns what it then sends.
    #[track_caller]
    pub fn wait(&mut self) -> Vec<Frame> {
        self.pass(self.time_left().expect("a timer runs"));
        self.output()
    }

    /// A packet to the peer, whose payload is the first `length` bytes of `original`.
    pub fn forge(&self, kind: PacketKind, position: Position, number: i32, length: u32) -> Frame {
        let opcode = Opcode::new(self.info().spec.transport, kind, position, false);
        let mut headers = Headers::new(Bth::new(opcode, self.peer_qpn, FIRST_PSN.plus(number as u32)));
        headers.bth.ack_request = !kind.is_response();
        let names_memory = matches!(kind, PacketKind::Write | PacketKind::ReadRequest) && position.starts();
        headers.reth = names_memory.then_some(Reth { remote: RemoteAddress::default(), length });
        let answers = kind.is_response() && position != Position::Middle;
        headers.aeth = answers.then_some(Aeth { syndrome: Syndrome::ACK, msn: Msn::new(0) });
        Frame::new(self.envelope(), headers, &self.original[..length as usize])
    }

    /// An ACK or a NAK to the peer.
    pub fn forge_answer(&self, syndrome: u8, number: i32) -> Frame {
        self.forge(PacketKind::Acknowledge, Position::Only, number, 0).with_syndrome(syndrome)
    }

    pub fn envelope(&self) -> Envelope {
        Envelope::new(self.link().gid, self.peer_gid)
    }

    pub fn count(&self) -> Counters {
        self.counters().unwrap()
    }

    pub fn statistics(&self) -> Statistics {
        self.device.statistics(self.qp).unwrap()
    }

    /// Asserts that the packet is counted under `reason`, and gets no answer.
    #[track_caller]
    pub fn assert_drops(&mut self, frame: &Frame, reason: DropReason) {
        let before = self.count();
        assert_silent(self.feed_one(frame));
        let counted = DropReason::ALL.iter().filter(|reason| self.count().dropped(**reason) > before.dropped(**reason));
        assert_eq!(counted.collect::<Vec<_>>(), [&reason]);
    }
}

/// Queues.
impl Node {
    #[track_caller]
    pub fn post(&mut self, request: SendRequest<'_>) {
        self.try_post(request).unwrap();
    }

    pub fn try_post(&mut self, request: SendRequest<'_>) -> Result<(), PostError> {
        self.device.post_send(self.qp, &[request])
    }

    #[track_caller]
    pub fn receive(&mut self, id: u64, offset: usize, length: u32) {
        self.try_receive(id, self.at(offset, length)).unwrap();
    }

    pub fn try_receive<'a>(&mut self, id: u64, into: impl Into<Payload<'a>>) -> Result<(), PostError> {
        self.device.post_recv(self.qp, &[RecvRequest::new(id, into)])
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        let mut completions = [Completion::default(); 128];
        let count = self.device.poll_cq(self.cq, &mut completions).unwrap();
        completions[..count].to_vec()
    }

    /// The only completion, which must be a success.
    #[track_caller]
    pub fn completion(&mut self) -> Completion {
        let completions = self.completions();
        assert!(matches!(completions[..], [Completion { status: Status::Success, .. }]), "{completions:?}");
        completions[0]
    }

    pub fn outcomes(&mut self) -> Vec<(u64, Status)> {
        self.completions().iter().map(|completion| (completion.id, completion.status)).collect()
    }

    /// The ids of the completions, which must all be successes.
    #[track_caller]
    pub fn successes(&mut self) -> Vec<u64> {
        let outcomes = self.outcomes();
        assert!(outcomes.iter().all(|(_, status)| *status == Status::Success), "{outcomes:?}");
        outcomes.iter().map(|(id, _)| *id).collect()
    }

    pub fn events(&mut self) -> Vec<Event> {
        let next = || {
            let (announced, event) = (self.has_event(), self.poll_event().unwrap());
            assert_eq!(announced, event.is_some());
            event
        };
        std::iter::from_fn(next).collect()
    }

    #[track_caller]
    pub fn modify(&mut self, attrs: &QpAttrs) {
        self.device.modify_qp(self.qp, attrs).unwrap();
    }

    pub fn info(&self) -> QpInfo {
        self.query_qp(self.qp).unwrap()
    }

    pub fn qpn(&self) -> Qpn {
        self.info().qpn
    }

    pub fn state(&self) -> QpState {
        self.info().state
    }

    /// The peer's UD queue pair.
    pub fn destination(&mut self) -> Destination {
        let path = self.path();
        Destination { ah: self.device.create_ah(self.pd, &path).unwrap(), qpn: self.peer_qpn, qkey: QKEY }
    }
}

/// Memory.
impl Node {
    pub fn at(&self, offset: usize, length: u32) -> Sge {
        self.mr.slice(offset, length)
    }

    pub fn remote(&self, offset: usize) -> RemoteAddress {
        self.region(self.mr).unwrap().remote.plus(offset as u64)
    }

    pub fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.read_region(self.mr, offset, &mut bytes).unwrap();
        bytes
    }

    pub fn is_untouched(&self) -> bool {
        self.bytes(0, self.original.len()) == self.original
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.bytes(offset, 8).try_into().unwrap())
    }

    pub fn store(&mut self, offset: usize, bytes: &[u8]) {
        self.device.write_region(self.mr, offset, bytes).unwrap();
    }

    /// Another region, of 1,024 zeros.
    pub fn extra_region(&mut self, access: Access) -> (Mr, RemoteAddress) {
        let mr = self.device.register(self.pd, memory(vec![0; 1024]), access).unwrap();
        (mr, self.region(mr).unwrap().remote)
    }
}
