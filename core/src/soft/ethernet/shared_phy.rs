//! Shares a driver of smoltcp's between smoltcp and the link.

use core::fmt;
use core::net::IpAddr;
use core::task::{Context, Poll};

use smoltcp::iface::Interface;
use smoltcp::phy::{self, DeviceCapabilities, Medium, PacketMeta, RxToken, TxToken};
use smoltcp::time::Instant;

use super::Frames;
use crate::features::IPV6;
use crate::soft::{Link, PollReceive, SoftDevice};
use crate::types::Cidr;
use crate::verbs::{Cause, Error, Result};

/// smoltcp counts it in its MTU.
const ETHERNET_HEADER: usize = 14;
const VLAN_TAG: usize = 4;

/// [`Frames`] for the device and a [`phy::Device`] for smoltcp, over one Ethernet driver.
///
/// The device reads the driver, and stops at each frame that is smoltcp's. So poll smoltcp's interface on this
/// after each [`progress`](crate::verbs::Device::progress). Each frame is copied once, but for those that smoltcp sends.
pub struct SharedPhy<'b, D> {
    phy: D,
    incoming: &'b mut [u8],
    outgoing: &'b mut [u8],
    length: usize,
    meta: PacketMeta,
    /// Whether the frame in `incoming` waits for smoltcp.
    is_parked: bool,
    longest_frame: usize,
    /// The latest that smoltcp has given.
    now: Instant,
    errors: u64,
}

impl<'b, D: phy::Device> SharedPhy<'b, D> {
    /// `buffer` holds two frames with VLAN tags: 3,036 bytes on standard Ethernet.
    pub fn new(phy: D, buffer: &'b mut [u8]) -> Result<Self> {
        let refuse = Error::of("share a driver with smoltcp");
        let DeviceCapabilities { medium, max_transmission_unit: longest_frame, .. } = phy.capabilities();
        if medium != Medium::Ethernet {
            return Err(refuse(Cause::Invalid("its medium is not Ethernet")));
        }
        let needed = longest_frame.saturating_add(VLAN_TAG).saturating_mul(2);
        Cause::at_most("the buffer that two frames need", needed as u64, buffer.len() as u64).map_err(refuse)?;
        let (incoming, outgoing) = buffer.split_at_mut(buffer.len() / 2);
        let (meta, now) = (PacketMeta::default(), Instant::ZERO);
        Ok(Self { phy, incoming, outgoing, length: 0, meta, is_parked: false, longest_frame, now, errors: 0 })
    }

    /// The driver.
    pub fn phy(&self) -> &D {
        &self.phy
    }

    /// The driver, to change it.
    pub fn phy_mut(&mut self) -> &mut D {
        &mut self.phy
    }
}

impl<D: phy::Device> Frames for SharedPhy<'_, D> {
    fn mtu(&self) -> u32 {
        self.longest_frame.saturating_sub(ETHERNET_HEADER) as u32
    }

    fn receive(&mut self) -> Option<&[u8]> {
        if self.is_parked {
            return None;
        }
        let (token, _) = self.phy.receive(self.now)?;
        self.meta = token.meta();
        // What is cut off lies beyond the MTU: a checksum, or the end of a frame that either side then drops.
        self.length = token.consume(|frame| {
            let length = frame.len().min(self.incoming.len());
            self.incoming[..length].copy_from_slice(&frame[..length]);
            length
        });
        Some(&self.incoming[..self.length])
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        self.phy.transmit(self.now).map(|_| &mut *self.outgoing)
    }

    fn send(&mut self, length: usize) {
        let frame = self.outgoing.get(..length).filter(|_| length <= self.longest_frame);
        match frame.zip(self.phy.transmit(self.now)) {
            Some((frame, token)) => token.consume(length, |buffer| buffer.copy_from_slice(frame)),
            None => self.errors += 1,
        }
    }

    fn receive_capacity(&self) -> Option<u32> {
        let frames = self.phy.capabilities().max_burst_size?;
        u32::try_from(frames).ok()?.checked_mul(self.mtu())
    }

    fn errors(&self) -> u64 {
        self.errors
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn pass_on(&mut self) {
        self.is_parked = true;
    }
}

/// A frame that the link has left to smoltcp.
#[derive(Debug)]
pub struct Parked<'a>(&'a [u8], PacketMeta);

impl RxToken for Parked<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }

    fn meta(&self) -> PacketMeta {
        self.1
    }
}

impl<D: phy::Device> phy::Device for SharedPhy<'_, D> {
    type RxToken<'a>
        = Parked<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = D::TxToken<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Parked<'_>, D::TxToken<'_>)> {
        self.now = now;
        if !self.is_parked {
            return None;
        }
        let answer = self.phy.transmit(now)?;
        self.is_parked = false;
        Some((Parked(&self.incoming[..self.length], self.meta), answer))
    }

    fn transmit(&mut self, now: Instant) -> Option<D::TxToken<'_>> {
        self.now = now;
        self.phy.transmit(now)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.phy.capabilities()
    }
}

impl<D: PollReceive> PollReceive for SharedPhy<'_, D> {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.is_parked { Poll::Ready(()) } else { self.phy.poll_receive(context) }
    }
}

impl<D> fmt::Debug for SharedPhy<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPhy").field("is_parked", &self.is_parked).finish_non_exhaustive()
    }
}

impl<L: Link> SoftDevice<'_, L> {
    /// [Takes](SoftDevice::set_addresses) the interface's first IPv4 address, its first IPv6 address with link-local
    /// ones last, and its default IPv4 route. Call it after each poll of the interface.
    ///
    /// A router that the device cannot use is left out, so the subnet stays in reach. If the addresses are refused, the
    /// device is left with none, because its old ones may be another host's by now.
    pub fn follow_interface(&mut self, interface: &Interface) -> Result<()> {
        let all = interface.ip_addrs().iter().filter_map(|own| Cidr::new(own.address().into(), own.prefix_len()));
        let mut all = all.filter(|own| !own.address().is_unspecified() && !own.address().is_loopback());
        let is_link_local = |own: &Cidr| matches!(own.address(), IpAddr::V6(own) if own.is_unicast_link_local());
        let ipv6 = all.clone().filter(|own| IPV6 && own.address().is_ipv6()).min_by_key(is_link_local);
        let ipv4 = all.find(|own| own.address().is_ipv4());
        let router = ipv4.and(interface.routes().get_default_ipv4_route()).map(|route| route.via_router.into());
        let mut set = |router| match ipv4.zip(ipv6) {
            Some(both) => self.set_addresses(&<[Cidr; 2]>::from(both), router),
            None => self.set_addresses(ipv4.or(ipv6).as_slice(), router),
        };
        let outcome = set(router).or_else(|_| set(None));
        outcome.inspect_err(|_| _ = self.set_addresses(&[], None))
    }
}
