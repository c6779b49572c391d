//! The software device's links: UDP and raw Ethernet, and capture files.

pub(crate) mod ethernet;
pub(crate) mod pcap;
mod plain_udp;
pub(crate) mod socket;
pub(crate) mod udp;

use std::os::fd::OwnedFd;

use verbcore_core::soft::Link;

use crate::fork::CloseInChild;

pub(crate) struct OpenLink {
    /// The link's own socket.
    pub inherited: CloseInChild,
    pub link: Box<dyn Link + Send>,
    /// It is readable when packets wait.
    pub descriptor: OwnedFd,
}
