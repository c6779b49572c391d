//! Connects, resets and audits the ends.

use std::collections::VecDeque;

use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::types::{Instant, PortNumber, Psn, QKey, Qpn, RemoteAddress, Transport};
use verbcore_core::verbs::{Device, Pd, Qp, QpSpec, Status};

use super::buffer::Buffer;
use super::records::{Flow, Posted, original_target, original_words, word_at};
use super::world::Receives;
use super::{Trust, World, reliable, unreliable};
use crate::memory::Guarded;
use crate::violation::Verdict;

pub(super) const MAX_INLINE: u16 = 64;

/// A region that the peer may use in every way.
#[derive(Default)]
pub(crate) struct Exposed {
    region: Option<Guarded>,
    pub remote: RemoteAddress,
    last_contents: Vec<u8>,
}

impl Exposed {
    fn new(device: &mut dyn Device, pd: Pd, contents: &[u8]) -> Verdict<Self> {
        let region = Guarded::register(device, pd, contents, Access::all())?;
        Ok(Self { remote: device.region(region.mr)?.remote, region: Some(region), last_contents: Vec::new() })
    }

    pub(super) fn deregister(&mut self, device: &mut dyn Device) -> Verdict {
        if let Some(region) = self.region.take() {
            self.last_contents = region.release(device)?;
        }
        Ok(())
    }
}

/// One queue pair.
pub(crate) struct End {
    pub transport: Transport,
    pub qpn: Qpn,
    pub first_psn: Psn,
    pub connected_at: Instant,
    pub target: Exposed,
    pub words: Exposed,
    pub(super) qp: Qp,
    /// What the calls, completions and events so far say that it is.
    pub(super) state: QpState,
    pub(super) has_failed_send: bool,
    /// It asked to hear when its send queue has drained, and has not heard yet.
    pub(super) awaits_drained: bool,
    /// What it sends.
    pub(super) flow: Flow,
    /// The buffers of the flow's last requests, which have not ended. An inline one has none.
    pub(super) sends: VecDeque<Option<Buffer>>,
    pub(super) receives: Receives,
}

impl End {
    pub const QKEY: QKey = QKey(0x1234_5678);

    pub(super) fn outstanding(&self) -> &[Posted] {
        &self.flow.requests[self.flow.requests.len() - self.sends.len()..]
    }

    pub(super) fn oldest_send(&self) -> &Posted {
        &self.outstanding()[0]
    }

    pub(super) fn is_up(&self) -> bool {
        !matches!(self.state, QpState::Error | QpState::Reset)
    }
}

impl World<'_> {
    pub(super) fn add_connection(&mut self, transport: Transport) -> Verdict {
        for side in 0..2 {
            let (qp, qpn) = self.create_qp(side, transport)?;
            let first_psn = self.setup.psn.minus(3 * self.ends.len() as u32);
            let (target, words, state, has_failed_send, flow, sends, receives) = Default::default();
            self.ends.push(End {
                transport,
                qpn,
                first_psn,
                connected_at: self.sim.now(),
                target,
                words,
                qp,
                state,
                has_failed_send,
                awaits_drained: false,
                flow,
                sends,
                receives,
            });
        }
        self.connect(self.ends.len() - 2)
    }

    fn create_qp(&mut self, side: usize, transport: Transport) -> Verdict<(Qp, Qpn)> {
        let side = &self.sides[side];
        let mut spec = QpSpec::new(transport, side.pd, side.cq, self.setup.depth);
        (spec.srq, spec.max_send_sges, spec.max_recv_sges, spec.max_inline) = (side.srq, 4, 4, MAX_INLINE.into());
        let device = self.sim.device(side.host);
        let qp = device.create_qp(&spec)?;
        Ok((qp, device.query_qp(qp)?.qpn))
    }

    pub(super) fn modify(&mut self, index: usize, attrs: &QpAttrs) -> Verdict {
        let end = &mut self.ends[index];
        self.sim.device(self.sides[index % 2].host).modify_qp(end.qp, attrs)?;
        end.state = attrs.state.unwrap_or(end.state);
        end.awaits_drained |= attrs.notify_drained == Some(true);
        self.check_state(index)
    }

    fn connect(&mut self, first: usize) -> Verdict {
        for index in [first, first + 1] {
            self.steps_to_rts(index).iter().try_for_each(|attrs| self.modify(index, attrs))?;
            let (side, end) = (&self.sides[index % 2], &mut self.ends[index]);
            end.connected_at = self.sim.now();
            let device = self.sim.device(side.host);
            end.target = Exposed::new(device, side.pd, original_target())?;
            end.words = Exposed::new(device, side.pd, original_words())?;
            let planned_words = [0, 1].map(|word| word_at(original_words(), word));
            end.flow = Flow { sender: end.qpn, was_disturbed: self.is_disturbed, planned_words, ..Flow::default() };
            if self.setup.connections.len() == 1 {
                let left_over = &self.sides[(index ^ 1) % 2].shared_receives;
                left_over.iter().for_each(|(_, buffer)| end.flow.count_receive(buffer.length()));
            }
        }
        Ok(())
    }

    fn steps_to_rts(&self, index: usize) -> [QpAttrs; 3] {
        const PACKET_OVERHEAD: u32 = 512;
        let (setup, end, peer) = (self.setup, &self.ends[index], &self.ends[index ^ 1]);
        let mut path = self.sides[index % 2].host.path_to(self.sides[(index ^ 1) % 2].host, setup.family);
        // Only two verbcore ends name holes to each other.
        path.fixed_ipv4_id = setup.early_packets != [0, 0];
        path.receive_buffer = setup.window.map(|packets| packets * (setup.mtu.bytes() + PACKET_OVERHEAD));
        let init = QpAttrs::init(PortNumber::FIRST, 0, Access::all() - setup.denied);
        let rts = QpAttrs::rts(end.first_psn);
        match end.transport {
            Transport::Rc => [
                init,
                QpAttrs::rtr_rc(path, setup.mtu, peer.qpn, peer.first_psn, setup.rd_atomic, setup.rnr_timer),
                QpAttrs::rts_rc(end.first_psn, setup.timeout, setup.retry_count, setup.rnr_retry, setup.rd_atomic),
            ],
            Transport::Uc => [init, QpAttrs::rtr_uc(path, setup.mtu, peer.qpn, peer.first_psn), rts],
            _ => [QpAttrs::init_ud(PortNumber::FIRST, 0, End::QKEY), QpAttrs::to(QpState::Rtr), rts],
        }
    }

    /// Its requests never complete, so a completion for one of them is a violation from now on.
    pub(super) fn reset(&mut self, index: usize, destroy: bool) -> Verdict {
        let host = self.sides[index % 2].host;
        // What ERR did not flush was unsignalled, and has succeeded.
        while self.ends[index].state == QpState::Error && !self.ends[index].sends.is_empty() {
            self.end_send(index, Status::Success)?;
        }
        if destroy {
            self.sim.device(host).destroy_qp(self.ends[index].qp)?;
            (self.ends[index].qp, self.ends[index].qpn) = self.create_qp(index % 2, self.ends[index].transport)?;
        }
        self.modify(index, &QpAttrs::to(QpState::Reset))?;
        let end = &mut self.ends[index];
        end.has_failed_send = false;
        let mut buffers = end.sends.drain(..).flatten().chain(end.receives.drain(..).map(|(_, buffer)| buffer));
        buffers.try_for_each(|mut buffer| buffer.deregister(self.sim.device(host)))
    }

    pub(super) fn is_up(&self, first: usize) -> bool {
        self.ends[first].is_up() && self.ends[first + 1].is_up()
    }

    pub(super) fn repair(&mut self) -> Verdict {
        for first in (0..self.ends.len()).step_by(2) {
            if !self.is_up(first) {
                self.disconnect(first, false)?;
                // The PSNs start again, so no old packet may be left. A busy link can delay the last ACK.
                self.outlast_packets()?;
                self.outlast_packets()?;
                self.connect(first)?;
            }
        }
        Ok(())
    }

    /// Resets both ends, so that their memory is final, and audits both directions.
    pub(super) fn disconnect(&mut self, first: usize, stayed_up: bool) -> Verdict {
        for index in [first, first + 1] {
            self.reset(index, false)?;
            let (device, end) = (self.sim.device(self.sides[index % 2].host), &mut self.ends[index]);
            end.target.deregister(device)?;
            end.words.deregister(device)?;
        }
        for index in [first, first + 1].into_iter().filter(|_| self.trust == Trust::Honest) {
            let (End { flow, transport, .. }, peer) = (&self.ends[index], &self.ends[index ^ 1]);
            let (target, words) = (&peer.target.last_contents, &peer.words.last_contents);
            let verdict = match transport {
                Transport::Rc => reliable::audit(flow, self.setup, target, words),
                _ => unreliable::audit(flow, self.setup, *transport, stayed_up, target, words),
            };
            verdict.map_err(|violation| violation!("{transport} from end {index}: {violation}"))?;
        }
        Ok(())
    }
}
