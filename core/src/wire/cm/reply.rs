//! REP: the listener's queue pair.

use crate::types::{Psn, Qpn};
use crate::wire::{Reader, WireError, Writer};

/// The fields of a REP. Those that a REQ has too mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub qkey: u32,
    pub qpn: Qpn,
    pub starting_psn: Psn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    /// How long the sender may take over an ACK, as a power of two like the timeouts.
    pub ack_delay: u8,
    pub flow_control: bool,
    pub rnr_retry: u8,
    pub shared_receives: bool,
    pub node_guid: u64,
}

impl Reply {
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let (qkey, qpn, _eecn, psn) = (reader.u32()?, reader.u32()?, reader.u32()?, reader.u32()?);
        let [responder_resources, initiator_depth, delay, rnr] = reader.take()?;
        Ok(Self {
            qkey,
            qpn: Qpn::new(qpn >> 8),
            starting_psn: Psn::new(psn >> 8),
            responder_resources,
            initiator_depth,
            ack_delay: delay >> 3,
            flow_control: delay & 1 != 0,
            rnr_retry: rnr >> 5,
            shared_receives: rnr & 0x10 != 0,
            node_guid: reader.u64()?,
        })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        for word in [self.qkey, self.qpn.get() << 8, 0, self.starting_psn.get() << 8] {
            writer.u32(word)?;
        }
        writer.put(&[
            self.responder_resources,
            self.initiator_depth,
            self.ack_delay << 3 | u8::from(self.flow_control),
            self.rnr_retry << 5 | u8::from(self.shared_receives) << 4,
        ])?;
        writer.u64(self.node_guid)
    }
}
