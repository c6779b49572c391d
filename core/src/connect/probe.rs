//! Finds the largest packet that passes both ways between two RoCE ports, before a queue pair is given its MTU.
//!
//! Each side sends UD datagrams, so it works on any device and needs no ICMP. The two sides keep in step over
//! a reliable way, such as their handshake's stream. A side that is paused therefore delays the result, and does not
//! change it. In each round both send their datagrams and a mark, and then a report of the largest that has come.

use core::time::Duration;

use super::establish::{partition_slot, path_between};
use super::{ConnectOptions, Endpoint};
use crate::qp::{Access, QpAttrs, QpState};
use crate::types::{GidSlot, Instant, Mtu, PortNumber, Psn, QKey, Transport};
use crate::verbs::{
    Ah, Completion, CompletionKind, Cq, Destination, Device, Memory, Mr, Pd, Qp, QpSpec, RecvRequest, Result,
    SendRequest, Status, UD_HEADER,
};

/// How long each round waits for datagrams that come after their mark.
const PAUSE_MILLIS: [u64; 6] = [1, 4, 16, 64, 200, 400];
/// So many losses of the larger sizes, while smaller ones pass, show the MTU.
const ROUNDS_FOR_A_SIZE: usize = 4;
/// Where the addresses already show NAT, so few rounds of silence are enough.
const ROUNDS_BEHIND_NAT: usize = 3;
/// The datagrams of one round, and one that is late.
const DEPTH: u32 = 6;
const MARK: u8 = 0xff;

/// What a [`PathProbe`] needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeStep {
    /// Tell the other side this byte, for its [`PathProbe::handle`].
    Send(u8),
    /// The other side's next byte.
    Receive,
    /// Poll again at this time.
    Wait(Instant),
    /// The result, which is the same on both sides. `None` means that nothing passed in one direction.
    Done(Option<Mtu>),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Sending,
    AwaitingMark,
    Listening { until: Instant },
    AwaitingReport { own: Option<Mtu> },
    Done(Option<Mtu>),
}

/// What it has created on the device.
#[derive(Debug, Default)]
struct Objects {
    pd: Option<Pd>,
    mr: Option<Mr>,
    cq: Option<Cq>,
    qp: Option<Qp>,
    ah: Option<Ah>,
}

impl Objects {
    /// A call fails only on a device that has gone.
    fn destroy(self, device: &mut dyn Device) {
        _ = self.qp.map(|qp| device.destroy_qp(qp));
        _ = self.ah.map(|ah| device.destroy_ah(ah));
        _ = self.cq.map(|cq| device.destroy_cq(cq));
        _ = self.mr.map(|mr| device.deregister(mr));
        _ = self.pd.map(|pd| device.destroy_pd(pd));
    }

    fn create(&mut self, device: &mut dyn Device, memory: Memory) -> Result<(Mr, Cq, Qp)> {
        let pd = *self.pd.insert(device.create_pd()?);
        let mr = *self.mr.insert(device.register(pd, memory, Access::LOCAL_WRITE).map_err(|refused| refused.error)?);
        let cq = *self.cq.insert(device.create_cq(2 * DEPTH)?);
        Ok((mr, cq, *self.qp.insert(device.create_qp(&QpSpec::new(Transport::Ud, pd, cq, DEPTH))?)))
    }
}

/// One side of a probe. The order is `create`, `start`, `poll` and `handle` until it is done, and `destroy`.
#[derive(Debug)]
pub struct PathProbe {
    objects: Objects,
    mr: Mr,
    cq: Cq,
    qp: Qp,
    local: Endpoint,
    /// `None` if the device finds no way there.
    peer: Option<Destination>,
    /// The largest size that both ports have.
    largest: Mtu,
    heard: Option<Mtu>,
    round: usize,
    rounds: usize,
    longest_pause: Duration,
    phase: Phase,
}

impl PathProbe {
    /// The bytes of its memory: zeros to send, and a place to receive.
    pub const MEMORY: usize = 2 * Mtu::B4096.bytes() as usize + UD_HEADER as usize;

    /// Draw `psn` at random, because it is the Q_Key too. After an error nothing is left on the device.
    pub fn create(
        device: &mut dyn Device,
        memory: Memory,
        (port, source): (PortNumber, GidSlot),
        psn: Psn,
        options: &ConnectOptions,
    ) -> Result<Self> {
        let mut objects = Objects::default();
        let prepared = objects.create(device, memory).and_then(|(mr, cq, qp)| {
            let init = QpAttrs::init_ud(port, partition_slot(device, port, options.pkey)?, QKey(psn.get()));
            let steps = [init, QpAttrs::to(QpState::Rtr), QpAttrs::rts(psn)];
            steps.iter().try_for_each(|step| device.modify_qp(qp, step))?;
            (0..DEPTH).try_for_each(|_| post_receive(device, qp, mr))?;
            Ok((mr, cq, qp, Endpoint::describe(device, qp, port, source, psn, options)?))
        });
        let (mr, cq, qp, local) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                objects.destroy(device);
                return Err(error);
            }
        };
        Ok(Self {
            objects,
            mr,
            cq,
            qp,
            local,
            peer: None,
            largest: local.mtu,
            heard: None,
            round: 0,
            rounds: PAUSE_MILLIS.len(),
            longest_pause: Duration::MAX,
            phase: Phase::Sending,
        })
    }

    /// What the other side needs for [`PathProbe::start`].
    pub fn endpoint(&self) -> Endpoint {
        self.local
    }

    /// Both sides must agree on `suspects_nat`. Its waits together stay below `patience`.
    pub fn start(
        &mut self,
        device: &mut dyn Device,
        peer: &Endpoint,
        options: &ConnectOptions,
        suspects_nat: bool,
        patience: Duration,
    ) {
        let path = path_between(&self.local, peer, options);
        // The other side must hear of such a failure, so the rounds go on.
        self.objects.ah = self.objects.pd.and_then(|pd| device.create_ah(pd, &path).ok());
        self.peer = self.objects.ah.map(|ah| Destination { ah, qpn: peer.qpn, qkey: QKey(peer.psn.get()) });
        self.largest = self.local.mtu.min(peer.mtu);
        self.rounds = if suspects_nat { ROUNDS_BEHIND_NAT } else { PAUSE_MILLIS.len() };
        self.longest_pause = patience / 4;
    }

    /// Does what can be done now. Call the device's `progress` before it, and again before a byte is sent.
    pub fn poll(&mut self, device: &mut dyn Device, now: Instant) -> ProbeStep {
        match self.phase {
            Phase::Sending => {
                self.collect(device);
                self.send_datagrams(device);
                self.phase = Phase::AwaitingMark;
                ProbeStep::Send(MARK)
            }
            Phase::Listening { until } => {
                self.collect(device);
                if self.heard != Some(self.largest) && now < until {
                    return ProbeStep::Wait(until);
                }
                self.phase = Phase::AwaitingReport { own: self.heard };
                ProbeStep::Send(self.heard.map_or(0, |mtu| mtu as u8))
            }
            Phase::AwaitingMark | Phase::AwaitingReport { .. } => ProbeStep::Receive,
            Phase::Done(mtu) => ProbeStep::Done(mtu),
        }
    }

    /// Takes the byte that [`ProbeStep::Receive`] has asked for.
    pub fn handle(&mut self, now: Instant, byte: u8) {
        match self.phase {
            Phase::AwaitingMark => {
                let pause = Duration::from_millis(PAUSE_MILLIS[self.round]).min(self.longest_pause);
                self.phase = Phase::Listening { until: now + pause };
            }
            Phase::AwaitingReport { own } => {
                let both = own.min(Mtu::LARGEST_FIRST.into_iter().find(|mtu| *mtu as u8 == byte));
                self.round += 1;
                let rounds = if both.is_some() { ROUNDS_FOR_A_SIZE } else { self.rounds };
                let is_done = both == Some(self.largest) || self.round >= rounds;
                self.phase = if is_done { Phase::Done(both) } else { Phase::Sending };
            }
            _ => {}
        }
    }

    /// Destroys what it has made on the device, and drops its memory.
    pub fn destroy(self, device: &mut dyn Device) {
        self.objects.destroy(device);
    }

    /// The smallest goes first, or a link could join it to a larger one that a router drops.
    fn send_datagrams(&mut self, device: &mut dyn Device) {
        let Some(peer) = self.peer else { return };
        let is_due = |mtu: &Mtu| *mtu == self.largest || (*mtu < self.largest && self.round > 0);
        for mtu in Mtu::LARGEST_FIRST.into_iter().rev().filter(is_due) {
            // The immediate makes the headers as long as UD can. One that cannot leave counts as lost.
            let request = SendRequest::send(0, self.mr.slice(0, mtu.bytes())).with_immediate(0);
            _ = device.post_send(self.qp, &[request.to(peer)]);
        }
    }

    fn collect(&mut self, device: &mut dyn Device) {
        let mut completions = [Completion::default(); 2 * DEPTH as usize];
        let count = device.poll_cq(self.cq, &mut completions).unwrap_or(0);
        for completion in &completions[..count] {
            if (completion.status, completion.kind) == (Status::Success, CompletionKind::Recv) {
                let size = Mtu::from_bytes(completion.length.saturating_sub(UD_HEADER));
                self.heard = self.heard.max(size.filter(|size| *size <= self.largest));
                _ = post_receive(device, self.qp, self.mr);
            }
        }
    }
}

/// All receives share one place, because only their lengths count.
fn post_receive(device: &mut dyn Device, qp: Qp, mr: Mr) -> Result<()> {
    let place = mr.slice(Mtu::B4096.bytes() as usize, Mtu::B4096.bytes() + UD_HEADER);
    device.post_recv(qp, &[RecvRequest::new(0, place)]).map_err(|refused| refused.error)
}
