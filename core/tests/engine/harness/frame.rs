//! A packet between the two devices.

use verbcore_core::wire::{Aeth, Envelope, Headers, Packet, portable_crc32};

use super::*;

impl Frame {
    pub fn new(envelope: Envelope, headers: Headers, payload: &[u8]) -> Self {
        let mut bytes = vec![0; payload.len() + 128];
        let length = Packet { headers, payload }.emit(&envelope, portable_crc32, &mut bytes).unwrap();
        bytes.truncate(length);
        Self { envelope, bytes }
    }

    pub fn headers(&self) -> Headers {
        Packet::parse(&self.bytes).unwrap().headers
    }

    pub fn payload(&self) -> &[u8] {
        Packet::parse(&self.bytes).unwrap().payload
    }

    /// How far its PSN is past the first.
    pub fn number(&self) -> i32 {
        self.headers().bth.psn.since(FIRST_PSN)
    }

    pub fn asks_for_ack(&self) -> bool {
        self.headers().bth.ack_request
    }

    pub fn msn(&self) -> Option<u32> {
        self.headers().aeth.map(|aeth| aeth.msn.get())
    }

    /// A copy with other headers. Like all the forgeries, it has a valid ICRC.
    pub fn edited(&self, edit: impl FnOnce(&mut Headers)) -> Self {
        let mut headers = self.headers();
        edit(&mut headers);
        Self::new(self.envelope, headers, self.payload())
    }

    pub fn rerouted(&self, edit: impl FnOnce(&mut Envelope)) -> Self {
        let mut envelope = self.envelope;
        edit(&mut envelope);
        Self::new(envelope, self.headers(), self.payload())
    }

    pub fn with_bytes(&self, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = self.bytes.clone();
        edit(&mut bytes);
        self.envelope.seal(portable_crc32, &mut bytes).unwrap();
        Self { bytes, ..*self }
    }

    pub fn with_reth(&self, remote: RemoteAddress, length: u32) -> Self {
        self.edited(|headers| headers.reth = Some(Reth { remote, length }))
    }

    pub fn with_syndrome(&self, byte: u8) -> Self {
        self.edited(|headers| headers.aeth = Some(Aeth { syndrome: Syndrome::from_byte(byte), msn: Msn::new(0) }))
    }

    fn summary(&self) -> String {
        let (headers, number) = (self.headers(), self.number());
        let info = headers.bth.opcode.info().unwrap();
        match (info.kind, headers.aeth.map(|aeth| aeth.syndrome)) {
            (PacketKind::Acknowledge, Some(Syndrome::Ack(_))) => format!("Ack {number}"),
            (PacketKind::Acknowledge, Some(nak)) => format!("Nak({:#x}) {number}", nak.to_byte()),
            (kind, _) if kind.has_payload() => format!("{kind:?}{:?} {number}", info.position),
            (kind, _) => format!("{kind:?} {number}"),
        }
    }
}

/// Each packet's meaning and number, such as `SendFirst 0`, `Ack 2` or `Nak(0x60) 1`.
pub fn summary(frames: &[Frame]) -> Vec<String> {
    frames.iter().map(Frame::summary).collect()
}
