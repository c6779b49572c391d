//! The settings of a team, and what they need on a device.

use core::time::Duration;

use verbcore_core::channel::{ChannelOptions, Layout};
use verbcore_core::connect::ConnectOptions;
use verbcore_core::group::{Shape, Topology};
use verbcore_core::types::{GidSlot, PortNumber};
use verbcore_core::verbs::Device;

use crate::boundary::{Call, Outcome};
use crate::peers::config::verbcore_channel_options;
use crate::values::address::verbcore_gid_slot;
use crate::values::collective::TOPOLOGIES;
use crate::values::{given, overlay_time};
use crate::verbs::connect::verbcore_connect_options;

/// The settings of a team. `ranks`, `topology` and `scratch` must be the same on every rank.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_team_config {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// A rank that calls `verbcore_team_progress` less often than their `timeout` is taken for dead.
    pub channel: *const verbcore_channel_options,
    /// Optional. Its `denied` is ignored: nothing is open to a peer.
    pub connect: *const verbcore_connect_options,
    /// How long an operation waits for live ranks while no byte moves. Default: 10 minutes.
    pub timeout: u64,
    /// The bytes through which large operations are pipelined: at least 320. Default: 80 KiB.
    pub scratch: u32,
    /// From 0.
    pub rank: u32,
    /// At most 1,024.
    pub ranks: u32,
    /// `VERBCORE_TOPOLOGY_MESH` or `VERBCORE_TOPOLOGY_RING`. A ring has the order of the ranks. Default: a mesh.
    pub topology: u32,
    /// The first PSN of its queue pairs. Draw it at random.
    pub psn: u32,
    /// The address that it sends from, from `verbcore_device_query_gid` or `verbcore_gid_rank`.
    pub source: verbcore_gid_slot,
    /// Default: 1.
    pub port: u8,
}
growing!(verbcore_team_config: port);

pub struct Plan {
    pub shape: Shape,
    pub layout: Layout,
    pub alignment: usize,
    pub scratch: usize,
    pub connect: ConnectOptions,
    pub timeout: Duration,
    pub port: PortNumber,
    pub source: GidSlot,
    pub psn: u32,
}

impl Plan {
    /// What all ranks must have in common. Otherwise their schedules would differ, and so might their results.
    pub fn common(&self) -> u64 {
        let topology = u64::from(TOPOLOGIES.code(self.shape.topology()));
        (self.shape.size() as u64) << 48 | topology << 32 | self.scratch as u64
    }

    pub fn new(call: Call<'_>, own: &verbcore_team_config, device: &dyn Device) -> Outcome<Self> {
        let (rank, ranks) = (own.rank as usize, own.ranks as usize);
        let shape = match call.check(TOPOLOGIES.optional(own.topology))? {
            Some(Topology::Ring) => call.check(Shape::ring(rank, 0..ranks)),
            Some(Topology::Mesh) | None => call.check(Shape::mesh(rank, ranks)),
            Some(_) => call.check(Err("a team makes no links on demand; choose a mesh or a ring")),
        }?;

        let (mut channel, connect) = (ChannelOptions::default(), verbcore_connect_options::read(call, own.connect)?);
        verbcore_channel_options::overlay(call, own.channel, &mut channel)?;
        // A peer only ever SENDs, so nothing is open to it.
        channel.direct = false;
        let capabilities = device.info().capabilities;
        let scratch = given(own.scratch).unwrap_or(80 << 10);
        call.check(if scratch < 320 { Err("config->scratch is below 320") } else { Ok(()) })?;
        let mut timeout = Duration::from_secs(600);
        overlay_time(&mut timeout, own.timeout);
        Ok(Self {
            shape,
            layout: call.check(Layout::best(&channel, &capabilities))?,
            alignment: capabilities.region_alignment.unwrap_or(0).max(8) as usize,
            scratch: scratch as usize,
            connect,
            timeout,
            port: PortNumber(given(own.port).unwrap_or(1)),
            source: call.check(own.source.convert())?,
            psn: own.psn,
        })
    }
}
