//! The settings of hosted objects.

use std::ffi::{c_char, c_void};
use std::ops::RangeInclusive;
use std::time::Duration;

use verbcore::{Options, Reactor, Via};

use super::reactor::verbcore_reactor;
use super::retries;
use crate::boundary::{Call, Outcome};
use crate::gid::verbcore_gid_filter;
use crate::peers::verbcore_channel_options;
use crate::porting::limits::verbcore_limits;
use crate::values::{Converted, given, mistake, overlay, overlay_time};
use crate::verbs::connect::verbcore_connect_options;

/// No option comes from a `VERBCORE_*` variable.
pub const VERBCORE_NO_ENVIRONMENT: u32 = 0x1;
/// The default reactor of a device, a connection, an acceptor, a node or a group has no thread, so peers get answers
/// only while the program waits or polls. An event loop needs `verbcore_reactor_descriptor`, or for a device
/// `verbcore_device_descriptor`.
pub const VERBCORE_NO_THREAD: u32 = 0x2;
/// Connections and nodes meet through the connection manager, not TCP. It is the only way on iWARP.
pub const VERBCORE_VIA_CM: u32 = 0x4;
/// No ACK waits for the program's answer. `exit` sends those that are held, so set it only if the process
/// may end by `_exit` or a signal with the device open.
pub const VERBCORE_NO_HELD_ACKS: u32 = 0x8;

/// The settings of a hosted object. A field that is set overrides its variable. NULL is all the defaults.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_options {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// "auto", "soft", or a device, a port, an interface or a list of them, such as "mlx5_0,mlx5_1:1,eth4", in any
    /// letter case. Default: `VERBCORE_DEVICE`, or the best RDMA port, or else the software device.
    pub device: *const c_char,
    /// The software device's own IP address, with or without a UDP port. Default: the one that reaches the
    /// peer, or loopback.
    pub address: *const c_char,
    /// A file for the software device's packets. Default: `VERBCORE_PCAP`.
    pub pcap: *const c_char,
    /// The job's key. A peer with another is refused. Default: `VERBCORE_KEY`.
    pub key: *const c_void,
    /// The bytes at `key`.
    pub key_length: usize,
    /// Optional. Default: `VERBCORE_GID_INDEX`, or the policy's choice.
    pub gid_filter: *const verbcore_gid_filter,
    /// The software device's. Here `qps` has the default 16,384, and `depth` 8. That of connections and acceptors
    /// grows to fit `max_connections` and their channels.
    pub limits: *const verbcore_limits,
    /// Optional: for connections, nodes and groups.
    pub channel: *const verbcore_channel_options,
    /// Optional: for the queue pairs of connections, nodes and groups.
    pub connect: *const verbcore_connect_options,
    /// The deadline of each step of a handshake, and the first timeout of each object. Default:
    /// `VERBCORE_TIMEOUT`, or else 10 s, and 10 minutes for the first meeting of a group's ranks.
    pub timeout: u64,
    /// `VERBCORE_NO_ENVIRONMENT`, `VERBCORE_NO_THREAD`, `VERBCORE_VIA_CM` and `VERBCORE_NO_HELD_ACKS`.
    pub flags: u32,
    /// How many peers a node can know. Default: 65,536.
    pub max_peers: u32,
    /// How many of those, or of an acceptor's callers, can be connected at once. Default: 16,384, or what the
    /// device allows.
    pub max_connections: u32,
    /// Optional: the reactor to use in place of the default one. It then decides whether there is a thread.
    pub reactor: *mut verbcore_reactor,
    /// How long a peer may be silent before it counts as dead. Default: `VERBCORE_PEER_TIMEOUT`, or else 30 s. A
    /// `timeout` or a `retry_count` that is set in `channel` or in connect options wins.
    pub peer_timeout: u64,
    /// The first UDP port that the software device may take, if `address` names none. Default: `VERBCORE_UDP_PORT`,
    /// or else 4791 if that is free, or else any.
    pub first_udp_port: u16,
    /// The last one. Default: `first_udp_port`.
    pub last_udp_port: u16,
    /// The links that the software device may use: a list of "shm", "udp" and "tcp". Default: `VERBCORE_LINKS`, or all.
    pub links: *const c_char,
}
growing!(verbcore_options: max_connections);

impl verbcore_options {
    pub fn read(call: Call<'_>, pointer: *const Self) -> Outcome<Options> {
        let own = call.growing_or_blank(pointer, "options")?;
        let has = |flag| own.flags & flag != 0;
        if own.flags >= 2 * VERBCORE_NO_HELD_ACKS {
            return call.check(Err("options->flags has a flag that does not exist"));
        }
        let mut options =
            if has(VERBCORE_NO_ENVIRONMENT) { Options::default() } else { call.check(Options::from_env())? };
        (options.progress_thread, options.hold_acks) = (!has(VERBCORE_NO_THREAD), !has(VERBCORE_NO_HELD_ACKS));
        options.via = if has(VERBCORE_VIA_CM) { Via::Cm } else { Via::Tcp };
        if let Some(device) = call.optional_text(own.device, "options->device")? {
            options.device = call.check(device.parse())?;
        }
        if let Some(address) = call.optional_text(own.address, "options->address")? {
            options.address = call.check(verbcore::internal::numeric_address(address, 0))?;
        }
        if let Some(links) = call.optional_text(own.links, "options->links")? {
            options.links = call.check(links.parse())?;
        }
        overlay(&mut options.pcap, call.optional_text(own.pcap, "options->pcap")?.map(Into::into));
        overlay(&mut options.key, call.bytes(own.key, own.key_length, "options->key")?.to_vec());
        overlay(&mut options.gid_filter, verbcore_gid_filter::read(call, own.gid_filter)?);
        if !own.limits.is_null() {
            let (mut limits, usual) = (call.growing(own.limits, "options->limits")?, options.limits);
            limits.qps = given(limits.qps).unwrap_or(usual.qps);
            limits.depth = given(limits.depth).unwrap_or(usual.sends / usual.qps);
            options.limits = limits.into();
        }
        overlay(&mut options.udp_ports, call.check(own.udp_ports())?);
        if !own.reactor.is_null() {
            options.reactor = Some(Reactor::clone(&*call.hosted::<Reactor>(own.reactor)?));
        }
        overlay_time(&mut options.peer_timeout, own.peer_timeout);
        (options.channel.timeout, options.keeps_timeouts) = (options.peer_timeout, true);
        verbcore_channel_options::overlay(call, own.channel, &mut options.channel)?;
        options.connect =
            retries::connect_options(call, own.connect, options.channel.timeout)?.on_network_of(&options.connect);
        if let Some(nanoseconds) = given(own.timeout) {
            options.set_timeout(Duration::from_nanos(nanoseconds));
        }
        overlay(&mut options.max_peers, own.max_peers);
        overlay(&mut options.max_connections, own.max_connections);
        Ok(options)
    }

    fn udp_ports(&self) -> Converted<Option<RangeInclusive<u16>>> {
        match (self.first_udp_port, given(self.last_udp_port).unwrap_or(self.first_udp_port)) {
            (0, 0) => Ok(None),
            (0, _) => Err(mistake("options->last_udp_port is set, but first_udp_port is not")),
            (first, last) if last < first => Err(mistake("options->last_udp_port is below first_udp_port")),
            (first, last) => Ok(Some(first..=last)),
        }
    }
}
