//! How large a channel is, and what it needs from its owner.

use core::time::Duration;

use super::growth::Level;
use super::protocol::{
    CONTROL_CREDITS, LARGE_FRAMES, LARGE_SIZE_BITS, MAX_CONTROL_FRAME, MOST_FURTHER_CREDITS, SMALL_WINDOW, VERSION,
};
use super::{ChannelError, Result};
use crate::qp::Access;
use crate::types::{Mtu, PACKET_OVERHEAD, Transport};
use crate::verbs::{Capabilities, Cq, Features, Pd, QpSpec};

/// The bytes of [`Layout::hello`].
pub const HELLO_SIZE: usize = 4;

pub(super) const MAX_FRAMES: u32 = 128;
const FRAME_SIZES: core::ops::RangeInclusive<u32> = 128..=1 << 20;
const DIRECT_FLAG: u8 = 1;
const STARTS_SMALL_FLAG: u8 = 2;
const TRANSFERS_FLAG: u8 = 4;
/// Where the count of further control credits starts among the flags.
const FURTHER_CREDITS_BIT: u8 = 3;
/// The send queue's places that only one-sided requests use. They borrow more from the data frames.
pub(super) const ONE_SIDED_SENDS: u32 = 2;
/// The bytes of a sideband frame where it carries only the protocol, and where it carries the data too.
const SIDEBAND_SIZES: [u32; 2] = [1 << 10, 4 << 10];
/// The most bytes in the receives for further control credits.
const FURTHER_RECEIVE_BYTES: u32 = 128 << 10;
/// The most bytes in one of its bounce buffers. It divides the size of the larger ones.
const SMALL_BOUNCE_SIZE: usize = 4096;
pub(super) const MAX_INLINE: u32 = 128;
/// The most READs in the send queue.
pub(super) const MAX_READS: u32 = 8;
/// A rendezvous reaches a plain slice by way of this many bounce buffers in the block.
pub(super) const BOUNCE_BUFFERS: u32 = 4;
/// Where every byte may take a bounce buffer, each READ must be long enough to keep a NIC busy.
const IN_ORDER_BOUNCE_SIZE: usize = 64 << 10;
/// An abort needs no credit, so both queues keep a place for it.
const CONTROL_FRAMES: u32 = CONTROL_CREDITS as u32 + 1;
/// A power of two, so that a count which wraps can choose the place.
const CONTROL_PLACES: usize = CONTROL_FRAMES.next_power_of_two() as usize;

/// The choices for one side of a channel. The two sides may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ChannelOptions {
    /// The bytes in a frame: a power of two from 128 to 1 MiB. By default 16 KiB.
    ///
    /// Thunderbolt's frames have 4 KiB. There a higher value lets long messages try [large
    /// frames](super::Channel::large_frame_size), in the part of the block that is left over.
    pub frame_size: u32,
    /// How many frames may be unread, each way: from 1 to 128. By default 32, which a hosted connection or node
    /// raises to as many as 512 on a long path.
    pub frames: u32,
    /// Whether to use READ and WRITE where both devices have them. It is on by default, and then the
    /// queue pair must allow both. Without it all is copied, and keep-alives work as on UC.
    pub direct: bool,
    /// Whether a message must land in a registered buffer in ascending order, for a program that polls
    /// its bytes. It is then copied there, unless the device [promises that order](crate::verbs::Device::places_in_order).
    /// Off by default. The block grows to leave 256 KiB for that.
    pub in_order: bool,
    /// The time between keep-alives. By default 1 s.
    pub keep_alive: Duration,
    /// How long a keep-alive may go unanswered before the peer is dead. By default 30.06 s, as long as RC tries.
    pub timeout: Duration,
}

impl ChannelOptions {
    /// Frames of this size and count, and the other defaults.
    pub const fn new(frame_size: u32, frames: u32) -> Self {
        Self {
            frame_size,
            frames,
            direct: true,
            in_order: false,
            keep_alive: Duration::from_secs(1),
            // It is no round number, so that a host can tell it from a program's own 30 s.
            timeout: Duration::from_millis(30_064),
        }
    }

    /// The bytes of a block that is enough on any device. [`Layout::block_size`] may be less.
    pub const fn block_size(&self) -> usize {
        self.whole_section().size()
    }

    const fn whole_section(&self) -> Section {
        Section {
            frame_size: self.frame_size as usize,
            receives: self.frames.saturating_add(CONTROL_FRAMES),
            data_frames: self.frames,
            control_frames: CONTROL_PLACES,
            control_size: MAX_CONTROL_FRAME,
            bounce_size: if self.direct { self.bounce_size() } else { 0 },
        }
    }

    /// Nothing paces UC, so all that may be in flight must fit the socket buffer of a software peer.
    pub(super) fn fit_socket(&mut self, buffer: u32, mtu: Mtu) {
        let cost = |bytes: u32| bytes + mtu.packets(bytes) * PACKET_OVERHEAD;
        let for_data = buffer.saturating_sub(CONTROL_FRAMES * cost(MAX_CONTROL_FRAME as u32));
        while cost(self.frame_size) > for_data / 2 && self.frame_size > *FRAME_SIZES.start() {
            self.frame_size /= 2;
        }
        self.frames = (for_data / cost(self.frame_size)).clamp(1, self.frames);
    }

    const fn bounce_size(&self) -> usize {
        let size = (self.frames.div_ceil(2 * BOUNCE_BUFFERS) as usize).saturating_mul(self.frame_size as usize);
        if self.in_order && size < IN_ORDER_BOUNCE_SIZE { IN_ORDER_BOUNCE_SIZE } else { size }
    }
}

impl Default for ChannelOptions {
    fn default() -> Self {
        Self::new(16 << 10, 32)
    }
}

/// What one piece of a channel's registered memory holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    pub frame_size: usize,
    pub receives: u32,
    /// The frames to send.
    pub data_frames: u32,
    control_frames: usize,
    pub control_size: usize,
    /// The bytes of each bounce buffer. It is 0 unless the channel may be direct.
    bounce_size: usize,
}

impl Section {
    /// The bytes of the receives, the data frames, the control frames and the bounce buffers.
    pub const fn lengths(&self) -> [usize; 4] {
        [
            (self.receives as usize).saturating_mul(self.frame_size),
            (self.data_frames as usize).saturating_mul(self.frame_size),
            self.control_frames * self.control_size,
            self.bounce_size.saturating_mul(BOUNCE_BUFFERS as usize),
        ]
    }

    pub const fn size(&self) -> usize {
        let [receives, data, controls, bounce] = self.lengths();
        receives.saturating_add(data).saturating_add(controls).saturating_add(bounce)
    }
}

/// Options that were cut to fit one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Layout {
    pub(super) options: ChannelOptions,
    pub(super) transport: Transport,
    pub(super) max_inline: u32,
    pub(super) max_message: u32,
    counts_frames: bool,
    access: Access,
    /// The bytes in a large frame, or 0.
    large_size: usize,
    starts_small: bool,
    /// Whether it may grow beyond its options.
    widens: bool,
    has_transfers: bool,
    further_credits: u8,
}

impl Layout {
    /// As [`Layout::new`], on RC if the device has it, and else on UC.
    pub fn best(options: &ChannelOptions, capabilities: &Capabilities) -> Result<Self> {
        let transport = if capabilities.supports(Transport::Rc) { Transport::Rc } else { Transport::Uc };
        Self::new(options, transport, capabilities)
    }

    /// Lowers the options to what the device can do. One that counts its queues in frames, as
    /// Thunderbolt does, gets frames of at most its own size.
    pub fn new(options: &ChannelOptions, transport: Transport, capabilities: &Capabilities) -> Result<Self> {
        let is_reliable = transport == Transport::Rc;
        let one_sided = capabilities.features.contains(Features::READ | Features::WRITE | Features::EMPTY_MESSAGES);
        let direct = options.direct && is_reliable && one_sided && capabilities.max_rd_atomic > 0;
        let largest = capabilities.frame_size.unwrap_or(u32::MAX).min(capabilities.max_message);
        let frame_size = options.frame_size.min(1 << largest.max(1).ilog2());
        let depth = capabilities.max_queue_depth.min(capabilities.max_cq_depth / 2);
        let frames = options.frames.min(depth.saturating_sub(spare_sends(direct)));
        let mistake = if transport == Transport::Ud || !capabilities.supports(transport) {
            "a channel needs RC or UC; choose one that the device has"
        } else if !options.frame_size.is_power_of_two() || !FRAME_SIZES.contains(&options.frame_size) {
            "a channel's frame size must be a power of two from 128 bytes to 1 MiB"
        } else if !(1..=MAX_FRAMES).contains(&options.frames) {
            "a channel must have from 1 to 128 frames"
        } else if options.keep_alive.is_zero() || options.timeout.is_zero() {
            "a channel's keep-alive interval and timeout must be above zero"
        } else if frames == 0 || !FRAME_SIZES.contains(&frame_size) {
            "the device's queues or messages are too small for a channel; raise its limits"
        } else {
            let fitted = ChannelOptions { frame_size, frames, direct, ..*options };
            let spare = (options.block_size() - fitted.block_size()).min(capabilities.max_message as usize);
            let bits = (spare / (2 * LARGE_FRAMES)).max(1).ilog2().min(*LARGE_SIZE_BITS.end());
            let has_large = capabilities.frame_size.is_some_and(|size| options.frame_size > size)
                && !is_reliable
                && LARGE_SIZE_BITS.contains(&bits);
            return Ok(Self {
                options: fitted,
                large_size: if has_large { 1 << bits } else { 0 },
                starts_small: false,
                widens: false,
                has_transfers: false,
                further_credits: 0,
                transport,
                max_inline: if is_reliable { capabilities.max_inline.min(MAX_INLINE) } else { 0 },
                max_message: capabilities.max_message,
                counts_frames: capabilities.frame_size.is_some(),
                access: if direct && capabilities.read_needs_remote_write {
                    Access::LOCAL_WRITE | Access::REMOTE_WRITE
                } else {
                    Access::LOCAL_WRITE
                },
            });
        };
        Err(ChannelError::Misuse(mistake))
    }

    /// The same, but the channel starts on a small block, and later [asks for](super::Channel::wanted_memory) a second.
    ///
    /// It changes nothing where the window is small anyway. Nor does it on Thunderbolt, whose large frames need
    /// the whole block from their first probe on, and which has only a few queue pairs.
    #[doc(hidden)]
    pub const fn growing(self) -> Self {
        Self { starts_small: self.options.frames > SMALL_WINDOW && !self.counts_frames, ..self }
    }

    /// The same, and on a long path it asks for further blocks, up to 16 times its frames. That needs a
    /// device that knows its round trips, and whose queues can be deepened.
    #[doc(hidden)]
    pub const fn widening(self) -> Self {
        Self { widens: true, ..self.growing() }
    }

    /// The same, with a sideband and places for one-sided requests, unless the device's queues have no room for them.
    #[doc(hidden)]
    pub fn with_transfers(self, capabilities: &Capabilities) -> Self {
        let spare_requests = capabilities.max_queue_depth.saturating_sub(self.send_depth());
        let spare = spare_requests.min(capabilities.max_cq_depth.saturating_sub(self.cq_depth()) / 2);
        if self.options.direct {
            return Self { has_transfers: spare >= ONE_SIDED_SENDS, ..self };
        }
        let further = spare.min(self.options.frames).min(FURTHER_RECEIVE_BYTES / self.options.frame_size);
        Self { has_transfers: true, further_credits: further.min(MOST_FURTHER_CREDITS.into()) as u8, ..self }
    }

    /// The bytes of a sideband frame and the further control credits, if the side that sent this hello has transfers too.
    pub(super) fn agree_on_sideband(&self, [_, flags, ..]: [u8; HELLO_SIZE]) -> Option<(usize, u8)> {
        let further = self.further_credits.min(flags >> FURTHER_CREDITS_BIT);
        (self.has_transfers && flags & TRANSFERS_FLAG != 0).then(|| (self.first_section().control_size, further))
    }

    /// The bytes of the block.
    pub const fn block_size(&self) -> usize {
        self.first_section().size() + 2 * LARGE_FRAMES * self.large_size
    }

    /// The rights to register the block with, and buffers too: `LOCAL_WRITE`, and `REMOTE_WRITE` only where the
    /// device's READs need it, because a NIC's keys can be guessed.
    pub const fn access(&self) -> Access {
        self.access
    }

    /// The queue pair to create.
    pub const fn qp_spec(&self, pd: Pd, cq: Cq) -> QpSpec {
        let spec = QpSpec::new(self.transport, pd, cq, self.send_depth());
        QpSpec { recv_depth: self.recv_depth(), max_inline: self.max_inline, ..spec }
    }

    /// The depth that this channel takes of its completion queue.
    pub const fn cq_depth(&self) -> u32 {
        self.send_depth() + self.recv_depth() + if self.large_size > 0 { 2 * LARGE_FRAMES as u32 } else { 0 }
    }

    /// Whether the device takes receives from INIT on. If not, post them in RTS.
    pub const fn takes_early_receives(&self) -> bool {
        !self.counts_frames
    }

    /// What the peer needs for [`Channel::start`](super::Channel::start).
    pub const fn hello(&self) -> [u8; HELLO_SIZE] {
        let ChannelOptions { frame_size, frames, direct, .. } = self.options;
        let direct = if direct { DIRECT_FLAG } else { 0 };
        let starts_small = if self.starts_small { STARTS_SMALL_FLAG } else { 0 };
        let transfers =
            if self.has_transfers { TRANSFERS_FLAG | self.further_credits << FURTHER_CREDITS_BIT } else { 0 };
        [VERSION, direct | starts_small | transfers, frame_size.ilog2() as u8, frames as u8]
    }

    /// Checks a peer's hello, so that a listener can refuse it before it creates anything.
    pub fn check_hello(&self, hello: [u8; HELLO_SIZE]) -> Result<()> {
        self.agree(hello).map(drop)
    }

    /// What both sides can do. Unknown flags are features that this side lacks.
    pub(super) fn agree(&self, [version, flags, size_bits, frames]: [u8; HELLO_SIZE]) -> Result<ChannelOptions> {
        if version != VERSION {
            return Err(ChannelError::Version(version));
        }
        let frame_size = 1u32.checked_shl(size_bits.into()).unwrap_or(0);
        if !FRAME_SIZES.contains(&frame_size) || !(1..=MAX_FRAMES).contains(&frames.into()) {
            return Err(ChannelError::Protocol("a hello with an impossible frame size or count"));
        }
        Ok(ChannelOptions {
            frame_size: frame_size.min(self.options.frame_size),
            frames: self.options.frames.min(frames.into()),
            direct: self.options.direct && flags & DIRECT_FLAG != 0,
            ..self.options
        })
    }

    pub(super) const fn send_depth(&self) -> u32 {
        let one_sided = if self.has_transfers && self.options.direct { ONE_SIDED_SENDS } else { 0 };
        self.options.frames + spare_sends(self.options.direct) + one_sided + self.further_credits as u32
    }

    pub(super) const fn recv_depth(&self) -> u32 {
        self.options.frames + self.control_frames()
    }

    const fn control_frames(&self) -> u32 {
        CONTROL_FRAMES + self.further_credits as u32
    }

    /// What the block holds, before any large frames.
    pub(super) const fn first_section(&self) -> Section {
        let mut whole = self.options.whole_section();
        if self.has_transfers {
            let size = SIDEBAND_SIZES[!self.options.direct as usize] as usize;
            whole.control_size = if whole.frame_size < size { whole.frame_size } else { size };
            whole.control_frames = self.control_frames().next_power_of_two() as usize;
            whole.receives = self.recv_depth();
        }
        if !self.starts_small {
            return whole;
        }
        let bounce_size = if whole.frame_size < SMALL_BOUNCE_SIZE { whole.frame_size } else { SMALL_BOUNCE_SIZE };
        Section {
            receives: SMALL_WINDOW + self.control_frames(),
            data_frames: SMALL_WINDOW,
            bounce_size: if self.options.direct { bounce_size } else { 0 },
            ..whole
        }
    }

    /// The level that a channel starts at, and the highest that it may reach.
    pub(super) const fn levels(&self) -> (Level, Level) {
        let first = if self.starts_small { Level::Small } else { Level::Full };
        (first, if self.widens && self.starts_small { Level::Widest } else { Level::Full })
    }

    /// What the step from one level to the next adds.
    pub(super) fn further_section(&self, from: Level, to: Level) -> Section {
        let [before, frames] = [from, to].map(|level| level.frames(self.options.frames));
        Section {
            receives: frames - before,
            control_frames: 0,
            ..ChannelOptions { frames, ..self.options }.whole_section()
        }
    }

    /// How much deeper than [`Layout::qp_spec`] says each queue must be at this level.
    pub(super) fn further_depth(&self, level: Level) -> u32 {
        level.frames(self.options.frames).saturating_sub(self.options.frames)
    }
}

/// The level at which the side that sent this hello starts.
pub(super) const fn first_level([_, flags, ..]: [u8; HELLO_SIZE]) -> Level {
    if flags & STARTS_SMALL_FLAG != 0 { Level::Small } else { Level::Full }
}

/// The send queue's places for all but data frames: control frames, READs and one probe.
const fn spare_sends(direct: bool) -> u32 {
    CONTROL_FRAMES + if direct { MAX_READS + 1 } else { 0 }
}
