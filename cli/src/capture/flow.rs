//! The packets from one address to one queue pair.

use std::net::IpAddr;

use serde::Serialize;
use verbcore_core::types::{Gid, MAX_MESSAGE, Mtu, Qpn, Transport};
use verbcore_core::wire::{NakCode, Opcode, OpcodeInfo, PacketKind, Position, Syndrome};

use super::findings::{Code, Findings, Remark};
use super::packet::{Checked, Name};
use super::sequence::{Sequence, Step};

/// Between two verbcore ends, these zeros make a WRITE's other packets as long as its first.
const WRITE_FILLER: u32 = 16;

/// What went from one address to one queue pair. Messages and bytes that were sent again count once.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct FlowSummary {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub qpn: u32,
    pub transport: Option<String>,
    pub mtu: Option<u32>,
    pub first_frame: u64,
    pub last_frame: u64,
    pub packets: u64,
    pub faults: u64,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Traffic {
    /// Of payload.
    pub bytes: u64,
    pub sends: u64,
    pub writes: u64,
    pub reads: u64,
    pub read_responses: u64,
    pub atomics: u64,
    pub acks: u64,
    pub naks: u64,
    pub rnr_naks: u64,
    pub cnps: u64,
    pub retransmits: u64,
}

pub struct Flow {
    pub summary: FlowSummary,
    pub mtu: Option<Mtu>,
    /// That of the last full packet, if it differed.
    other_mtu: Option<Mtu>,
    transport: Option<Transport>,
    requests: Sequence,
    /// Its PSNs are those of the other direction's requests.
    read_data: Sequence,
    was_damaged: bool,
}

impl Flow {
    pub fn new((source, destination, qpn): (Gid, Gid, Qpn), frame: u64) -> Self {
        let summary = FlowSummary {
            source: source.to_ip(),
            destination: destination.to_ip(),
            qpn: qpn.get(),
            transport: None,
            mtu: None,
            first_frame: frame,
            last_frame: frame,
            packets: 0,
            faults: 0,
            traffic: Traffic::default(),
        };
        let (requests, read_data) = Default::default();
        Self { summary, mtu: None, other_mtu: None, transport: None, requests, read_data, was_damaged: false }
    }

    /// A packet may have passed that could not be followed.
    pub fn excuse_gap(&mut self) {
        self.requests.excuse_gap();
        self.read_data.excuse_gap();
    }

    /// Its queue pair serves a new connection.
    pub fn reconnect(&mut self) {
        (self.requests, self.read_data, self.mtu, self.transport) = Default::default();
    }

    /// `request` is there if a READ has asked for data from this packet on, with its length if that is known.
    pub fn follow(
        &mut self,
        packet: &Checked<'_>,
        is_damaged: bool,
        request: Option<Option<u32>>,
        findings: &mut Findings,
    ) {
        // One wrong ICRC is damage, which may be in a header. More in a row are the sender's way.
        let is_credible = !is_damaged || self.was_damaged;
        self.was_damaged = is_damaged;
        match packet.head.info {
            Some(info) if is_credible => self.follow_operation(packet, info, request, findings),
            None if packet.head.headers.bth.opcode == Opcode::CNP => self.summary.traffic.cnps += 1,
            Some(info) if info.kind != PacketKind::ReadRequest => {
                self.requests.excuse_one_packet();
                self.read_data.excuse_one_packet();
            }
            _ => self.excuse_gap(),
        }
        self.summary.packets += 1;
        self.summary.faults += findings.in_packet;
        self.summary.last_frame = findings.frame;
    }

    fn follow_operation(
        &mut self,
        packet: &Checked<'_>,
        info: OpcodeInfo,
        request: Option<Option<u32>>,
        findings: &mut Findings,
    ) {
        if let Some(former) = self.transport.filter(|former| *former != info.transport) {
            let transport = info.transport;
            findings.add(Code::BadOpcode, format_args!("its opcode is for {transport}, and those before for {former}"));
            return self.reconnect();
        }
        self.transport = Some(info.transport);
        let headers = &packet.head.headers;
        if let Some(aeth) = headers.aeth {
            self.check_syndrome(aeth.syndrome, info, findings);
        }
        let mut total = headers.reth.map(|reth| reth.length);
        if let Some(length) = total.take_if(|length| *length > MAX_MESSAGE) {
            findings.add(Code::BadLength, format_args!("its RETH has the length {length}, and the limit is 2^31"));
        }
        let length = packet.length.and_then(|length| self.check_size(packet, length, info, findings));
        let step = Step { psn: headers.bth.psn, info, length, total, pad: packet.head.pad };
        let is_new = match info.kind {
            _ if info.transport == Transport::Ud => true,
            PacketKind::Acknowledge | PacketKind::AtomicAcknowledge => return,
            PacketKind::ReadResponse => {
                self.read_data.follow_read_data(Step { total: request.flatten(), ..step }, request.is_some(), findings)
            }
            _ => self.requests.follow_request(step, self.mtu, findings),
        };
        let traffic = &mut self.summary.traffic;
        if !is_new {
            return traffic.retransmits += 1;
        }
        traffic.bytes += u64::from(length.unwrap_or(0));
        *match info.kind {
            PacketKind::Send => &mut traffic.sends,
            PacketKind::Write => &mut traffic.writes,
            PacketKind::ReadRequest => &mut traffic.reads,
            PacketKind::ReadResponse => &mut traffic.read_responses,
            _ => &mut traffic.atomics,
        } += u64::from(info.position.ends());
    }

    fn check_syndrome(&mut self, syndrome: Syndrome, info: OpcodeInfo, findings: &mut Findings) {
        let traffic = &mut self.summary.traffic;
        let meaning = match syndrome {
            Syndrome::Ack(_) => return traffic.acks += u64::from(!info.kind.has_payload()),
            Syndrome::ReceiverNotReady(timer) => {
                traffic.rnr_naks += 1;
                let wait = timer.duration();
                return findings.add(Code::Rnr, format_args!("RNR NAK: no receive is posted; resend after {wait:?}"));
            }
            Syndrome::Nak(NakCode::Sequence) => {
                "sequence error: the responder expects this PSN, so a packet was lost or the first PSNs differ"
            }
            Syndrome::Nak(NakCode::InvalidRequest) => {
                "invalid request: a wrong opcode order, length, MTU or alignment, a SEND longer than its receive, \
                 or an operation that the queue pair does not allow"
            }
            Syndrome::Nak(NakCode::RemoteAccess) => "remote access error: a wrong rkey, range or right",
            Syndrome::Nak(NakCode::RemoteOperation) => "remote operation error: the responder itself has failed",
            _ => "a syndrome that means nothing to RC",
        };
        traffic.naks += 1;
        findings.add(Code::Nak, format_args!("NAK {:#04x}, {meaning}", syndrome.to_byte()));
    }

    /// Returns the length without any filler, if it suits the MTU.
    fn check_size(
        &mut self,
        packet: &Checked<'_>,
        mut length: u32,
        info: OpcodeInfo,
        findings: &mut Findings,
    ) -> Option<u32> {
        if self.has_filler(packet, length, info) {
            findings.note(Remark::WriteFiller);
            length -= WRITE_FILLER;
        }
        let (name, most) = (Name(info), self.mtu.unwrap_or(Mtu::B4096));
        let rule = match (info.position, Mtu::from_bytes(length)) {
            (Position::Last, _) if length == 0 => "a message that fills its packets has no empty one after them".into(),
            (Position::Last | Position::Only, _) if length > most.bytes() => format!("the MTU is at most {most}"),
            (Position::Last | Position::Only, _) => return Some(length),
            (_, None) => "it must have exactly one MTU: 256, 512, 1024, 2048 or 4096".into(),
            // With two alike, the flow's first packet was the odd one.
            (_, mtu) if self.mtu.is_none() || mtu == self.mtu || mtu == self.other_mtu => {
                (self.mtu, self.other_mtu) = (mtu, None);
                return Some(length);
            }
            (_, mtu) => {
                self.other_mtu = mtu;
                format!("the packets before it show an MTU of {most}")
            }
        };
        findings.add(Code::BadLength, format_args!("this {name} has {length} bytes of payload, but {rule}"));
        None
    }

    fn has_filler(&self, packet: &Checked<'_>, length: u32, info: OpcodeInfo) -> bool {
        let Some(mtu) = length.checked_sub(WRITE_FILLER).and_then(Mtu::from_bytes) else { return false };
        (info.kind, info.position.starts(), info.immediate) == (PacketKind::Write, false, false)
            && self.mtu.is_none_or(|known| known == mtu)
            && packet.payload.iter().skip(mtu.bytes() as usize).all(|byte| *byte == 0)
    }

    pub fn finish(self) -> FlowSummary {
        let transport = self.transport.map(|transport| transport.to_string());
        FlowSummary { transport, mtu: self.mtu.map(Mtu::bytes), ..self.summary }
    }
}
