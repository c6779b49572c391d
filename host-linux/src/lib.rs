//! The Linux parts of verbcore. Programs use the `verbcore` crate, which picks them by itself.
//! This crate has no stable API: any release may change it.
//!
//! On other systems this crate is empty.

#![cfg(target_os = "linux")]

pub mod cm;
mod ethernet;
pub mod shm;
mod socket;
mod udp;
mod verbs;

pub use ethernet::PacketSocket;
pub use udp::{
    BatchedUdp, ErrorQueue, admit_only_loopback, fragmented, needs_fragments, prepare_socket, send_in_fragments,
};
pub use verbs::{Library, OpenError, VerbsDevice};
