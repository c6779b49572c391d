//! Finds the faults in a capture of RoCEv2, in one pass and in bounded memory.
//!
//! A frame goes through `file`, `link` and `udp`, and `segments` cuts it into packets. `icrc` and `packet` check
//! each by itself, and `flow` checks it against those before it.

mod copies;
mod file;
mod findings;
mod flow;
mod flows;
mod icrc;
mod link;
mod packet;
mod recent;
mod segments;
mod sequence;
mod udp;

use std::collections::BTreeMap;
use std::io::{self, Read};

use copies::Copies;
pub use file::Error;
use file::Frame;
pub use findings::{Code, Finding, Note};
use findings::{Findings, Remark};
pub use flow::FlowSummary;
use flows::Flows;
use link::{Contents, Tap};
use packet::Head;
use segments::Segment;
use udp::Udp;
use verbcore_core::types::{ProcessSlot, ROCE_UDP_PORT};

/// What the user may choose.
#[derive(Clone, Debug)]
pub struct Settings {
    /// UDP ports, beside 4791, on which every datagram is meant to be RoCEv2.
    pub ports: Vec<u16>,
    /// How many findings of each code are reported. The rest are only counted.
    pub limit: u64,
}

/// All that is known at the end of a capture.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Summary {
    /// The file's records, of any protocol.
    pub frames: u64,
    /// The RoCEv2 packets in them, without the capture's own copies.
    pub packets: u64,
    /// How many faults of each code there are.
    pub faults: BTreeMap<Code, u64>,
    /// How many frames are not RoCEv2, by what they are.
    pub skipped: BTreeMap<&'static str, u64>,
    /// What is worth knowing, and is no fault.
    pub notes: Vec<Note>,
    /// In the order of their first frames.
    pub flows: Vec<FlowSummary>,
}

/// Reads pcap or pcapng, and gives each fault to `report` as soon as it is found.
pub fn explain(
    input: impl Read,
    settings: &Settings,
    mut report: impl FnMut(Finding) -> io::Result<()>,
) -> Result<Summary, Error> {
    let mut analysis = Analysis {
        ports: &settings.ports,
        findings: Findings::new(settings.limit),
        copies: Copies::default(),
        flows: Flows::default(),
        packets: 0,
        skipped: BTreeMap::new(),
    };
    let early_end = file::read(input, &mut |frame| {
        analysis.findings.frame += 1;
        match frame {
            Some(frame) => analysis.check_frame(&frame),
            None => analysis.skip_unreadable_frame(),
        }
        analysis.findings.take().try_for_each(&mut report)
    })?;
    let Analysis { mut findings, flows, packets, skipped, .. } = analysis;
    let frames = findings.frame;
    if let Some(remark) = early_end {
        findings.frame += 1;
        findings.note(remark);
    }
    let (faults, notes) = findings.finish();
    Ok(Summary { frames, packets, faults, skipped, notes, flows: flows.finish() })
}

struct Analysis<'a> {
    ports: &'a [u16],
    findings: Findings,
    copies: Copies,
    flows: Flows,
    packets: u64,
    skipped: BTreeMap<&'static str, u64>,
}

impl Analysis<'_> {
    fn skip(&mut self, what: &'static str) {
        *self.skipped.entry(what).or_default() += 1;
    }

    fn skip_unreadable_frame(&mut self) {
        self.findings.note(Remark::UnreadableFrame);
        self.flows.hide_packets_in(self.findings.frame);
    }

    fn check_frame(&mut self, frame: &Frame<'_>) {
        if frame.missing > 0 {
            self.findings.note(Remark::SnapLength);
        }
        let (ip_packet, tap) = match link::open(frame) {
            Contents::Ip(ip_packet, tap) => (ip_packet, tap),
            Contents::RoceV1 => return self.findings.note(Remark::RoceV1),
            Contents::UnknownLink => return self.findings.note(Remark::UnknownLink),
            Contents::Other => return self.skip("with an EtherType other than IP's"),
        };
        let Some(udp) = Udp::parse(ip_packet, frame.missing) else { return self.skip(udp::what_else(ip_packet)) };
        if is_between_drop_ins(&udp) {
            return self.findings.note(Remark::DropIn);
        }
        if !self.is_roce(&udp) {
            return self.skip("of other UDP; if that is meant as RoCEv2, give its --port");
        }
        // A socket would have a checksum, and verbcore's own file is raw IP.
        if udp.envelope.destination_port != ROCE_UDP_PORT && udp.envelope.udp_checksum == 0 && tap != Tap::RawIp {
            self.findings.note(Remark::OtherPort);
        }
        let mut hides_packets = false;
        for segment in segments::split(&udp) {
            hides_packets |= segment.hides_packets;
            if self.copies.is_copy(&segment, tap, frame.time) {
                self.findings.note(Remark::Copy);
            } else {
                self.check_packet(&udp, &segment);
            }
        }
        if hides_packets {
            self.flows.hide_packets_in(self.findings.frame);
        }
    }

    /// The software device uses any port, so there the BTH must tell.
    fn is_roce(&self, udp: &Udp<'_>) -> bool {
        let is_named = |port| port == ROCE_UDP_PORT || self.ports.contains(&port);
        is_named(udp.envelope.destination_port)
            || is_named(udp.envelope.source_port)
            || Head::read(udp.payload).is_some_and(|head| head.is_typical() || self.flows.has(&udp.envelope, &head))
    }

    fn check_packet(&mut self, udp: &Udp<'_>, segment: &Segment<'_>) {
        let (findings, head) = (&mut self.findings, Head::read(segment.bytes));
        self.packets += 1;
        findings.start_packet(&udp.envelope, head.as_ref().map(|head| &head.headers.bth));
        if segment.index == 0 {
            udp.check(segment.length == udp.length, findings);
        } else if segment.index == 1 {
            findings.note(Remark::Coalesced);
        }
        let Some(head) = head else { return packet::check_without_bth(segment, findings) };
        let is_damaged = segment.icrc.is_some_and(|verdict| !icrc::check(verdict, segment, &head, findings));
        let packet = packet::check(head, segment, findings);
        self.flows.follow(&udp.envelope, &packet, is_damaged, findings);
    }
}

/// The greetings of `verbcore run`, and the packets that its forwarder passes on with their IP headers.
fn is_between_drop_ins(udp: &Udp<'_>) -> bool {
    let is_greeting = udp.length == 12 && udp.payload.starts_with(b"\xffvc");
    let is_forwarded = udp.envelope.source == udp.envelope.destination
        && ProcessSlot::of_udp_port(udp.envelope.destination_port).is_some()
        && Udp::parse(udp.payload, 0).is_some();
    is_greeting || is_forwarded
}
