//! The one link that a hosted software device sees. It gives each packet to the link that reaches its peer.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use verbcore_core::soft::{Link, Payloads, Transmit, UnreachableSink};
use verbcore_core::types::{GidEntry, Instant, Port, Qpn, earliest};
use verbcore_core::verbs::LinkKind;
use verbcore_core::wire::{Datagram, HiddenFields};

use super::Links;
use super::pcap::Capture;
use super::tcp::TcpLink;

pub(crate) struct LinkSelector {
    /// UDP or raw Ethernet. It has the port and the addresses, and carries all that has no other link.
    base: Box<dyn Link + Send>,
    /// It is made when it is first needed.
    tcp: Option<TcpLink>,
    pub allowed: Links,
    capture: Option<Capture>,
    /// Packets that only UDP could have carried, where that is not allowed.
    refused: u64,
}

impl LinkSelector {
    pub fn new(base: Box<dyn Link + Send>, allowed: Links, capture: Option<Capture>) -> Self {
        Self { base, tcp: None, allowed, capture, refused: 0 }
    }

    /// Afterwards, sleep on [`LinkSelector::poller`] too.
    pub fn tcp(&mut self) -> io::Result<&mut TcpLink> {
        Ok(match &mut self.tcp {
            Some(tcp) => tcp,
            none => none.insert(TcpLink::new()?),
        })
    }

    /// It is readable when a link other than the first has work.
    pub fn poller(&self) -> Option<&Arc<OwnedFd>> {
        self.tcp.as_ref().map(TcpLink::descriptor)
    }

    /// Makes the poller stand for the first link's descriptor too.
    pub fn combine(&mut self, descriptor: impl AsFd) -> io::Result<Arc<OwnedFd>> {
        let tcp = self.tcp()?;
        tcp.watch_also(descriptor).map(|()| tcp.descriptor().clone())
    }

    pub fn is_relaying(&self) -> bool {
        self.tcp.as_ref().is_some_and(TcpLink::is_relaying)
    }

    #[cold]
    fn refuse(&mut self, packet: &Transmit<'_>) {
        if self.refused == 0 {
            let peer = packet.envelope().destination.to_ip();
            note!(Warn, "only UDP reaches the peer at {peer}, but VERBCORE_LINKS leaves that out");
        }
        self.refused += 1;
    }
}

impl Link for LinkSelector {
    fn port(&self) -> Port {
        self.base.port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.base.gid(index)
    }

    #[inline(always)]
    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        // The poller comes first, because it may take the news of a packet in the socket.
        let has_more = self.tcp.as_mut().is_some_and(|tcp| tcp.receive(deliver));
        // A socket that is not read would stay readable.
        has_more | if self.allowed.udp { self.base.receive(now, deliver) } else { self.base.receive(now, &mut |_| ()) }
    }

    #[inline]
    fn receive_verified(
        &mut self,
        now: Instant,
        deliver: &mut dyn FnMut(&Datagram<'_>) -> Option<HiddenFields>,
    ) -> bool {
        if self.capture.is_none() {
            return self.receive(now, &mut |datagram| _ = deliver(datagram));
        }
        let mut capture = self.capture.take();
        let has_more = self.receive(now, &mut |datagram| {
            let verified = deliver(datagram);
            capture.iter_mut().for_each(|capture| capture.record_received(datagram, verified));
        });
        self.capture = capture;
        has_more
    }

    #[inline]
    fn report_unreachable(&mut self, now: Instant, mut sink: UnreachableSink<'_, '_>) {
        self.tcp.iter_mut().for_each(|tcp| tcp.report_unreachable(&mut sink));
        self.base.report_unreachable(now, sink);
    }

    #[inline]
    fn is_ready(&mut self) -> bool {
        self.tcp.as_mut().is_none_or(TcpLink::is_ready) && self.base.is_ready()
    }

    #[inline]
    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        self.capture.iter_mut().for_each(|capture| capture.record_sent(packet));
        match &mut self.tcp {
            Some(tcp) if tcp.carries(packet.sender()) => tcp.send(packet),
            _ if self.allowed.udp => self.base.send(now, packet),
            _ => self.refuse(packet),
        }
    }

    fn is_mid_batch(&self) -> bool {
        self.base.is_mid_batch()
    }

    #[inline]
    fn flush(&mut self, now: Instant, payloads: Payloads<'_>) -> Option<Instant> {
        self.capture.iter_mut().for_each(Capture::flush);
        let has_work = self.tcp.as_mut().is_some_and(TcpLink::flush);
        earliest(self.base.flush(now, payloads), has_work.then_some(now))
    }

    fn errors(&self) -> u64 {
        self.base.errors() + self.refused + self.tcp.as_ref().map_or(0, TcpLink::errors)
    }

    fn kind(&self, qp: Qpn) -> LinkKind {
        if self.tcp.as_ref().is_some_and(|tcp| tcp.carries(qp)) { LinkKind::Tcp } else { self.base.kind(qp) }
    }

    fn forget(&mut self, qp: Qpn) {
        self.tcp.iter_mut().for_each(|tcp| tcp.detach(qp));
    }
}
