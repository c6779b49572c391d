//! Takes a real capture apart, and puts it together again.

use std::path::PathBuf;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapReader, PcapWriter};
use verbcore::internal::crc32;
use verbcore_cli::capture::{Code, Error, Finding, Settings, Summary, explain};
use verbcore_core::wire::{Datagram, Envelope, Headers, Packet};

pub const ETHERNET: usize = 14;

pub fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../core/tests/captures")
}

pub fn file(name: &str) -> Vec<u8> {
    std::fs::read(folder().join(name).with_extension("pcap")).unwrap()
}

/// One frame of a capture.
#[derive(Clone)]
pub struct Frame {
    pub envelope: Envelope,
    /// The UDP payload.
    pub bytes: Vec<u8>,
}

pub fn frames(name: &str) -> Vec<Frame> {
    let frame = |record: PcapPacket<'_>| {
        let datagram = Datagram::parse(&record.data()[ETHERNET..]).unwrap();
        Frame { envelope: datagram.envelope, bytes: datagram.payload.into() }
    };
    PcapReader::new(&file(name)[..]).unwrap().into_iter().map(|record| frame(record.unwrap())).collect()
}

impl Frame {
    pub fn seal(&mut self) {
        self.envelope.seal(crc32, &mut self.bytes).unwrap();
    }

    /// Changes the bytes before the ICRC, which stays right.
    pub fn edit_bytes(&mut self, edit: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.truncate(self.bytes.len() - 4);
        edit(&mut self.bytes);
        self.bytes.extend([0; 4]);
        self.seal();
    }

    /// Changes the headers and the payload. The pad and the ICRC stay right.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Headers, &mut Vec<u8>)) {
        let Packet { mut headers, payload } = Packet::parse(&self.bytes).unwrap();
        let (mut payload, mut bytes) = (payload.to_vec(), vec![0; 9000]);
        edit(&mut headers, &mut payload);
        let length = Packet { headers, payload: &payload }.emit(&self.envelope, crc32, &mut bytes).unwrap();
        self.bytes = bytes[..length].into();
    }

    pub fn ip(&self) -> Vec<u8> {
        let mut headers = vec![0; self.envelope.length()];
        self.envelope.emit(self.bytes.len(), &mut headers).unwrap();
        [headers, self.bytes.clone()].concat()
    }

    pub fn ether_type(&self) -> &'static [u8] {
        if self.envelope.is_ipv4() { &[0x08, 0x00] } else { &[0x86, 0xdd] }
    }

    pub fn ethernet(&self) -> Vec<u8> {
        [&[2; 12], self.ether_type(), &self.ip()].concat()
    }
}

/// The records are 10 µs apart.
pub fn pcap_with(header: PcapHeader, records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for (record, index) in records.into_iter().zip(0..) {
        let kept = &record[..record.len().min(header.snaplen as usize)];
        let time = Duration::from_micros(10 * index);
        writer.write_packet(&PcapPacket::new(time, record.len() as u32, kept).unwrap()).unwrap();
    }
    writer.into_inner()
}

pub fn pcap(datalink: DataLink, records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    pcap_with(PcapHeader { datalink, snaplen: 1 << 18, ..PcapHeader::default() }, records)
}

pub fn snapped(frames: &[Frame], snaplen: u32) -> Explained {
    read(&pcap_with(PcapHeader { snaplen, ..PcapHeader::default() }, frames.iter().map(Frame::ethernet)))
}

#[derive(Debug)]
pub struct Explained {
    pub findings: Vec<Finding>,
    pub summary: Summary,
}

pub fn try_read(file: &[u8], ports: &[u16]) -> Result<Explained, Error> {
    let mut findings = Vec::new();
    let summary = explain(file, &Settings { ports: ports.into(), limit: 100 }, |finding| {
        findings.push(finding);
        Ok(())
    })?;
    Ok(Explained { findings, summary })
}

pub fn read(file: &[u8]) -> Explained {
    try_read(file, &[]).unwrap()
}

pub fn check(frames: &[Frame]) -> Explained {
    read(&pcap(DataLink::ETHERNET, frames.iter().map(Frame::ethernet)))
}

/// A real capture with a change to one frame, counted from 1.
pub fn planted(name: &str, frame: usize, plant: impl FnOnce(&mut Frame)) -> Explained {
    let mut frames = frames(name);
    plant(&mut frames[frame - 1]);
    check(&frames)
}

impl Explained {
    pub fn faults(&self) -> Vec<(Code, u64)> {
        self.findings.iter().map(|finding| (finding.code, finding.frame)).collect()
    }

    pub fn notes(&self) -> Vec<&'static str> {
        self.summary.notes.iter().map(|note| note.code).collect()
    }

    #[track_caller]
    pub fn assert_clean(&self, packets: usize, notes: &[&str]) {
        let is_clean = self.findings.is_empty() && self.summary.faults.is_empty();
        assert!(is_clean && self.summary.packets == packets as u64 && self.notes() == notes, "{self:#?}");
    }

    #[track_caller]
    pub fn assert_only(&self, code: Code, frame: u64, words: &str) {
        let is_it = self.faults() == [(code, frame)] && self.findings[0].message.contains(words);
        assert!(is_it, "not {code} {words:?} in frame {frame}: {:#?}", self.findings);
    }
}
