//! Reads the frames of pcap and pcapng, as a stream.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapReadError, PcapReader, PcapTsResolution};
use pcap_file::pcapng::blocks::{
    ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK, PACKET_BLOCK, SECTION_HEADER_BLOCK, SIMPLE_PACKET_BLOCK,
};
use pcap_file::pcapng::{Block, PcapNgReadError, PcapNgReader, PcapNgState};

use super::findings::Remark;

/// The reader keeps each interface's description until its section ends.
const MOST_INTERFACE_BYTES: u64 = 1 << 20;

/// Why a capture could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It has no bytes.
    #[error("it is empty")]
    Empty,
    /// It starts as gzip, zstd, xz or lz4 do.
    #[error("it is compressed; unpack it into `verbcore explain -`, as with zcat")]
    Compressed,
    /// It starts as neither format does.
    #[error("it is neither pcap nor pcapng; write one with `tcpdump -w FILE` or VERBCORE_PCAP=FILE")]
    NotACapture,
    /// Not even its header is whole.
    #[error("its file header is cut short or damaged")]
    BadHeader,
    /// The system could not read it.
    #[error(transparent)]
    Read(io::Error),
    /// A finding could not be reported.
    #[error(transparent)]
    Report(io::Error),
}

pub struct Frame<'a> {
    pub link: DataLink,
    /// `None` if the capture has only one.
    pub interface: Option<u32>,
    pub time: Duration,
    pub bytes: &'a [u8],
    /// How many more bytes it had on the wire.
    pub missing: usize,
}

/// It gets `None` for a frame whose record makes no sense.
type Visit<'a> = &'a mut dyn FnMut(Option<Frame<'_>>) -> io::Result<()>;

/// Returns why it stopped before the end, if it did.
pub fn read(mut input: impl Read, visit: Visit<'_>) -> Result<Option<Remark>, Error> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic).map_err(Error::Read)?;
    let whole = magic.as_slice().chain(input);
    match magic[..] {
        [] => Err(Error::Empty),
        [0x0a, 0x0d, 0x0d, 0x0a] => read_pcapng(whole, visit),
        [0xa1, 0xb2, 0xc3, 0xd4] | [0xa1, 0xb2, 0x3c, 0x4d] | [0xd4, 0xc3, 0xb2, 0xa1] | [0x4d, 0x3c, 0xb2, 0xa1] => {
            read_pcap(whole, visit)
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [0xfd, b'7', b'z', b'X'] | [0x04, 0x22, 0x4d, 0x18] => {
            Err(Error::Compressed)
        }
        _ => Err(Error::NotACapture),
    }
}

fn read_pcap(input: impl Read, visit: Visit<'_>) -> Result<Option<Remark>, Error> {
    let mut reader = PcapReader::new(input).map_err(|error| match error {
        PcapReadError::Io(error) if error.kind() != ErrorKind::UnexpectedEof => Error::Read(error),
        _ => Error::BadHeader,
    })?;
    let header = reader.header();
    // The upper bits say whether frames have their FCS.
    let link = DataLink::from(u32::from(header.datalink) & 0xffff);
    let tick = Duration::from_nanos(if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 });
    // Raw records, because a testbench's file may have a careless snap length or time.
    while let Some(record) = reader.next_raw_packet() {
        let record = match record {
            Ok(record) => record,
            Err(PcapReadError::Io(error)) => return why_it_ends(error, reader.into_inner()),
            Err(_) => return Ok(Some(Remark::DamagedFile)),
        };
        let time = Duration::from_secs(record.ts_sec.into()) + tick * record.ts_frac;
        let missing = record.orig_len.saturating_sub(record.incl_len) as usize;
        visit(Some(Frame { link, interface: None, time, bytes: &record.data, missing })).map_err(Error::Report)?;
    }
    Ok(None)
}

fn read_pcapng(input: impl Read, visit: Visit<'_>) -> Result<Option<Remark>, Error> {
    let mut reader = PcapNgReader::new(input).map_err(|error| match error {
        PcapNgReadError::Io(error) if error.kind() != ErrorKind::UnexpectedEof => Error::Read(error),
        _ => Error::BadHeader,
    })?;
    let mut interface_bytes = 0;
    while let Some(block) = reader.next_raw_block() {
        let (block, state) = match block {
            Ok(block) => block,
            Err(PcapNgReadError::Io(error)) => return why_it_ends(error, reader.into_inner()),
            Err(_) => return Ok(Some(Remark::DamagedFile)),
        };
        match block.type_ {
            SECTION_HEADER_BLOCK => interface_bytes = 0,
            INTERFACE_DESCRIPTION_BLOCK => interface_bytes += u64::from(block.initial_len),
            ENHANCED_PACKET_BLOCK | SIMPLE_PACKET_BLOCK | PACKET_BLOCK => {
                let block = block.try_into_block(state).ok();
                visit(block.as_ref().and_then(|block| frame_of(block, state))).map_err(Error::Report)?;
            }
            _ => {}
        }
        if interface_bytes > MOST_INTERFACE_BYTES {
            return Ok(Some(Remark::DamagedFile));
        }
    }
    Ok(None)
}

fn frame_of<'a>(block: &'a Block<'_>, state: &PcapNgState) -> Option<Frame<'a>> {
    let (interface, time, length, bytes) = match block {
        Block::EnhancedPacket(packet) => (packet.interface_id, packet.timestamp, packet.original_len, &packet.data[..]),
        Block::Packet(packet) => (packet.interface_id.into(), packet.timestamp, packet.original_len, &packet.data[..]),
        Block::SimplePacket(packet) => {
            // Only the snap length tells its bytes from the block's padding.
            let snap_length = Some(state.interfaces().first()?.snaplen).filter(|length| *length > 0);
            let captured = packet.original_len.min(snap_length.unwrap_or(u32::MAX)) as usize;
            (0, Duration::ZERO, packet.original_len, packet.data.get(..captured)?)
        }
        _ => return None,
    };
    Some(Frame {
        link: state.interfaces().get(interface as usize)?.linktype,
        interface: (state.interfaces().len() > 1).then_some(interface),
        time,
        bytes,
        missing: (length as usize).saturating_sub(bytes.len()),
    })
}

/// The readers give the same error for a cut file and for a record that claims more than their 8 MB.
fn why_it_ends(error: io::Error, mut rest: impl Read) -> Result<Option<Remark>, Error> {
    if error.kind() != ErrorKind::UnexpectedEof {
        return Err(Error::Read(error));
    }
    let has_more = rest.read(&mut [0]).map_err(Error::Read)? > 0;
    Ok(Some(if has_more { Remark::DamagedFile } else { Remark::CutFile }))
}
