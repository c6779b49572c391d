//! The connection manager's messages, each of which is one management datagram on QP1.

mod reply;
mod request;
mod service;

pub use reply::Reply;
pub use request::{IpHeader, Request};
pub use service::{ServiceReply, ServiceRequest};

use super::{Reader, WireError, Writer};
use crate::DROP_IN;
use crate::features::{CM_CONNECT, CM_LISTEN};
use crate::types::Qpn;

/// The length of every message.
pub const LENGTH: usize = 256;

/// Base version 1, the connection manager's class, its version 2, and the method Send.
const CLASS: [u8; 4] = [1, 7, 2, 3];
const REQ: u16 = 0x10;
const MRA: u16 = 0x11;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
const DREP: u16 = 0x16;
const SIDR_REQ: u16 = 0x17;
const SIDR_REP: u16 = 0x18;

/// A message without its private data, which fills the datagram's last [`Body::data_room`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// Chosen for a REQ or a DREQ, and repeated in what follows from it.
    pub transaction: u64,
    /// The sender's name for the connection.
    pub sender: u32,
    /// The receiver's, or 0 if the sender does not know it.
    pub receiver: u32,
    /// The rest.
    pub body: Body,
}

/// What a message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// REQ.
    Request(Request),
    /// MRA: the answer will take up to 4.096 µs × 2^`timeout`.
    Wait { subject: Subject, timeout: u8 },
    /// REJ, with the first eight bytes of its additional information.
    Reject { subject: Subject, reason: u16, detail_length: u8, detail: u64 },
    /// REP.
    Reply(Reply),
    /// RTU.
    Ready,
    /// DREQ, which names the receiver's queue pair.
    Disconnect(Qpn),
    /// DREP.
    Disconnected,
    /// SIDR_REQ. It has no receiver's id.
    ServiceRequest(ServiceRequest),
    /// SIDR_REP. It has no sender's id.
    ServiceReply(ServiceReply),
}

/// The message that an MRA or a REJ answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Request,
    Reply,
    Other,
}

impl Subject {
    fn from_byte(byte: u8) -> Self {
        match byte >> 6 {
            0 => Self::Request,
            1 => Self::Reply,
            _ => Self::Other,
        }
    }
}

impl Body {
    /// How many bytes of private data it carries.
    pub const fn data_room(&self) -> usize {
        match self {
            Self::Request(_) => 56,
            Self::Wait { .. } => 222,
            Self::Reject { .. } => 148,
            Self::Reply(_) => 196,
            Self::Ready | Self::Disconnected => 224,
            Self::Disconnect(_) => 220,
            Self::ServiceRequest(_) => 180,
            Self::ServiceReply(_) => 136,
        }
    }

    const fn attribute(&self) -> u16 {
        match self {
            Self::Request(_) => REQ,
            Self::Wait { .. } => MRA,
            Self::Reject { .. } => REJ,
            Self::Reply(_) => REP,
            Self::Ready => RTU,
            Self::Disconnect(_) => DREQ,
            Self::Disconnected => DREP,
            Self::ServiceRequest(_) => SIDR_REQ,
            Self::ServiceReply(_) => SIDR_REP,
        }
    }
}

impl Message {
    /// `None` for any other management datagram.
    #[inline(never)]
    pub fn parse(bytes: &[u8; LENGTH]) -> Option<Self> {
        Self::read(&mut Reader(bytes)).ok().flatten()
    }

    fn read(reader: &mut Reader<'_>) -> Result<Option<Self>, WireError> {
        let (class, _status, transaction) = (reader.take()?, reader.u32()?, reader.u64()?);
        let (attribute, _modifier) = (reader.u16()?, reader.take::<6>()?);
        let sender = if DROP_IN && attribute == SIDR_REP { 0 } else { reader.u32()? };
        let receiver = if DROP_IN && attribute == SIDR_REQ { 0 } else { reader.u32()? };
        let body = match attribute {
            _ if class != CLASS => return Ok(None),
            REQ => Body::Request(Request::parse(reader)?),
            MRA => {
                let [subject, timeout] = reader.take()?;
                Body::Wait { subject: Subject::from_byte(subject), timeout: timeout >> 3 }
            }
            REJ => {
                let ([subject, length], reason, detail) = (reader.take()?, reader.u16()?, reader.u64()?);
                Body::Reject { subject: Subject::from_byte(subject), reason, detail_length: length >> 1, detail }
            }
            REP if CM_CONNECT => Body::Reply(Reply::parse(reader)?),
            RTU => Body::Ready,
            DREQ => Body::Disconnect(Qpn::new(reader.u32()? >> 8)),
            DREP => Body::Disconnected,
            SIDR_REQ if DROP_IN => Body::ServiceRequest(ServiceRequest::parse(reader)?),
            SIDR_REP if DROP_IN => Body::ServiceReply(ServiceReply::parse(reader)?),
            _ => return Ok(None),
        };
        Ok(Some(Self { transaction, sender, receiver, body }))
    }

    /// Pads `data` with zeros, or cuts it, to the room that the message has.
    pub fn emit(&self, data: &[u8], into: &mut [u8; LENGTH]) {
        into.fill(0);
        let (fields, room) = into.split_at_mut(LENGTH - self.body.data_room());
        room.iter_mut().zip(data).for_each(|(place, byte)| *place = *byte);
        let written = self.write(&mut Writer(fields));
        debug_assert!(written.is_ok());
    }

    fn write(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.put(&CLASS)?;
        writer.skip(4)?;
        writer.u64(self.transaction)?;
        writer.u16(self.body.attribute())?;
        writer.skip(6)?;
        match self.body {
            Body::ServiceRequest(ref request) if DROP_IN => return writer.u32(self.sender).and(request.emit(writer)),
            Body::ServiceReply(ref reply) if DROP_IN => return writer.u32(self.receiver).and(reply.emit(writer)),
            _ => writer.u32(self.sender).and(writer.u32(self.receiver))?,
        }
        match self.body {
            Body::Request(ref request) if CM_CONNECT => request.emit(writer),
            Body::Wait { subject, timeout } => writer.put(&[(subject as u8) << 6, timeout << 3]),
            Body::Reject { subject, reason, detail_length, detail } => {
                writer.put(&[(subject as u8) << 6, detail_length << 1])?;
                writer.u16(reason)?;
                writer.u64(detail)
            }
            Body::Reply(ref reply) if CM_LISTEN => reply.emit(writer),
            Body::Disconnect(qpn) => writer.u32(qpn.get() << 8),
            _ => Ok(()),
        }
    }
}
