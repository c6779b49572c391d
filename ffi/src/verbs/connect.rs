//! Connects two queue pairs whose owners swap endpoints in a way of their own.

use core::mem::offset_of;

use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::types::{Lid, PortNumber, Psn};

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::{Call, Growing, Outcome};
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::address::verbcore_gid_slot;
use crate::values::handles::verbcore_qp;
use crate::values::spec::TRANSPORTS;
use crate::values::{Converted, attrs, given, mistake, overlay, port};

/// The choices for one side of a connection. NULL is all the defaults.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_connect_options {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The `VERBCORE_ACCESS_*` bits that the peer does not get, whatever a region allows.
    pub denied: u32,
    /// In bytes. Default: the largest that both ports have, or for a hosted object `VERBCORE_MTU` or what passes.
    pub max_mtu: u32,
    /// The most READs and atomics outstanding, each way. Default: 16, or what the devices allow.
    pub max_rd_atomic: u8,
    /// As in `verbcore_qp_attrs`. Default: 20, which is 4.3 s. For a hosted object it is the least with which
    /// the retries last for the peer timeout.
    pub timeout: u8,
    /// The resends after a timeout. Default: 6, so it gives up after 30 s of silence. For a hosted object whose
    /// `timeout` is set, it is as many as last for the peer timeout, from 1 to 7.
    pub retry_count: u8,
    /// The resends when the peer has no receive posted. Default: 7, which is endless.
    pub rnr_retry: u8,
    /// As in `verbcore_qp_attrs`. Default: 12, which is 0.64 ms.
    pub min_rnr_timer: u8,
    /// DSCP and ECN. Default for a hosted object: `VERBCORE_TRAFFIC_CLASS`.
    pub traffic_class: u8,
    /// The InfiniBand service level, from 0 to 15. Default for a hosted object: `VERBCORE_SERVICE_LEVEL`.
    pub service_level: u32,
    /// The partition's key. Default: 0xffff, or for a hosted object `VERBCORE_PKEY`.
    pub pkey: u32,
}

/// All that a peer needs to know to connect to a queue pair. Its numbers are in the processor's byte order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_endpoint {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// `VERBCORE_RC` or `VERBCORE_UC`.
    pub transport: u32,
    /// The queue pair's number.
    pub qpn: u32,
    /// The first that it will send.
    pub psn: u32,
    /// The largest path MTU that it accepts, in bytes.
    pub mtu: u32,
    /// The bytes of packets that its port holds, as in `verbcore_port`.
    pub receive_buffer: u32,
    /// Its port's address in an InfiniBand subnet.
    pub lid: u16,
    /// Where its port receives RoCEv2.
    pub udp_port: u16,
    /// The address that it sends from.
    pub source: verbcore_gid_slot,
    /// The number of its port.
    pub port: u8,
    /// The READs and atomics that it may have outstanding.
    pub max_rd_atomic: u8,
    /// Those that its peer may.
    pub max_dest_rd_atomic: u8,
}
growing!(verbcore_connect_options: traffic_class, verbcore_endpoint: max_dest_rd_atomic);

impl verbcore_connect_options {
    pub fn read(call: Call<'_>, pointer: *const Self) -> Outcome<ConnectOptions> {
        call.check(call.growing_or_blank(pointer, "the connect options")?.convert())
    }

    pub(crate) fn convert(&self) -> Converted<ConnectOptions> {
        let mut options = ConnectOptions::default();
        options.access -= attrs::access(self.denied)?;
        options.max_mtu = given(self.max_mtu).map_or(Ok(options.max_mtu), port::mtu)?;
        overlay(&mut options.max_rd_atomic, self.max_rd_atomic);
        overlay(&mut options.timeout, attrs::timeout(self.timeout)?);
        overlay(&mut options.retry_count, attrs::retries(self.retry_count)?);
        overlay(&mut options.rnr_retry, attrs::retries(self.rnr_retry)?);
        overlay(&mut options.min_rnr_timer, attrs::rnr_timer(self.min_rnr_timer)?);
        options.traffic_class = self.traffic_class;
        options.service_level = self
            .service_level
            .try_into()
            .ok()
            .filter(|level| *level < 16)
            .ok_or(mistake("service_level is above 15"))?;
        overlay(&mut options.pkey.0, self.pkey.try_into().or(Err(mistake("pkey is above 0xffff")))?);
        Ok(options)
    }
}

impl verbcore_endpoint {
    fn convert(&self) -> Converted<Endpoint> {
        let (transport, qpn) = (TRANSPORTS.value(self.transport)?, attrs::qpn(self.qpn)?);
        let mut endpoint =
            Endpoint::new(transport, qpn, Psn::new(self.psn), self.source.convert()?, port::mtu(self.mtu)?);
        overlay(&mut endpoint.port.0, self.port);
        overlay(&mut endpoint.udp_port, self.udp_port);
        (endpoint.lid, endpoint.receive_buffer) = (Lid(self.lid), given(self.receive_buffer));
        copy_fields!(endpoint, self; max_rd_atomic, max_dest_rd_atomic);
        Ok(endpoint)
    }
}

impl From<Endpoint> for verbcore_endpoint {
    fn from(its: Endpoint) -> Self {
        let mut own = Self { transport: TRANSPORTS.code(its.transport), source: its.source.into(), ..Self::blank() };
        (own.qpn, own.psn, own.mtu) = (its.qpn.get(), its.psn.get(), its.mtu.bytes());
        (own.receive_buffer, own.lid, own.port) = (its.receive_buffer.unwrap_or(0), its.lid.0, its.port.0);
        copy_fields!(own, its; udp_port, max_rd_atomic, max_dest_rd_atomic);
        own
    }
}

/// Describes an RC or UC queue pair that will send from `source` on `port`. Draw `psn` at random.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_describe(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    port: u8,
    source: *const verbcore_gid_slot,
    psn: u32,
    options: *const verbcore_connect_options,
    endpoint: *mut verbcore_endpoint,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let source = call.check(call.value(source, "source")?.convert())?;
        let (options, endpoint) =
            (verbcore_connect_options::read(call, options)?, call.growing_out(endpoint, "endpoint")?);
        let (port, psn) = (PortNumber(port), Psn::new(psn));
        let described = call.verb(device, |device| Endpoint::describe(device, qp.into(), port, source, psn, &options));
        described.map(|its| endpoint.put_padded(its.into(), offset_of!(verbcore_endpoint, max_dest_rd_atomic) + 1))
    })
}

/// Walks a queue pair from RESET, or from INIT with its receives posted, to RTS. Send only when the peer has
/// done the same. If a step fails, the queue pair stays where it got to.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_connect(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    local: *const verbcore_endpoint,
    peer: *const verbcore_endpoint,
    options: *const verbcore_connect_options,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let local = call.check(call.growing(local, "local")?.convert())?;
        let peer = call.check(call.growing(peer, "peer")?.convert())?;
        let (agreement, options) =
            (call.check(negotiate(&local, &peer))?, verbcore_connect_options::read(call, options)?);
        call.verb(device, |device| establish(device, qp.into(), &agreement, &options))
    })
}
