//! The settings of a peer table.

use core::ffi::c_void;

use verbcore_core::channel::ChannelOptions;
use verbcore_core::channel::node::NodeConfig;
use verbcore_core::connect::TableConfig;

use crate::boundary::{Call, Outcome};
use crate::gid::verbcore_gid_filter;
use crate::values::address::verbcore_identity;
use crate::values::{given, overlay, overlay_time};
use crate::verbs::connect::verbcore_connect_options;

/// The size and the keep-alives of a channel. The two sides may differ. NULL is all the defaults.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_channel_options {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The time between keep-alives. Default: 1 s. A hosted object takes at most a third of `timeout`.
    pub keep_alive: u64,
    /// How long one may go unanswered before the peer is dead. Default: 30 s. In a `verbcore_options` it
    /// takes the place of `peer_timeout`, which is its default there.
    pub timeout: u64,
    /// The bytes in a frame: a power of two from 128 to 1 MiB. Default: 16 KiB.
    pub frame_size: u32,
    /// How many frames may be unread, each way: at most 128. Default: 32.
    pub frames: u32,
}

/// The settings of a peer table. No callback may block, or call the table or its device.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_peer_table_config {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Passed to each callback.
    pub context: *mut c_void,
    /// Sends a letter of the handshake, for the other side's `verbcore_peer_table_handle`. It may be lost,
    /// repeated or late. If `to` is NULL, it is for the sender of the letter that is being handled.
    pub send: Option<
        unsafe extern "C" fn(context: *mut c_void, to: *const verbcore_identity, letter: *const u8, length: usize),
    >,
    /// Optional. Decides on a caller that has the job's key and is not known. Default: all are admitted.
    pub admit: Option<unsafe extern "C" fn(context: *mut c_void, caller: *const verbcore_identity) -> bool>,
    /// The job's key. A peer with another is refused.
    pub key: *const c_void,
    /// The bytes at `key`.
    pub key_length: usize,
    /// Optional: for each peer's channel.
    pub channel: *const verbcore_channel_options,
    /// Optional: for each peer's queue pair.
    pub connect: *const verbcore_connect_options,
    /// Optional: narrows the choice of the local address.
    pub gid_filter: *const verbcore_gid_filter,
    /// Tells this run from earlier ones. Best is the time of day at its start.
    pub incarnation: u64,
    /// How long it makes attempts for one connection. Default: 10 s.
    pub timeout: u64,
    /// Random bytes, from which attempt numbers and first PSNs come.
    pub seed: [u8; 16],
    /// How many peers it can know.
    pub peers: u32,
    /// How many can be connected or connecting at once. Each takes a block of frames. Default: `peers`.
    pub connections: u32,
    /// How many messages can wait for their outcome, to all peers together. Default: 16.
    pub messages: u32,
    /// This program's name.
    pub identity: verbcore_identity,
}
growing!(verbcore_channel_options: frames, verbcore_peer_table_config: identity);

impl verbcore_channel_options {
    pub fn overlay(call: Call<'_>, pointer: *const Self, options: &mut ChannelOptions) -> Outcome {
        let own = call.growing_or_blank(pointer, "the channel options")?;
        overlay_time(&mut options.keep_alive, own.keep_alive);
        overlay_time(&mut options.timeout, own.timeout);
        overlay(&mut options.frame_size, own.frame_size);
        overlay(&mut options.frames, own.frames);
        Ok(())
    }
}

impl verbcore_peer_table_config {
    pub fn read(&self, call: Call<'_>) -> Outcome<NodeConfig> {
        call.check(self.send.ok_or("config->send is not set"))?;
        let (identity, key) =
            (call.check(self.identity.convert())?, call.bytes(self.key, self.key_length, "config->key")?);
        let mut table = TableConfig::new(identity, self.incarnation, key, self.seed, self.peers);
        overlay_time(&mut table.timeout, self.timeout);
        let (connections, messages) =
            (given(self.connections).unwrap_or(self.peers), given(self.messages).unwrap_or(16));
        let mut config = NodeConfig::new(table, connections, messages);
        verbcore_channel_options::overlay(call, self.channel, &mut config.channel)?;
        config.connect = verbcore_connect_options::read(call, self.connect)?;
        config.gid_filter = verbcore_gid_filter::read(call, self.gid_filter)?;
        Ok(config)
    }
}
