//! Chooses the UDP link that this system can run.

use std::io;
use std::net::UdpSocket;

use verbcore_core::soft::Link;
use verbcore_core::types::{GidEntry, Port};

use super::OpenLink;
use super::plain_udp::PlainUdp;
use super::socket::{self, Claim};
use crate::fork::CloseInChild;
use crate::{Error, Options, Result};

pub(crate) fn open(options: &Options, claim: Claim) -> Result<OpenLink> {
    let (socket, port, entry) = socket::bind(options, claim)?;
    let set_up = || Error::io("set up the software device's socket");
    let (descriptor, inherited) = (socket.try_clone().map_err(set_up())?.into(), CloseInChild::new(&socket));
    Ok(OpenLink { inherited, link: link_on(socket, port, entry, options).map_err(set_up())?, descriptor })
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn link_on(socket: UdpSocket, port: Port, entry: GidEntry, options: &Options) -> io::Result<Box<dyn Link + Send>> {
    #[cfg(target_os = "linux")]
    {
        verbcore_linux::prepare_socket(&socket)?;
        if options.batching {
            return Ok(Box::new(verbcore_linux::BatchedUdp::new(
                socket,
                port,
                entry,
                crc32,
                super::plain_udp::report,
            )?));
        }
    }
    #[cfg(target_os = "macos")]
    crate::os::forbid_fragments(&socket)?;
    Ok(Box::new(PlainUdp::new(socket, port, entry)?))
}

/// It uses the processor's carry-less multiply or CRC instructions, if it finds them at run time.
pub fn crc32(so_far: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    hasher.update(bytes);
    hasher.finalize()
}
