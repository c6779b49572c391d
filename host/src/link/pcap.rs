//! Writes packets to a capture file.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use verbcore_core::soft::Transmit;
use verbcore_core::types::ROCE_UDP_PORT;
use verbcore_core::wire::{Datagram, Envelope, HiddenFields, MAX_PACKET};

use super::udp::crc32;
use crate::{Error, Result};

const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const VERSION_2_4: [u16; 2] = [2, 4];
const SNAP_LENGTH: u32 = 1 << 17;
/// Records start at the IP header.
const LINKTYPE_RAW: u32 = 101;

pub(crate) struct Capture {
    /// `None` after a failure. The traffic goes on.
    file: Option<BufWriter<File>>,
}

impl Capture {
    pub fn create(path: &Path) -> Result<Self> {
        let start = || {
            let mut file = BufWriter::with_capacity(1 << 18, claim(path)?);
            file.write_all(&NANOSECOND_MAGIC.to_ne_bytes())?;
            file.write_all(VERSION_2_4.map(u16::to_ne_bytes).as_flattened())?;
            file.write_all([0, 0, SNAP_LENGTH, LINKTYPE_RAW].map(u32::to_ne_bytes).as_flattened())?;
            file.flush().map(|()| file)
        };
        let file = start().map_err(Error::io(format_args!("write the capture file {path:?}")))?;
        Ok(Self { file: Some(file) })
    }

    pub fn record_received(&mut self, datagram: &Datagram<'_>, verified: Option<HiddenFields>) {
        self.write_with(|file| record_received(file, datagram, verified));
    }

    pub fn record_sent(&mut self, packet: &Transmit<'_>) {
        self.write_with(|file| {
            let (envelope, mut bytes) = (recognisable(packet.envelope()), [0; MAX_PACKET]);
            let length = packet.write(&envelope, &mut bytes).map_err(|_| io::ErrorKind::InvalidData)?;
            record(file, &envelope, &bytes[..length])
        });
    }

    /// The file is whole after every batch, so a program that is killed leaves a usable one.
    pub fn flush(&mut self) {
        self.write_with(Write::flush);
    }

    #[inline(never)]
    fn write_with(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Some(Err(error)) = self.file.as_mut().map(write) {
            note!(Warn, "the capture file ends here: {error}");
            self.file = None;
        }
    }
}

/// Ranks of one job inherit one name. The first takes it, and the others add their process id.
fn claim(wanted: &Path) -> io::Result<File> {
    let numbered = |count: u32| -> PathBuf {
        let extension = wanted.extension().map_or("pcap".into(), |extension| extension.to_string_lossy());
        wanted.with_extension(format!("{}-{count}.{extension}", std::process::id()))
    };
    for path in std::iter::once(wanted.to_owned()).chain((1..1000).map(numbered)) {
        // Opening a pipe that nobody reads would block.
        let file =
            File::options().write(true).create(true).truncate(false).custom_flags(libc::O_NONBLOCK).open(&path)?;
        if !file.metadata()?.is_file() {
            return Ok(file);
        }
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            note!(Info, "packets go to {path:?}");
            return file.set_len(0).map(|()| file);
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

/// Wireshark knows RoCEv2 by its port, so a packet with that at neither end is shown as sent to it.
fn recognisable(mut envelope: Envelope) -> Envelope {
    if envelope.source_port != ROCE_UDP_PORT {
        envelope.destination_port = ROCE_UDP_PORT;
    }
    envelope
}

fn record(file: &mut impl Write, envelope: &Envelope, packet: &[u8]) -> io::Result<()> {
    let mut headers = [0; Envelope::MAX_LENGTH];
    let headers_length = envelope.emit(packet.len(), &mut headers).map_err(|_| io::ErrorKind::InvalidData)?;
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let length = (headers_length + packet.len()) as u32;
    file.write_all([time.as_secs() as u32, time.subsec_nanos(), length, length].map(u32::to_ne_bytes).as_flattened())?;
    file.write_all(&headers[..headers_length])?;
    file.write_all(packet)
}

/// A packet's ICRC is right in the file if and only if the device took it for right.
fn record_received(file: &mut impl Write, datagram: &Datagram<'_>, verified: Option<HiddenFields>) -> io::Result<()> {
    let envelope = recognisable(datagram.envelope);
    let mut copy = [0; MAX_PACKET];
    let (Some(hidden), Some(copy)) = (verified, copy.get_mut(..datagram.payload.len())) else {
        return record(file, &envelope, datagram.payload);
    };
    let envelope = hidden.apply_to(&envelope);
    copy.copy_from_slice(datagram.payload);
    envelope.seal(crc32, copy).map_err(|_| io::ErrorKind::InvalidData)?;
    record(file, &envelope, copy)
}
