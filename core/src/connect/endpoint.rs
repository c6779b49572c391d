//! What one side of a connection tells the other.

use crate::qp::Access;
use crate::types::{AckTimeout, GidSlot, Lid, Mtu, PortNumber, Psn, Qpn, RetryCount, RnrTimer, Transport};
use crate::verbs::{Device, Qp, Result};

/// The choices for one side of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ConnectOptions {
    /// What the peer may do, to regions that allow it too. By default, everything.
    pub access: Access,
    /// The largest path MTU to use. By default, the largest that both ports have.
    pub max_mtu: Mtu,
    /// The most READs and atomics outstanding, each way. By default 16, or what the devices allow.
    pub max_rd_atomic: u8,
    /// With the default `retry_count`, the default of 537 ms gives up after 3.8 s of silence.
    pub timeout: AckTimeout,
    /// By default 6.
    pub retry_count: RetryCount,
    /// By default a send waits for as long as a live peer has no receive posted.
    pub rnr_retry: RetryCount,
    /// By default 0.64 ms.
    pub min_rnr_timer: RnrTimer,
    /// DSCP and ECN. By default 0.
    pub traffic_class: u8,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        const {
            Self {
                access: Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC),
                max_mtu: Mtu::B4096,
                max_rd_atomic: 16,
                timeout: AckTimeout::new(17).unwrap(),
                retry_count: RetryCount::new(6).unwrap(),
                rnr_retry: RetryCount::MAX,
                min_rnr_timer: RnrTimer::new(12).unwrap(),
                traffic_class: 0,
            }
        }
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
        device: &dyn Device,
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
