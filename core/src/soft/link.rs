//! What the software device needs from a network.

use core::net::IpAddr;

use super::{Loan, Payloads, ShmPacket, Transmit, UnreachableSink};
use crate::qp::Path;
use crate::types::{Cidr, Gid, GidEntry, Instant, Port, Qpn};
use crate::verbs::{Cause, LinkKind, Mr};
use crate::wire::{Datagram, HiddenFields};

/// Carries a software device's packets. It may lose, repeat and reorder them, and never blocks.
pub trait Link {
    /// The state of the device's one port.
    fn port(&self) -> Port;

    /// One slot of the port's GID table: an address that the link can send from.
    fn gid(&self, index: u8) -> Option<GidEntry>;

    /// Serves [`SoftDevice::set_addresses`](super::SoftDevice::set_addresses), which is the one to call. Returns
    /// whether the GID table has changed.
    fn set_addresses(&mut self, _addresses: &[Cidr], _gateway: Option<IpAddr>) -> Result<bool, Cause> {
        Err(Cause::Unsupported("a change of address on this link"))
    }

    /// Passes a bounded number of waiting datagrams to `deliver`, and says whether more may wait.
    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool;

    /// What the device calls. A link that records packets has its own, to learn which
    /// [`HiddenFields`] each had, or that its ICRC was wrong.
    #[inline]
    fn receive_verified(
        &mut self,
        now: Instant,
        deliver: &mut dyn FnMut(&Datagram<'_>) -> Option<HiddenFields>,
    ) -> bool {
        self.receive(now, &mut |datagram| _ = deliver(datagram))
    }

    /// Follows each `receive`, for a link that reads ICMP port-unreachable errors. While it holds
    /// some back, [`Link::flush`] must ask for another call.
    ///
    /// Report an error only after the packets that arrived before it: a peer may send an ACK, and then exit.
    #[inline]
    fn report_unreachable(&mut self, _now: Instant, _sink: UnreachableSink<'_, '_>) {}

    /// Whether `send` has room for one more packet. While it has not, the device asks to be
    /// called again shortly. After a second without room, packets count as lost.
    fn is_ready(&mut self) -> bool {
        true
    }

    /// Takes a packet, which [`Transmit::write`] builds in a place that the link chooses.
    fn send(&mut self, now: Instant, packet: &Transmit<'_>);

    /// Whether more packets would travel cheaply with those that it holds. The device then sends a
    /// few beyond its budget for one call.
    fn is_mid_batch(&self) -> bool {
        false
    }

    /// How many packets would fill its present batch, if it can cut them apart by [`Transmit::for_each_segment`].
    /// [`Link::is_ready`] then promises room for that many.
    #[inline]
    #[doc(hidden)]
    fn room_in_batch(&self) -> u32 {
        1
    }

    /// Ends a batch of sends. Returns when the link needs the next call, if it still holds packets or errors.
    ///
    /// Only a link that uses [`Transmit::write_around`] needs `payloads`.
    fn flush(&mut self, _now: Instant, _payloads: Payloads<'_>) -> Option<Instant> {
        None
    }

    /// How many packets it could not send, and how often receiving failed.
    fn errors(&self) -> u64 {
        0
    }

    /// What carries this queue pair's packets, for its statistics.
    fn kind(&self, _qp: Qpn) -> LinkKind {
        LinkKind::Udp
    }

    /// The queue pair has been reset or destroyed, so a link that keeps anything for it can let that go.
    #[inline]
    fn forget(&mut self, _qp: Qpn) {}

    /// From now on, and until [`Link::leave`], it receives the packets of a multicast group.
    fn join(&mut self, _group: Gid) -> Result<(), Cause> {
        Err(Cause::Unsupported("multicast on this link"))
    }

    /// Undoes [`Link::join`].
    fn leave(&mut self, _group: Gid) {}

    /// Adds what the link knows of a peer's queue pair to the path that a program has given.
    #[inline]
    #[doc(hidden)]
    fn complete_path(&self, path: Path, _peer: Qpn) -> Path {
        path
    }

    /// Like [`Link::receive`], which it follows, for packets in shared memory.
    #[inline]
    #[doc(hidden)]
    fn receive_by_shm(&mut self, _now: Instant, _deliver: &mut impl FnMut(&ShmPacket<'_>)) -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Takes a packet if it shares memory with its receiver. Any other goes to [`Link::send`].
    #[inline]
    #[doc(hidden)]
    fn send_by_shm(&mut self, _now: Instant, _packet: &Transmit<'_>) -> bool {
        false
    }

    /// Whether it shares memory with the far end of a path.
    #[inline]
    #[doc(hidden)]
    fn shares_memory(&self, _path: &Path) -> bool {
        false
    }

    /// When it returns, no peer can complete a copy of these loans.
    #[inline]
    #[doc(hidden)]
    fn withdraw_loans(&mut self, _is_over: &dyn Fn(Loan) -> bool) {}

    /// The region has been deregistered.
    #[inline]
    #[doc(hidden)]
    fn forget_region(&mut self, _mr: Mr) {}
}

/// So that a link can be chosen at run time, with or without an allocator.
impl<P: core::ops::DerefMut> Link for P
where
    P::Target: Link,
{
    fn port(&self) -> Port {
        (**self).port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (**self).gid(index)
    }

    fn set_addresses(&mut self, addresses: &[Cidr], gateway: Option<IpAddr>) -> Result<bool, Cause> {
        (**self).set_addresses(addresses, gateway)
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        (**self).receive(now, deliver)
    }

    fn receive_verified(
        &mut self,
        now: Instant,
        deliver: &mut dyn FnMut(&Datagram<'_>) -> Option<HiddenFields>,
    ) -> bool {
        (**self).receive_verified(now, deliver)
    }

    fn report_unreachable(&mut self, now: Instant, sink: UnreachableSink<'_, '_>) {
        (**self).report_unreachable(now, sink);
    }

    fn is_ready(&mut self) -> bool {
        (**self).is_ready()
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        (**self).send(now, packet);
    }

    fn is_mid_batch(&self) -> bool {
        (**self).is_mid_batch()
    }

    fn room_in_batch(&self) -> u32 {
        (**self).room_in_batch()
    }

    fn flush(&mut self, now: Instant, payloads: Payloads<'_>) -> Option<Instant> {
        (**self).flush(now, payloads)
    }

    fn errors(&self) -> u64 {
        (**self).errors()
    }

    fn kind(&self, qp: Qpn) -> LinkKind {
        (**self).kind(qp)
    }

    fn forget(&mut self, qp: Qpn) {
        (**self).forget(qp);
    }

    fn join(&mut self, group: Gid) -> Result<(), Cause> {
        (**self).join(group)
    }

    fn leave(&mut self, group: Gid) {
        (**self).leave(group);
    }

    fn complete_path(&self, path: Path, peer: Qpn) -> Path {
        (**self).complete_path(path, peer)
    }
}
