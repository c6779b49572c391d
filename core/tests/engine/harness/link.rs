//! A link that is two queues in memory.

use std::collections::VecDeque;

use verbcore_core::qp::Path;
use verbcore_core::soft::{Delivery, Gap, Link, Loan, Payloads, ShmPacket, Transmit, Unreachable, UnreachableSink};
use verbcore_core::wire::{Datagram, Envelope, IcrcSeeds, Packet, portable_crc32};

use super::*;

#[derive(Clone, Debug)]
pub struct Frame {
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
}

pub struct Sent {
    pub from: Qpn,
    pub packets: u32,
    pub delivery: Option<Delivery>,
}

pub struct MemoryLink {
    pub gid: Gid,
    pub port: Port,
    pub inbox: VecDeque<Frame>,
    pub outbox: Vec<Frame>,
    /// Packets that come back in ICMP port-unreachable errors.
    pub refused: Vec<Frame>,
    /// Whether the first of those has just come.
    pub starts_refusing: bool,
    /// How many more packets it takes.
    pub room: usize,
    pub header_known: bool,
    /// The ID that it gives the packets that it sends.
    pub ipv4_id: u16,
    /// It is in the middle of a batch unless the outbox holds a multiple of this.
    pub batch: usize,
    /// How many packets it offers to cut apart.
    pub room_in_batch: u32,
    /// Each call of `send`.
    pub sends: Vec<Sent>,
    /// How many payloads it has gathered from registered memory.
    pub gathered: usize,
    /// Each with its packet's place in the outbox, and the bytes that `Transmit::write` gave.
    pub gaps: Vec<(usize, Gap, Vec<u8>)>,
    /// With these it also builds each packet as a link that keeps them would, and compares the two.
    pub seeds: Option<IcrcSeeds>,
    pub fused_copies: usize,
    pub groups: Vec<Gid>,
    pub kind: LinkKind,
    pub errors: u64,
    pub forgotten_qps: Vec<Qpn>,
    pub shm: SharedMemory,
}

impl MemoryLink {
    pub fn new(gid: Gid) -> Self {
        let port = Port::new(LinkLayer::Ethernet, Mtu::B1024);
        let (inbox, outbox, refused, gaps) = Default::default();
        Self {
            gid,
            port,
            inbox,
            outbox,
            refused,
            starts_refusing: false,
            room: usize::MAX,
            header_known: true,
            ipv4_id: 0,
            batch: 1,
            room_in_batch: 1,
            sends: Vec::new(),
            gathered: 0,
            gaps,
            seeds: None,
            fused_copies: 0,
            groups: Vec::new(),
            kind: LinkKind::Udp,
            errors: 0,
            forgotten_qps: Vec::new(),
            shm: SharedMemory::default(),
        }
    }

    fn send_one(&mut self, packet: &Transmit<'_>) {
        // Not zeros, so that padding which was never written shows.
        let (mut envelope, mut bytes) = (packet.envelope(), vec![0xee; packet.length()]);
        envelope.ipv4_id = self.ipv4_id;
        let mut whole = bytes.clone();
        assert_eq!(packet.write(&envelope, &mut whole), Ok(packet.length()));
        if let Some(seeds) = &mut self.seeds {
            let (mut streamed, fused) = (bytes.clone(), &mut self.fused_copies);
            let copy = |so_far, from: &[u8], into: &mut [u8]| {
                into.copy_from_slice(from);
                *fused += 1;
                Some(portable_crc32(so_far, from))
            };
            assert_eq!(packet.write_in_stream(&envelope, &mut streamed, seeds, copy), Ok(packet.length()));
            assert_eq!(streamed, whole);
        }
        match packet.write_around(&envelope, &mut bytes).unwrap() {
            Some(gap) => self.gaps.push((self.outbox.len(), gap, whole)),
            None => assert_eq!(bytes, whole),
        }
        assert_eq!(packet.to_port(9).envelope().destination_port, 9);
        let bth = Packet::parse(&bytes).unwrap().headers.bth;
        assert_eq!((packet.receiver(), packet.transport()), (bth.destination, bth.opcode.transport()));
        self.outbox.push(Frame { envelope, bytes });
    }
}

impl Link for MemoryLink {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| GidEntry::new(0, self.gid))
    }

    fn receive(&mut self, _now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        for Frame { envelope, bytes } in self.inbox.drain(..) {
            let datagram = if self.header_known { Datagram::new } else { Datagram::from_socket };
            deliver(&datagram(envelope, &bytes));
        }
        false
    }

    fn report_unreachable(&mut self, _now: Instant, mut sink: UnreachableSink<'_, '_>) {
        if std::mem::take(&mut self.starts_refusing) {
            sink.start_collecting();
        }
        let quote = |frame: Frame| Unreachable::new(&frame.envelope, &frame.bytes);
        let mut errors: Vec<_> = self.refused.drain(..).filter_map(quote).collect();
        if self.kind == LinkKind::Tcp { sink.report_only(&mut errors) } else { sink.report(&mut errors) }
    }

    fn is_ready(&mut self) -> bool {
        self.room > 0
    }

    fn send(&mut self, _now: Instant, packets: &Transmit<'_>) {
        self.room = self.room.checked_sub(1).expect("the device sends only when the link is ready");
        self.sends.push(Sent { from: packets.sender(), packets: packets.span(), delivery: packets.delivery() });
        packets.for_each_segment(|packet| self.send_one(packet));
    }

    fn room_in_batch(&self) -> u32 {
        self.room_in_batch
    }

    fn join(&mut self, group: Gid) -> Result<(), verbcore_core::verbs::Cause> {
        self.groups.push(group);
        Ok(())
    }

    fn leave(&mut self, group: Gid) {
        self.groups.retain(|joined| *joined != group);
    }

    fn errors(&self) -> u64 {
        self.errors
    }

    fn kind(&self, _qp: Qpn) -> LinkKind {
        self.kind
    }

    fn forget(&mut self, qp: Qpn) {
        self.forgotten_qps.push(qp);
    }

    fn receive_by_shm(&mut self, _now: Instant, deliver: &mut impl FnMut(&ShmPacket<'_>)) -> bool {
        self.shm.inbox.drain(..).for_each(|record| record.deliver(deliver));
        false
    }

    fn send_by_shm(&mut self, _now: Instant, packet: &Transmit<'_>) -> bool {
        if self.shm.reaches_peer {
            self.shm.send(packet);
        }
        self.shm.reaches_peer
    }

    fn shares_memory(&self, _path: &Path) -> bool {
        self.shm.reaches_peer
    }

    fn withdraw_loans(&mut self, is_over: &dyn Fn(Loan) -> bool) {
        self.shm.loans.retain(|loan| !is_over(*loan));
    }

    fn forget_region(&mut self, mr: Mr) {
        self.shm.forgotten_regions.push(mr);
    }

    fn is_mid_batch(&self) -> bool {
        !self.outbox.len().is_multiple_of(self.batch)
    }

    fn flush(&mut self, _now: Instant, payloads: Payloads<'_>) -> Option<Instant> {
        for (index, gap, whole) in self.gaps.drain(..) {
            self.outbox[index].bytes[gap.range()].copy_from_slice(payloads.get(&gap).unwrap());
            assert_eq!(self.outbox[index].bytes, whole);
            self.gathered += 1;
        }
        None
    }
}
