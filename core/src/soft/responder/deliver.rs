//! Places the packets of SENDs and WRITEs, for RC and UC alike.

use super::{Fault, Responder};
use crate::mem::{Fragment, Node};
use crate::qp::Access;
use crate::soft::common::Common;
use crate::soft::store::Store;
use crate::types::{MAX_MESSAGE, RemoteAddress, RemoteKey};
use crate::verbs::{Completion, CompletionKind};
use crate::wire::{OpcodeInfo, PacketKind, Position, Reth, Sender, View, WRITE_FILLER};

/// A message whose last packet has not come. An `Option<Reth>` would cost each queue pair 16 bytes more.
#[derive(Clone, Copy)]
pub(super) struct Message {
    /// The bytes placed so far.
    pub placed: u32,
    /// A WRITE has the other fields, from the header of its first packet.
    is_write: bool,
    address: u64,
    key: RemoteKey,
    length: u32,
}

impl Message {
    fn start(reth: Option<Reth>) -> Self {
        let (address, key, length) =
            reth.map_or((0, RemoteKey(0), 0), |Reth { remote, length }| (remote.address, remote.key, length));
        Self { placed: 0, is_write: reth.is_some(), address, key, length }
    }

    pub fn write(&self) -> Option<Reth> {
        let remote = RemoteAddress { address: self.address, key: self.key };
        self.is_write.then_some(Reth { remote, length: self.length })
    }
}

/// A peer that has agreed on a fixed IPv4 ID may make a WRITE's other packets as long as its first.
#[inline]
pub(super) fn without_filler<'a>(payload: &'a [u8], kind: PacketKind, position: Position, qp: &Common) -> &'a [u8] {
    let may_have_one = kind == PacketKind::Write && !position.starts() && qp.peer == Sender::Fixed;
    let mtu = qp.mtu() as usize;
    if may_have_one && payload.len() == mtu + WRITE_FILLER { &payload[..mtu] } else { payload }
}

impl Responder {
    /// Returns whether the packet completed a receive. After a fault, the message is as it was.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn deliver(
        &mut self,
        packet: &View<'_>,
        info: OpcodeInfo,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<bool, Fault> {
        if !packet.is_intact() {
            return Err(Fault::Withdrawn);
        }
        let payload = without_filler(packet.payload, info.kind, info.position, qp);
        let length = u32::try_from(payload.len()).map_err(|_| Fault::Invalid)?;
        let longest = packet.span() * qp.mtu();
        let shortest = match info.position {
            Position::First | Position::Middle => longest,
            Position::Only if packet.span() == 1 => 0,
            Position::Last | Position::Only => longest - qp.mtu() + 1,
        };
        let message = match (self.message, info.position.starts()) {
            (None, true) => Message::start(packet.reth()),
            (Some(message), false) if message.is_write == (info.kind == PacketKind::Write) => message,
            _ => return Err(Fault::Invalid),
        };
        if !(shortest..=longest).contains(&length) {
            return Err(Fault::Invalid);
        }
        let fragment = Fragment { bytes: payload, after: message.placed, is_last: info.position.ends() };
        let partial = self.partial;
        let mut kind = match message.write() {
            Some(reth) => self.place_write(reth, fragment, info.immediate, qp, store)?,
            None => self.place_send(fragment, qp, store)?,
        };
        if !packet.is_intact() {
            self.partial = partial;
            return Err(Fault::Withdrawn);
        }

        if packet.bth().opcode.invalidates() {
            let key = RemoteKey(packet.immediate().unwrap_or(0));
            store.regions.invalidate(key, qp.spec.pd, Some(qp.qpn)).ok_or(Fault::Access)?;
            kind = CompletionKind::RecvInvalidate;
        }
        qp.tally.delivered(payload.len(), store.now);
        let placed = message.placed + length;
        self.message = (!info.position.ends()).then_some(Message { placed, ..message });
        let completes = info.position.ends() && (kind != CompletionKind::RecvWrite || info.immediate);
        if completes {
            let immediate = packet.immediate();
            let completion = Completion { kind, length: placed, immediate, ..Completion::default() };
            self.complete(completion, packet.bth().solicited, qp, store);
        }
        Ok(completes)
    }

    /// Takes a receive that has room for `length` bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn take_room(&mut self, length: u64, qp: &Common, store: &mut Store<'_>) -> Result<Node, Fault> {
        let receive = self.take_receive(qp, store)?;
        if length <= u64::from(store.receives.capacity(receive)) { Ok(receive) } else { Err(Fault::ReceiveTooSmall) }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn place_send(
        &mut self,
        fragment: Fragment<'_>,
        qp: &Common,
        store: &mut Store<'_>,
    ) -> Result<CompletionKind, Fault> {
        let receive = self.take_room(u64::from(fragment.after) + fragment.bytes.len() as u64, qp, store)?;
        let placed = store.regions.scatter(store.receives.sges(receive), fragment, &mut self.partial);
        if placed { Ok(CompletionKind::Recv) } else { Err(Fault::ReceiveRegionGone) }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn place_write(
        &mut self,
        reth: Reth,
        fragment: Fragment<'_>,
        has_immediate: bool,
        qp: &Common,
        store: &mut Store<'_>,
    ) -> Result<CompletionKind, Fault> {
        let (rest, length) = (reth.length - fragment.after, fragment.bytes.len() as u32);
        let adds_up = if fragment.is_last { length == rest } else { length < rest };
        if !adds_up || reth.length > MAX_MESSAGE || !qp.settings.access.contains(Access::REMOTE_WRITE) {
            return Err(Fault::Invalid);
        }
        if has_immediate {
            self.take_receive(qp, store)?;
        }
        // All that remains is checked, so a WRITE that would overrun its region writes nothing.
        let start = reth.remote.plus(fragment.after.into());
        let place = store.regions.resolve(start, rest, qp.spec.pd, qp.qpn, Access::REMOTE_WRITE);
        store.regions.write(place.ok_or(Fault::Access)?, fragment, &mut self.partial);
        store.count_remote_access();
        Ok(CompletionKind::RecvWrite)
    }
}
