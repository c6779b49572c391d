//! This rank's end of one cable to a neighbour: its offer, its connection, and the proof that it leads there.

use crate::channel::{Channel, ChannelError, HELLO_SIZE, Layout, Link, LinkSpec, Role};
use crate::connect::{ConnectOptions, Endpoint, Offer};
use crate::qp::Access;
use crate::types::{GidSlot, Instant, PortNumber, Psn};
use crate::verbs::{self, Cq, Device, Memory, Pd, Qp};
use crate::wire::{Reader, WireError, Writer};

type Result<T> = core::result::Result<T, ChannelError>;

/// The channel's hello, the ranks that the offer is from and for, a nonce, and the settings.
const TERMS_SIZE: usize = HELLO_SIZE + 2 + 2 + 4 + 8;
/// The bytes of [`RankLink::offer`]: the terms, their length, the flags and the endpoint.
pub const OFFER_SIZE: usize = TERMS_SIZE + 2 + Endpoint::LENGTH;
/// More frames than a peer can have sent before it has heard an answer.
const MOST_UNANSWERED: u32 = 256;

/// The devices of one rank, which may be of different kinds.
pub trait Devices {
    /// The device that has this number in a [`RankLinkSpec`].
    fn device(&mut self, index: usize) -> &mut dyn Device;
}

/// What a [`RankLink`] is made of.
#[derive(Clone, Copy, Debug)]
pub struct RankLinkSpec {
    /// This rank.
    pub rank: usize,
    /// The neighbour.
    pub peer: usize,
    /// The number by which [`Devices`] knows the device.
    pub device: usize,
    /// The channel's sizes on that device.
    pub layout: Layout,
    /// For the queue pair and the block.
    pub pd: Pd,
    /// It has room for [`Layout::cq_depth`] more completions. Their token is the neighbour's rank.
    pub cq: Cq,
    /// The port that it sends from.
    pub port: PortNumber,
    /// The GID that it sends from.
    pub source: GidSlot,
    /// A random number, from which the first PSN and the number of the first frame come.
    pub nonce: u32,
    /// The settings of the queue pair. Their `access` is ignored: a neighbour gets what a direct channel needs, or none.
    pub connect: ConnectOptions,
    /// Stands for what all ranks must have in common. An offer with another value is refused.
    pub settings: u64,
}

/// What an offer says beside the hello.
#[derive(Clone, Copy, Debug)]
struct Terms {
    from: u16,
    to: u16,
    nonce: u32,
    settings: u64,
}

impl Terms {
    fn to_bytes(self, hello: [u8; HELLO_SIZE]) -> [u8; TERMS_SIZE] {
        Writer::fixed(|writer| {
            writer.put(&hello)?;
            writer.u16(self.from)?;
            writer.u16(self.to)?;
            writer.u32(self.nonce)?;
            writer.u64(self.settings)
        })
    }

    fn parse(bytes: &[u8]) -> core::result::Result<Self, WireError> {
        let mut reader = Reader(bytes);
        reader.take::<HELLO_SIZE>()?;
        Ok(Self { from: reader.u16()?, to: reader.u16()?, nonce: reader.u32()?, settings: reader.u64()? })
    }
}

fn parse_offer(bytes: &[u8]) -> Result<(Offer<'_>, Terms)> {
    const MALFORMED: ChannelError = ChannelError::Misuse("that is not a rank's offer; run one release on all ranks");
    let offer = Offer::parse(bytes).or(Err(MALFORMED))?;
    Ok((offer, Terms::parse(offer.terms).or(Err(MALFORMED))?))
}

/// This rank's end of one cable.
///
/// Create both ends, and let each accept the other's offer. Only when both have done that, start them.
#[derive(Debug)]
pub struct RankLink {
    link: Link,
    device: usize,
    port: PortNumber,
    connect: ConnectOptions,
    terms: Terms,
    is_connected: bool,
    /// Whether the neighbour's end mark has been met.
    pub(super) has_ended: bool,
}

impl RankLink {
    /// `memory` has at least [`Layout::block_size`] bytes.
    pub fn create(device: &mut dyn Device, spec: &RankLinkSpec, memory: Memory) -> Result<Self> {
        let RankLinkSpec { rank, peer, layout, pd, cq, port, source, nonce, settings, .. } = *spec;
        let role = if rank < peer { Role::Initiator } else { Role::Responder };
        let link_spec = LinkSpec { layout, pd, cq, token: peer as u32, role };
        let mut link = Link::create(device, &link_spec, memory).map_err(|refused| refused.error)?;
        let access = if layout.may_be_direct() { Access::REMOTE_READ | Access::REMOTE_WRITE } else { Access::empty() };
        let connect = ConnectOptions { access, ..spec.connect };
        link.describe(device, port, source, Psn::new(nonce), &connect)
            .inspect_err(|_| _ = link.destroy(device, drop))?;
        let terms = Terms { from: rank as u16, to: peer as u16, nonce, settings };
        Ok(Self { link, device: spec.device, port, connect, terms, is_connected: false, has_ended: false })
    }

    /// The neighbour's rank.
    pub fn peer(&self) -> usize {
        self.terms.to.into()
    }

    /// The number of its device.
    pub fn device(&self) -> usize {
        self.device
    }

    pub(super) fn port(&self) -> PortNumber {
        self.port
    }

    /// The queue pair.
    pub fn qp(&self) -> Qp {
        self.link.qp()
    }

    /// Its channel.
    pub fn channel(&self) -> &Channel {
        &self.link.channel
    }

    /// Its channel, which needs its completions until a group has the link.
    pub fn channel_mut(&mut self) -> &mut Channel {
        &mut self.link.channel
    }

    /// Its channel, and the device for that channel's calls.
    pub fn with_device<'a>(&mut self, devices: &'a mut dyn Devices) -> (&mut Channel, &'a mut dyn Device) {
        (&mut self.link.channel, devices.device(self.device))
    }

    /// What the other end must accept.
    pub fn offer(&self, device: &dyn Device) -> [u8; OFFER_SIZE] {
        let terms = self.terms.to_bytes(self.link.hello());
        let (mut bytes, mut length) = ([0; OFFER_SIZE], 0);
        if let Some(offer) = self.link.offer(device, &terms) {
            offer.emit(|piece| {
                bytes[length..][..piece.len()].copy_from_slice(piece);
                length += piece.len();
            });
        }
        bytes
    }

    /// The rank that made an offer.
    pub fn sender_of(offer: &[u8]) -> Result<usize> {
        parse_offer(offer).map(|(_, terms)| terms.from.into())
    }

    /// Moves the queue pair to RTS with the other end's offer, and posts its receives.
    pub fn accept(&mut self, device: &mut dyn Device, offer: &[u8]) -> Result<()> {
        let ((offer, theirs), own) = (parse_offer(offer)?, self.terms);
        let mistake = if theirs.settings != own.settings {
            "the offer's rank has other ranks, topology or scratch; give all ranks the same"
        } else if (theirs.from, theirs.to) != (own.to, own.from) {
            "the offer is for another rank"
        } else if self.is_connected {
            "that rank's offer has been accepted already"
        } else {
            self.link.connect(device, &offer, own.nonce ^ theirs.nonce, &self.connect)?;
            self.is_connected = true;
            return Ok(());
        };
        Err(ChannelError::Misuse(mistake))
    }

    /// Whether it has accepted an offer.
    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// Starts the channel.
    pub fn start(&mut self, device: &mut dyn Device, now: Instant) -> Result<()> {
        self.link.start(device, now)
    }

    /// Whether frames have passed both ways. It is an error if they never will.
    ///
    /// A frame on a Thunderbolt cable does not say whom it is for, so its number is the proof.
    pub fn is_proven(&self) -> Result<bool> {
        match self.channel().failure() {
            _ if self.link.carries_traffic() => Ok(true),
            None => Ok(false),
            Some(ChannelError::OutOfSequence { expected, found })
                if found.wrapping_sub(*expected) > MOST_UNANSWERED =>
            {
                Err(ChannelError::Misuse("the cable leads somewhere else"))
            }
            Some(failure) => Err(failure.clone()),
        }
    }

    /// Destroys the queue pair, and drops the block. After a failure it can be repeated.
    pub fn destroy(&mut self, device: &mut dyn Device) -> verbs::Result<()> {
        self.link.destroy(device, drop)
    }
}
