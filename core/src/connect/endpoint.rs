//! What one side of a connection tells the other.

use core::time::Duration;

use super::HandshakeError;
use crate::qp::Access;
use crate::types::{AckTimeout, Gid, GidSlot, Lid, Mtu, PKey, PortNumber, Psn, Qpn, RetryCount, RnrTimer, Transport};
use crate::verbs::{Device, Qp, Result};
use crate::wire::{Reader, WireError, Writer};

/// The choices for one side of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ConnectOptions {
    /// What the peer may do, to regions that allow it too. By default, everything.
    pub access: Access,
    /// The largest path MTU to use. By default, the largest that both ports have and that a handshake finds to pass.
    pub max_mtu: Mtu,
    /// The most READs and atomics outstanding, each way. By default 16, or what the devices allow.
    pub max_rd_atomic: u8,
    /// With the default `retry_count`, the default of 4.3 s gives up after 30 s of silence.
    pub timeout: AckTimeout,
    /// By default 6.
    pub retry_count: RetryCount,
    /// By default a send waits for as long as a live peer has no receive posted.
    pub rnr_retry: RetryCount,
    /// By default 0.64 ms.
    pub min_rnr_timer: RnrTimer,
    /// DSCP and ECN. By default 0.
    pub traffic_class: u8,
    /// The InfiniBand service level, from 0 to 15. On RoCE it may be the VLAN priority. By default 0.
    pub service_level: u8,
    /// The partition, which the port must be a member of. The top bit is ignored. By default 0xffff.
    pub pkey: PKey,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        const {
            Self {
                access: Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC),
                max_mtu: Mtu::B4096,
                max_rd_atomic: 16,
                timeout: AckTimeout::new(20).unwrap(),
                retry_count: RetryCount::new(6).unwrap(),
                rnr_retry: RetryCount::MAX,
                min_rnr_timer: RnrTimer::new(12).unwrap(),
                traffic_class: 0,
                service_level: 0,
                pkey: PKey::DEFAULT,
            }
        }
    }
}

impl ConnectOptions {
    /// Sets the smallest `timeout` for which the first try and its `retry_count` retries last at least
    /// `silence`. If even the largest is too short, a request waits for ever.
    #[must_use]
    pub fn outlasting(mut self, silence: Duration) -> Self {
        let tries = u32::from(self.retry_count.get()) + 1;
        let is_enough = |timeout: &AckTimeout| timeout.duration().is_some_and(|each| each * tries >= silence);
        self.timeout = (1..).map_while(AckTimeout::new).find(is_enough).unwrap_or_default();
        self
    }

    /// Takes the MTU, the traffic class, the service level and the partition of `site`, where these have the default.
    #[doc(hidden)]
    #[must_use]
    pub fn on_network_of(mut self, site: &Self) -> Self {
        fn fill<T: PartialEq>(own: &mut T, default: T, site: T) {
            if *own == default {
                *own = site;
            }
        }
        let default = Self::default();
        fill(&mut self.max_mtu, default.max_mtu, site.max_mtu);
        fill(&mut self.traffic_class, default.traffic_class, site.traffic_class);
        fill(&mut self.service_level, default.service_level, site.service_level);
        fill(&mut self.pkey, default.pkey, site.pkey);
        self
    }
}

/// All that a peer needs to know to connect to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Endpoint {
    /// The kind of queue pair.
    pub transport: Transport,
    /// Its number.
    pub qpn: Qpn,
    /// The first PSN that it will send.
    pub psn: Psn,
    /// The port that it uses.
    pub port: PortNumber,
    /// Its address. A peer is not told the RoCE version: the pair was chosen to match.
    pub source: GidSlot,
    /// Its address in an InfiniBand subnet.
    pub lid: Lid,
    /// The UDP port on which it receives.
    pub udp_port: u16,
    /// The largest path MTU that it accepts.
    pub mtu: Mtu,
    /// How many READs and atomics it would like to have outstanding.
    pub max_rd_atomic: u8,
    /// How many of its peer's it can have outstanding.
    pub max_dest_rd_atomic: u8,
    /// Its port's [`receive_buffer`](crate::types::Port::receive_buffer).
    pub receive_buffer: Option<u32>,
}

impl Endpoint {
    /// A peer's, from what it has told: on its first port and UDP port 4791, with no READs or atomics.
    pub const fn new(transport: Transport, qpn: Qpn, psn: Psn, source: GidSlot, mtu: Mtu) -> Self {
        let (port, lid, udp_port) = (PortNumber::FIRST, Lid(0), crate::types::ROCE_UDP_PORT);
        let (max_rd_atomic, max_dest_rd_atomic, receive_buffer) = (0, 0, None);
        Self {
            transport,
            qpn,
            psn,
            port,
            source,
            lid,
            udp_port,
            mtu,
            max_rd_atomic,
            max_dest_rd_atomic,
            receive_buffer,
        }
    }

    /// Describes a queue pair that will send from `source`. Draw `psn` at random.
    pub fn describe(
        device: &(impl Device + ?Sized),
        qp: Qp,
        port: PortNumber,
        source: GidSlot,
        psn: Psn,
        options: &ConnectOptions,
    ) -> Result<Self> {
        let (qp, state, capabilities) = (device.query_qp(qp)?, device.port(port)?, device.info().capabilities);
        Ok(Self {
            transport: qp.spec.transport,
            qpn: qp.qpn,
            psn,
            port,
            source,
            lid: state.lid,
            udp_port: state.udp_port,
            mtu: state.mtu.min(options.max_mtu),
            max_rd_atomic: capabilities.max_rd_atomic.min(options.max_rd_atomic),
            max_dest_rd_atomic: capabilities.max_dest_rd_atomic.min(options.max_rd_atomic),
            receive_buffer: state.receive_buffer,
        })
    }
}

/// The transports, by their number in libibverbs.
const TRANSPORTS: [(u8, Transport); 3] = [(2, Transport::Rc), (3, Transport::Uc), (4, Transport::Ud)];

/// Dropping the high byte would connect to the wrong queue pair, and fail only at the first send.
fn number24(reader: &mut Reader<'_>) -> Result<u32, HandshakeError> {
    Some(reader.u32()?).filter(|number| number >> 24 == 0).ok_or(HandshakeError::Malformed)
}

impl Endpoint {
    /// The length of [`Endpoint::to_bytes`]. A later release may raise it.
    pub const LENGTH: usize = 39;

    /// Its bytes, to send to a peer. They are the same on any processor.
    pub fn to_bytes(&self) -> [u8; Self::LENGTH] {
        Writer::fixed(|writer| self.emit(writer))
    }

    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        let transport = TRANSPORTS.into_iter().find(|(_, transport)| *transport == self.transport);
        writer.put(&[transport.map_or(0, |(code, _)| code), self.port.0, self.source.index])?;
        writer.put(&[self.max_rd_atomic, self.max_dest_rd_atomic])?;
        writer.u16(self.mtu.bytes() as u16)?;
        writer.u32(self.qpn.get())?;
        writer.u32(self.psn.get())?;
        writer.put(&self.source.gid.octets())?;
        writer.u16(self.lid.0)?;
        writer.u16(self.udp_port)?;
        writer.u32(self.receive_buffer.unwrap_or(0))
    }

    /// Reads those bytes. Later versions may append fields, which it ignores.
    pub fn parse(bytes: &[u8]) -> Result<Self, HandshakeError> {
        let mut reader = Reader(bytes);
        let [transport, port, index, max_rd_atomic, max_dest_rd_atomic] = reader.take()?;
        let transport = TRANSPORTS.into_iter().find(|(code, _)| *code == transport);
        Ok(Self {
            transport: transport.ok_or(HandshakeError::Malformed)?.1,
            port: PortNumber(port),
            max_rd_atomic,
            max_dest_rd_atomic,
            mtu: Mtu::from_bytes(reader.u16()?.into()).ok_or(HandshakeError::Malformed)?,
            qpn: Qpn::new(number24(&mut reader)?),
            psn: Psn::new(number24(&mut reader)?),
            source: GidSlot::new(index, Gid::new(reader.take()?)),
            lid: Lid(reader.u16()?),
            udp_port: reader.u16()?,
            receive_buffer: Some(reader.u32()?).filter(|bytes| *bytes != 0),
        })
    }
}
