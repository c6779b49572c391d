//! What a check works with: two ends, what they have in common, and the ways to set them up.

use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::types::{AckTimeout, Psn, RemoteAddress, RetryCount, RnrTimer, Transport};
use verbcore_core::verbs::{Capabilities, Device, Features, Result, SendRequest, Sge, UD_HEADER};

use crate::End;
use crate::checks::Scope;
use crate::end::{Handles, Object};
use crate::ends::Side::{self, Far, Near};
use crate::ends::{Ends, ask};
use crate::protocol::{Address, Call, Connection, Description, Opened, Pattern, Setup, Span, Tuning};
use crate::verdict::Verdict;

/// The depth of every queue, and the most requests that a check keeps in one.
pub(crate) const DEPTH: u32 = 8;
/// A message that every device can carry in one packet.
pub(crate) const SHORT: u32 = 61;
const LARGEST_WINDOW: u32 = 1 << 20;
pub(crate) const USUAL_STEPS: [QpState; 3] = [QpState::Init, QpState::Rtr, QpState::Rts];

/// What a check may choose for one end before it opens, and what it learns then.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub setup: Setup,
    pub tuning: Tuning,
    pub address: Address,
    pub takes_iova: bool,
    pub opened: Opened,
    /// Of the bytes that its memory starts with.
    pub seed: u32,
}

pub(crate) struct Rig<'r, 'a> {
    pub ends: &'r mut Ends<'a>,
    pub transport: Transport,
    pub near: Plan,
    pub far: Plan,
    /// The near device's own.
    pub limits: Capabilities,
    /// How much of each end's memory is filled and compared.
    pub window: u32,
    /// The most that `window` can be.
    pub largest_window: u32,
    /// The longest message that both ends can carry on this transport.
    pub longest: u32,
    pub counts_frames: bool,
}

impl<'r, 'a> Rig<'r, 'a> {
    pub fn new(ends: &'r mut Ends<'a>, scope: Scope, needs: Features) -> Verdict<Self> {
        let (near, far) = (ask!(ends, Near, Call::Describe, Description), ask!(ends, Far, Call::Describe, Description));
        let (transport, transport_feature) = scope.transport(near.features & far.features);
        for (side, end) in [(Near, near), (Far, far)] {
            let lacking = (needs | transport_feature) - end.features;
            require!(lacking.is_empty(), "the {side} lacks {lacking}");
            let fetches = needs.intersects(Features::READ | Features::ATOMICS);
            require!(!fetches || end.rd_atomic > 0, "the {side} lacks READs or atomics in one direction");
            require!(end.depth >= DEPTH, "the {side} lacks queues of {DEPTH} requests");
            require!(end.longest_message >= 256, "the {side} lacks messages of 256 bytes");
            let (lent, least) = (end.memory, End::MIN_MEMORY);
            ensure!(lent as usize >= least, "expected {least} bytes of memory at the {side}, but it was lent {lent}");
        }
        let (mtu, features) = (near.mtu.min(far.mtu), near.features & far.features);
        let mut access = Access::empty();
        access.set(Access::REMOTE_WRITE, features.contains(Features::WRITE));
        access.set(Access::REMOTE_READ, features.contains(Features::READ));
        access.set(Access::REMOTE_ATOMIC, features.contains(Features::ATOMICS));
        let mut plan = |end: &Description| Plan {
            setup: Setup {
                transport,
                region_access: access | Access::LOCAL_WRITE,
                region_in_other_domain: false,
                region_at_iova: false,
                depth: DEPTH,
                sges: 1,
                inline: 0,
                shared_receives: false,
                separate_cqs: false,
            },
            tuning: Tuning {
                access,
                mtu,
                psn: Psn::new(ends.host.random()),
                // 537 ms, so that a busy machine does not pass for a dead peer.
                timeout: const { AckTimeout::new(17).unwrap() },
                retries: const { RetryCount::new(6).unwrap() },
                rnr_retries: RetryCount::MAX,
                // 0.64 ms.
                rnr_timer: const { RnrTimer::new(12).unwrap() },
                rd_atomic: near.rd_atomic.min(far.rd_atomic).min(4),
            },
            address: end.address,
            takes_iova: end.takes_iova,
            opened: Opened { qpn: Default::default(), region: RemoteAddress::default(), region_length: 0 },
            seed: ends.host.random(),
        };
        let (near_plan, mut far_plan) = (plan(&near), plan(&far));
        // Even a host with no entropy must give the two ends different bytes.
        far_plan.seed = near_plan.seed ^ (far_plan.seed | 1 << 31);
        let one_packet = if transport == Transport::Ud { mtu.bytes() } else { u32::MAX };
        Ok(Self {
            limits: ends.device.info().capabilities,
            ends,
            transport,
            near: near_plan,
            far: far_plan,
            window: End::MIN_MEMORY as u32,
            largest_window: near.memory.min(far.memory).min(LARGEST_WINDOW),
            longest: near.longest_message.min(far.longest_message).min(one_packet),
            counts_frames: near.counts_frames || far.counts_frames,
        })
    }

    pub fn plan(&self, side: Side) -> &Plan {
        if side == Near { &self.near } else { &self.far }
    }

    pub fn device(&mut self) -> &mut dyn Device {
        self.ends.device
    }

    pub fn handles(&self) -> Handles {
        self.ends.near.handles
    }

    /// Creates both ends' objects afresh, and leaves the queue pairs in RESET.
    pub fn open(&mut self) -> Verdict {
        self.ends.close()?;
        self.near.opened = ask!(self.ends, Near, Call::Open(self.near.setup), Opened);
        self.open_far()?;
        self.refill()
    }

    /// Replaces the far end's objects alone.
    pub fn open_far(&mut self) -> Verdict {
        self.far.opened = ask!(self.ends, Far, Call::Open(self.far.setup), Opened);
        Ok(())
    }

    /// Gives both memories the bytes that they started with.
    pub fn refill(&mut self) -> Verdict {
        [Near, Far]
            .into_iter()
            .try_for_each(|side| self.ends.tell(side, Call::Fill(self.pattern(side, 0), self.window)))
    }

    /// What a side's memory starts with, from `offset` on.
    pub fn pattern(&self, side: Side, offset: u32) -> Pattern {
        Pattern { seed: self.plan(side).seed, start: offset }
    }

    pub fn connect(&mut self) -> Verdict {
        self.open()?;
        self.walk(Near, QpState::Rts)?;
        self.walk(Far, QpState::Rts)
    }

    /// Takes a queue pair from RESET through the usual steps, as far as `to`.
    pub fn walk(&mut self, side: Side, to: QpState) -> Verdict {
        let steps = USUAL_STEPS.iter().position(|state| *state == to).map_or(0, |last| last + 1);
        USUAL_STEPS[..steps].iter().try_for_each(|state| self.step(side, *state))
    }

    pub fn step(&mut self, side: Side, to: QpState) -> Verdict {
        self.ends.tell(side, Call::Step(to, self.connection(side)))
    }

    fn connection(&self, side: Side) -> Connection {
        let (peer, tuning) = (self.plan(side.other()), self.plan(side).tuning);
        Connection { peer: peer.address, peer_qpn: peer.opened.qpn, peer_psn: peer.tuning.psn, tuning }
    }

    /// What `step` would give the near queue pair.
    pub fn attrs(&self, to: QpState) -> Verdict<QpAttrs> {
        self.ends.near.attrs(self.ends.device, self.transport, to, &self.connection(Near))
    }

    pub fn modify(&mut self, attrs: &QpAttrs) -> Result<()> {
        self.ends.device.modify_qp(self.handles().qp, attrs)
    }

    /// Creates one more object on the near device. The inner error is the device's refusal.
    pub fn create<H: Copy>(
        &mut self,
        create: impl FnOnce(&mut dyn Device) -> Result<H>,
        kind: fn(H) -> Object,
    ) -> Verdict<Result<H>> {
        self.ends.near.try_create(self.ends.device, create, kind)
    }

    pub fn destroy(&mut self, object: Object) -> Result<()> {
        self.ends.near.destroy(self.ends.device, object)
    }

    /// A range of the near region.
    pub fn local(&self, offset: u32, length: u32) -> Sge {
        self.handles().sge(Span::new(offset, length))
    }

    /// A place in the far region.
    pub fn remote(&self, offset: u32) -> RemoteAddress {
        self.far.opened.region.plus(offset.into())
    }

    /// Posts one list to the near send queue.
    pub fn post<const N: usize>(&mut self, requests: [SendRequest<'_>; N]) -> Verdict {
        let handles = self.handles();
        Ok(self.ends.device.post_send(handles.qp, &requests.map(|request| handles.addressed(request)))?)
    }

    pub fn send(&mut self, side: Side, id: u64, from: Span) -> Verdict {
        self.ends.tell(side, Call::Send(id, from, false))
    }

    /// Posts a receive that puts a message of up to `message.length` bytes at `message.offset`.
    /// On UD the header lands just before that.
    pub fn receive(&mut self, side: Side, id: u64, message: Span) -> Verdict {
        let header = self.header();
        self.ends.tell(side, Call::Receive(id, Span::new(message.offset - header, message.length + header)))
    }

    /// How many bytes of a receive come before the message.
    pub fn header(&self) -> u32 {
        if self.transport == Transport::Ud { UD_HEADER } else { 0 }
    }

    pub fn store(&mut self, side: Side, offset: u32, value: u64) -> Verdict {
        self.ends.tell(side, Call::Store(offset, value))
    }
}

/// The place of the nth short message. Slots are odd and apart, with room for a UD header.
pub(crate) const fn slot(index: u64) -> Span {
    Span::new(129 + 256 * index as u32, SHORT)
}
