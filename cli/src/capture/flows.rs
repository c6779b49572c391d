//! The table of flows, and what passes between two of them: READs and the connection manager's messages.

use std::collections::HashMap;

use verbcore_core::connect::cm::RejectReason;
use verbcore_core::types::{Gid, Psn, Qpn};
use verbcore_core::wire::cm::{Body, Message};
use verbcore_core::wire::{Envelope, PacketKind};

use super::findings::{Code, Findings, Remark};
use super::flow::{Flow, FlowSummary};
use super::packet::{Checked, Head};
use super::recent::Recent;

const MOST_FLOWS: usize = 16_384;

/// The source, the destination and its queue pair. A UDP port identifies nothing.
type Key = (Gid, Gid, Qpn);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Read {
    responder: Qpn,
    length: u32,
}

#[derive(Default)]
pub struct Flows {
    indices: HashMap<Key, usize>,
    flows: Vec<Flow>,
    /// By requester, responder and PSN, because a response does not name its sender's queue pair.
    /// `None` where two different READs have had that PSN.
    reads: Recent<(Gid, Gid, Psn), Option<Read>>,
    /// The latest frame that may have held packets of any flow, unseen.
    hiding_frame: u64,
}

impl Flows {
    pub fn has(&self, envelope: &Envelope, head: &Head) -> bool {
        self.indices.contains_key(&(envelope.source, envelope.destination, head.headers.bth.destination))
    }

    pub fn hide_packets_in(&mut self, frame: u64) {
        self.hiding_frame = frame;
    }

    pub fn follow(&mut self, envelope: &Envelope, packet: &Checked<'_>, is_damaged: bool, findings: &mut Findings) {
        let (source, destination, bth) = (envelope.source, envelope.destination, packet.head.headers.bth);
        let kind = packet.head.info.map(|info| info.kind);
        if let (Some(PacketKind::ReadRequest), Some(reth)) = (kind, packet.head.headers.reth) {
            let key = (source, destination, bth.psn);
            let read = Some(Read { responder: bth.destination, length: reth.length });
            self.reads.insert(key, read.filter(|_| self.reads.get(&key).is_none_or(|earlier| earlier == read)));
        }
        if bth.destination == Qpn::MANAGEMENT && packet.head.headers.deth.is_some() && !is_damaged {
            self.follow_connection_manager(envelope, packet, findings);
        }
        let is_read_data = kind == Some(PacketKind::ReadResponse);
        let request = if is_read_data { self.reads.get(&(destination, source, bth.psn)) } else { None };

        let (key, hiding_frame, mut unlisted) = ((source, destination, bth.destination), self.hiding_frame, None);
        let flow = match self.find_or_add(key, findings.frame) {
            Some(flow) => flow,
            None => {
                findings.note(Remark::TooManyFlows);
                unlisted.insert(Flow::new(key, findings.frame))
            }
        };
        if flow.summary.last_frame <= hiding_frame {
            flow.excuse_gap();
        }
        flow.follow(packet, is_damaged, request.map(|read| read.map(|read| read.length)), findings);

        // A flow of READ requests does not show the MTU, on which its PSNs depend.
        if let (Some(mtu), Some(Some(read))) = (flow.mtu, request)
            && let Some(requests) = self.find((destination, source, read.responder))
        {
            requests.mtu.get_or_insert(mtu);
        }
    }

    fn find(&mut self, key: Key) -> Option<&mut Flow> {
        Some(&mut self.flows[*self.indices.get(&key)?])
    }

    fn find_or_add(&mut self, key: Key, frame: u64) -> Option<&mut Flow> {
        let index = self.indices.get(&key).copied().unwrap_or(self.flows.len());
        if index == self.flows.len() && index < MOST_FLOWS {
            self.indices.insert(key, index);
            self.flows.push(Flow::new(key, frame));
        }
        self.flows.get_mut(index)
    }

    fn follow_connection_manager(&mut self, envelope: &Envelope, packet: &Checked<'_>, findings: &mut Findings) {
        if let Some(length) = packet.length.filter(|length| *length as usize != verbcore_core::wire::cm::LENGTH) {
            return findings.add(Code::BadLength, format_args!("a management datagram has 256 bytes, not {length}"));
        }
        // A snap length takes the private data first, which is of no interest.
        let mut bytes = [0; verbcore_core::wire::cm::LENGTH];
        bytes[..packet.payload.len()].copy_from_slice(packet.payload);
        let Some(message) = Message::parse(&bytes) else { return };
        let reused = match message.body {
            Body::Request(request) => request.qpn,
            Body::Reply(reply) => reply.qpn,
            Body::Reject { reason: 0, .. } => return findings.add(Code::Rejected, "the sender rejects the connection"),
            Body::Reject { reason, .. } => {
                let reason = RejectReason(reason);
                return findings.add(Code::Rejected, format_args!("the sender rejects the connection: {reason}"));
            }
            Body::ServiceReply(reply) if reply.status != 0 => {
                let status = reply.status;
                return findings.add(Code::Rejected, format_args!("the sender refuses a UD service (status {status})"));
            }
            _ => return,
        };
        if let Some(flow) = self.find((envelope.destination, envelope.source, reused)) {
            flow.reconnect();
        }
    }

    pub fn finish(self) -> Vec<FlowSummary> {
        self.flows.into_iter().map(Flow::finish).collect()
    }
}
