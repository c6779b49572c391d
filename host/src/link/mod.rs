//! The software device's links: shared memory, UDP, TCP and raw Ethernet, and capture files.

mod choice;
pub(crate) mod ethernet;
mod faults;
mod multicast;
pub(crate) mod pcap;
mod plain_udp;
mod selector;
#[cfg(target_os = "linux")]
pub(crate) mod shared;
#[cfg_attr(not(target_os = "linux"), path = "no_shm.rs")]
pub(crate) mod shm;
pub(crate) mod socket;
mod tcp;
mod tunnel;
pub(crate) mod udp;

use std::os::fd::OwnedFd;

pub use choice::Links;
pub(crate) use choice::{LINK_FORMS, parse_links};
pub use faults::{Faults, SHARE_FORMS, parse_share};
pub(crate) use selector::LinkSelector;
pub(crate) use tunnel::{Bytes, Lane, Tunnel, TunnelEnd};
use verbcore_core::soft::Link;

use crate::fork::CloseInChild;

pub(crate) struct OpenLink {
    /// The link's own socket.
    pub inherited: CloseInChild,
    pub link: Box<dyn Link + Send>,
    /// It is readable when packets wait.
    pub descriptor: OwnedFd,
}
