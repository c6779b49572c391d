//! REQ: the caller's queue pair, the path, and the header that rdma_cm puts before the private data.

use core::net::Ipv4Addr;

use crate::types::{Gid, Lid, Mtu, PKey, Psn, Qpn};
use crate::wire::{Reader, WireError, Writer};

const ALTERNATE_PATH: usize = 44;
/// The service ids of rdma_cm's TCP port space end in the port.
const TCP_SERVICES: u64 = 0x0106_0000;

/// The fields of a REQ, without the alternate path. A timeout of n is 4.096 µs × 2^n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub service: u64,
    pub node_guid: u64,
    /// RC has no use for it.
    pub qkey: u32,
    pub qpn: Qpn,
    /// How many of its peer's READs and atomics the sender can have outstanding.
    pub responder_resources: u8,
    /// How many of its own it would like to.
    pub initiator_depth: u8,
    /// How long the sender waits for an answer before it repeats a message.
    pub remote_timeout: u8,
    /// 0 is RC.
    pub transport: u8,
    pub flow_control: bool,
    /// The first PSN that the sender expects to *receive*.
    pub starting_psn: Psn,
    /// How long the receiver should wait before it repeats a message.
    pub local_timeout: u8,
    pub retry_count: u8,
    pub pkey: PKey,
    /// `None` if the code means nothing.
    pub mtu: Option<Mtu>,
    /// For the receiver's queue pair.
    pub rnr_retry: u8,
    /// How often a message may be repeated.
    pub max_retries: u8,
    pub shared_receives: bool,
    pub source_lid: Lid,
    pub destination_lid: Lid,
    pub source: Gid,
    pub destination: Gid,
    pub flow_label: u32,
    pub rate: u8,
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub service_level: u8,
    pub subnet_local: bool,
    pub ack_timeout: u8,
    /// `None` if the private data does not start with one.
    pub ip: Option<IpHeader>,
}

/// The addresses as the two programs know them. The destination's port is in the service id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source_port: u16,
    pub source: Gid,
    pub destination: Gid,
}

impl Request {
    /// The service id of a listener on this port.
    pub const fn service_of(port: u16) -> u64 {
        TCP_SERVICES | port as u64
    }

    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let (service, node_guid, _reserved, qkey) = (reader.u64()?, reader.u64()?, reader.u32()?, reader.u32()?);
        let (qpn, depth, remote, psn) = (reader.u32()?, reader.u32()?, reader.u32()? as u8, reader.u32()?);
        let (pkey, [mtu, retries]) = (PKey(reader.u16()?), reader.take()?);
        let (source_lid, destination_lid) = (Lid(reader.u16()?), Lid(reader.u16()?));
        let (source, destination, flow) = (Gid::new(reader.take()?), Gid::new(reader.take()?), reader.u32()?);
        let [traffic_class, hop_limit, level, ack_timeout] = reader.take()?;
        reader.take::<ALTERNATE_PATH>()?;
        Ok(Self {
            service,
            node_guid,
            qkey,
            qpn: Qpn::new(qpn >> 8),
            responder_resources: qpn as u8,
            initiator_depth: depth as u8,
            remote_timeout: remote >> 3,
            transport: remote >> 1 & 3,
            flow_control: remote & 1 != 0,
            starting_psn: Psn::new(psn >> 8),
            local_timeout: psn as u8 >> 3,
            retry_count: psn as u8 & 7,
            pkey,
            mtu: Mtu::from_bytes(128 << (mtu >> 4)),
            rnr_retry: mtu & 7,
            max_retries: retries >> 4,
            shared_receives: retries & 8 != 0,
            source_lid,
            destination_lid,
            source,
            destination,
            flow_label: flow >> 12,
            rate: flow as u8 & 0x3f,
            traffic_class,
            hop_limit,
            service_level: level >> 4,
            subnet_local: level & 8 != 0,
            ack_timeout: ack_timeout >> 3,
            ip: IpHeader::parse(reader)?,
        })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u64(self.service)?;
        writer.u64(self.node_guid)?;
        for word in [
            0,
            self.qkey,
            self.qpn.get() << 8 | u32::from(self.responder_resources),
            self.initiator_depth.into(),
            (self.remote_timeout << 3 | self.transport << 1 | u8::from(self.flow_control)).into(),
            self.starting_psn.get() << 8 | u32::from(self.local_timeout << 3 | self.retry_count),
        ] {
            writer.u32(word)?;
        }
        writer.u16(self.pkey.0)?;
        let mtu = self.mtu.map_or(0, |mtu| mtu as u8);
        writer.put(&[mtu << 4 | self.rnr_retry, self.max_retries << 4 | u8::from(self.shared_receives) << 3])?;
        writer.u16(self.source_lid.0)?;
        writer.u16(self.destination_lid.0)?;
        writer.put(&self.source.octets())?;
        writer.put(&self.destination.octets())?;
        writer.u32(self.flow_label << 12 | u32::from(self.rate))?;
        let level = self.service_level << 4 | u8::from(self.subnet_local) << 3;
        writer.put(&[self.traffic_class, self.hop_limit, level, self.ack_timeout << 3])?;
        writer.skip(ALTERNATE_PATH)?;
        self.ip.map_or(Ok(()), |header| header.emit(writer))
    }
}

impl IpHeader {
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Option<Self>, WireError> {
        let ([version, family], source_port) = (reader.take()?, reader.u16()?);
        let addresses: [[u8; 16]; 2] = [reader.take()?, reader.take()?];
        let [source, destination] = match (version, family >> 4) {
            (0, 4) => addresses.map(|[.., a, b, c, d]| Ipv4Addr::new(a, b, c, d).into()),
            (0, 6) => addresses.map(Gid::new),
            _ => return Ok(None),
        };
        Ok(Some(Self { source_port, source, destination }))
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        // An IPv4 address follows twelve zeros, not the prefix that it has in a GID.
        let (family, zeros) = if self.source.is_ipv4() && self.destination.is_ipv4() { (4, 12) } else { (6, 0) };
        writer.put(&[0, family << 4])?;
        writer.u16(self.source_port)?;
        for address in [self.source, self.destination] {
            writer.skip(zeros)?;
            writer.put(&address.octets()[zeros..])?;
        }
        Ok(())
    }
}
