//! A queue pair, its registered block and its channel, from their creation to their destruction.

use super::growth::Level;
use super::{Buffer, Channel, ChannelError, HELLO_SIZE, Layout, Result, Role};
use crate::connect::{ConnectOptions, Endpoint, Offer, establish};
use crate::types::{GidSlot, Instant, PortNumber, Psn};
use crate::verbs::{self, Cq, Device, Memory, Mr, Pd, Qp};

pub(super) const MOST_BLOCKS: usize = Level::ALL.len();

/// What a [`Link`] is made of.
#[derive(Clone, Copy, Debug)]
pub struct LinkSpec {
    /// The channel's sizes on this device.
    pub layout: Layout,
    /// For the queue pair and the block.
    pub pd: Pd,
    /// It has room for [`Layout::cq_depth`] more completions.
    pub cq: Cq,
    /// As for [`Channel::new`].
    pub token: u32,
    /// Which side this is.
    pub role: Role,
}

/// Why a link could not be made. Nothing of it is left on the device.
#[derive(Debug)]
pub struct LinkError {
    /// The cause.
    pub error: ChannelError,
    /// The block, unless the device would not give it back.
    pub memory: Option<Memory>,
}

/// A channel with its own queue pair and block. Nodes, groups and C teams all build theirs with it.
///
/// The order is `create`, `describe`, `offer`, `connect`, `start` and `destroy`. Where a connection manager
/// connects the queue pair, `take_hello` stands for the second, third and fourth.
#[derive(Debug)]
pub struct Link {
    /// It has no room until the link has started.
    pub channel: Channel,
    role: Role,
    has_qp: bool,
    pd: Pd,
    /// The block, and one more for each time that the window has grown.
    blocks: [Option<Mr>; MOST_BLOCKS],
    local: Option<Endpoint>,
    peers_hello: Option<[u8; HELLO_SIZE]>,
}

impl Link {
    /// Registers `memory`, which has at least [`Layout::block_size`] bytes, and creates the queue pair.
    pub fn create(device: &mut dyn Device, spec: &LinkSpec, memory: Memory) -> core::result::Result<Self, LinkError> {
        let block = device
            .register(spec.pd, memory, spec.layout.access())
            .map_err(|refused| LinkError { error: refused.error.into(), memory: Some(refused.memory) })?;
        match create_channel(device, spec, block) {
            Ok(channel) => Ok(Self {
                channel,
                role: spec.role,
                has_qp: true,
                pd: spec.pd,
                blocks: core::array::from_fn(|place| (place == 0).then_some(block)),
                local: None,
                peers_hello: None,
            }),
            Err(error) => Err(LinkError { error, memory: device.deregister(block).ok() }),
        }
    }

    /// The queue pair, for a connection manager to connect.
    pub fn qp(&self) -> Qp {
        self.channel.queues.qp()
    }

    /// What the peer's link needs to know of this side's channel.
    pub fn hello(&self) -> [u8; HELLO_SIZE] {
        self.channel.queues.layout.hello()
    }

    /// Chooses the port and the GID that it sends from, and its first PSN.
    pub fn describe(
        &mut self,
        device: &dyn Device,
        port: PortNumber,
        source: GidSlot,
        psn: Psn,
        options: &ConnectOptions,
    ) -> verbs::Result<()> {
        self.local = Some(Endpoint::describe(device, self.qp(), port, source, psn, options)?);
        Ok(())
    }

    /// The offer for the peer, once the link has been described. `terms` start with its hello.
    pub fn offer<'a>(&self, device: &dyn Device, terms: &'a [u8]) -> Option<Offer<'a>> {
        Some(Offer::new(self.local?, terms, device.info().capabilities.fixed_ipv4_id))
    }

    /// Checks and keeps the hello at the start of the peer's terms.
    ///
    /// Both sides must give the same `first_number`. The frames are numbered from it, so one that is meant for
    /// another link fails the channel.
    pub fn take_hello(&mut self, terms: &[u8], first_number: u32) -> Result<()> {
        let hello = *terms.first_chunk().ok_or(ChannelError::Protocol("an offer that has no hello"))?;
        self.channel.queues.layout.check_hello(hello)?;
        self.channel.number_from(first_number);
        self.peers_hello = Some(hello);
        Ok(())
    }

    /// Takes the hello of the peer's offer, moves the queue pair to RTS, and posts its receives.
    pub fn connect(
        &mut self,
        device: &mut dyn Device,
        offer: &Offer<'_>,
        first_number: u32,
        options: &ConnectOptions,
    ) -> Result<()> {
        let local = self.local.ok_or(ChannelError::Misuse("the link has no address; describe it first"))?;
        self.take_hello(offer.terms, first_number)?;
        establish(device, self.qp(), &offer.negotiate(&local)?, options)?;
        self.channel.post_receives(device)
    }

    /// Starts the channel with a ping. The peer must have posted its receives.
    pub fn start(&mut self, device: &mut dyn Device, now: Instant) -> Result<()> {
        let hello = self.peers_hello.ok_or(ChannelError::Misuse("the link has no peer; connect it first"))?;
        self.channel.owes_ping = true;
        self.channel.start(device, self.role, hello, now)
    }

    /// Whether a frame has come that answers one of this side's, so that both directions work.
    pub fn carries_traffic(&self) -> bool {
        self.channel.queues.credits.was_answered
    }

    /// Registers memory of [`Channel::wanted_memory`] bytes, and opens the window. Returns the memory if it is not used.
    ///
    /// With none, too little, or a device that refuses it, the channel carries on as it is.
    pub fn grow(&mut self, device: &mut dyn Device, memory: Option<Memory>) -> Option<Memory> {
        let Some(length) = self.channel.wanted_memory() else { return memory };
        let unused = match memory.map(|memory| device.register(self.pd, memory, self.channel.access())) {
            Some(Ok(block)) if self.channel.grow(device, Buffer::new(block, 0, length)).is_ok() => {
                self.blocks[self.channel.queues.growth.level() as usize] = Some(block);
                return None;
            }
            Some(Ok(block)) => device.deregister(block).ok(),
            Some(Err(refused)) => Some(refused.memory),
            None => None,
        };
        self.channel.refuse_growth();
        unused
    }

    /// Destroys the queue pairs, and gives the memory to `release`. Do not use the channel afterwards.
    ///
    /// After a failure it can be repeated, and goes on with what is left.
    pub fn destroy(&mut self, device: &mut dyn Device, mut release: impl FnMut(Memory)) -> verbs::Result<()> {
        self.channel.release(device);
        if self.has_qp {
            device.destroy_qp(self.qp())?;
            self.has_qp = false;
        }
        for place in &mut self.blocks {
            if let Some(block) = *place {
                release(device.deregister(block)?);
                *place = None;
            }
        }
        Ok(())
    }
}

fn create_channel(device: &mut dyn Device, spec: &LinkSpec, block: Mr) -> Result<Channel> {
    let qp = device.create_qp(&spec.layout.qp_spec(spec.pd, spec.cq))?;
    let block = Buffer::new(block, 0, spec.layout.block_size());
    Channel::new(device, &spec.layout, qp, block, spec.token).inspect_err(|_| _ = device.destroy_qp(qp))
}
