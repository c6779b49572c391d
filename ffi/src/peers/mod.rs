//! Channels to many peers, on any device and with no operating system.

mod channel;
pub mod config;
mod environment;
mod messages;
mod table;

#[cfg(feature = "hosted")]
pub use {channel::verbcore_label, config::verbcore_channel_options, messages::verbcore_buffer};
