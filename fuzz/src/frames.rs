//! Ethernet, ARP and neighbour discovery, reached through a device on an `EthernetLink`.
//!
//! An input is a byte of settings, and then records: a control byte, a length and a frame.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::soft::{EthernetConfig, EthernetLink, Frames, Limits, SoftConfig, SoftDevice};
use verbcore_core::types::{Cidr, GidSlot, Instant, PortNumber, Psn, QKey, Qpn, Transport};
use verbcore_core::verbs::{Completion, Destination, Device, Payload, QpSpec, RecvRequest, SendRequest, Status};
use verbcore_core::wire::{Bth, Deth, Headers, MacAddress, Opcode, Packet, PacketKind, Position};
use verbcore_sim::{Violation, allocate};

use crate::Corpus;
use crate::wire::{in_ip, repaired_ip};

pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const PEER_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
pub const PEER_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
pub const PEER_QPN: Qpn = Qpn::new(9);
const OWN_MAC: MacAddress = MacAddress([2, 0, 0, 0, 0, 1]);
const PEER_MAC: MacAddress = MacAddress([2, 0, 0, 0, 0, 2]);
const MTU: usize = 400;
const VLAN_TAG: [u8; 4] = [0x81, 0, 0, 5];
/// What the driver's buffer holds before a frame is built in it.
const STALE: u8 = 0xa7;

// The bits of a control byte. The top three choose how much time passes.
const SEND_V4: u8 = 1;
const SEND_V6: u8 = 2;
const DRIVER_FULL: u8 = 4;
const UNREPAIRED: u8 = 8;
const MILLISECONDS: [u64; 8] = [0, 1, 10, 100, 500, 2000, 10_000, 100_000];

struct Driver {
    arriving: Option<Vec<u8>>,
    buffer: Vec<u8>,
    is_full: bool,
    is_tagged: bool,
}

impl Frames for Driver {
    fn mtu(&self) -> u32 {
        MTU as u32
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.buffer = self.arriving.take()?;
        Some(&self.buffer)
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        self.buffer = vec![STALE; MTU + 18];
        (!self.is_full).then_some(&mut self.buffer)
    }

    fn send(&mut self, length: usize) {
        let frame = &self.buffer[..length];
        assert!(!self.is_full && length >= 60 && frame[6..12] == OWN_MAC.0, "a wrong frame: {frame:02x?}");
        assert_eq!(frame[12..16] == VLAN_TAG, self.is_tagged);
        assert!(length > 60 || frame[59] != STALE, "the padding leaks an earlier frame");
    }
}

pub fn check(bytes: &[u8]) {
    run(bytes).unwrap_or_else(|violation| panic!("{violation}"));
}

/// Returns how many datagrams were received.
fn run(bytes: &[u8]) -> Result<usize, Violation> {
    let Some((settings, mut records)) = bytes.split_first() else { return Ok(0) };
    let mut config = EthernetConfig::new(OWN_MAC, format!("{OWN_V4}/24").parse()?);
    (config.second_address, config.vlan) = (Cidr::new(OWN_V6.into(), 64), (settings & 1 == 1).then_some(5));
    let driver = Driver { arriving: None, buffer: Vec::new(), is_full: false, is_tagged: config.vlan.is_some() };
    let link = EthernetLink::new(driver, &config, vec![0; (MTU + 18) << (settings >> 1 & 1)])?;
    let mut limits = Limits::new(1, 4);
    limits.ahs = 2;
    let storage = allocate(&vec![0; limits.storage_size()]);
    let mut device = SoftDevice::in_memory(storage, &SoftConfig::new(limits, [0; 16]), link)?;

    let (pd, cq) = (device.create_pd()?, device.create_cq(8)?);
    let mr = device.register(pd, allocate(&[0; MTU]), Access::LOCAL_WRITE)?;
    // QP1 has a number and a key that an input can know.
    let mut spec = QpSpec::new(Transport::Ud, pd, cq, 4);
    spec.management = true;
    let qp = device.create_qp(&spec)?;
    let init = QpAttrs::init_ud(PortNumber::FIRST, 0, QKey::MANAGEMENT);
    [init, QpAttrs::to(QpState::Rtr), QpAttrs::rts(Psn::new(0))]
        .iter()
        .try_for_each(|step| device.modify_qp(qp, step))?;
    let mut route = |index, own: IpAddr, peer: IpAddr| {
        let ah = device.create_ah(pd, &Path::new(GidSlot::new(index, own.into()), peer.into()));
        ah.map(|ah| Destination { ah, qpn: PEER_QPN, qkey: QKey::MANAGEMENT })
    };
    let routes =
        [(SEND_V4, route(0, OWN_V4.into(), PEER_V4.into())?), (SEND_V6, route(1, OWN_V6.into(), PEER_V6.into())?)];
    let receive = [RecvRequest::new(0, mr.slice(0, MTU as u32))];
    device.post_recv(qp, &receive)?;

    let (mut now, mut frames, mut received) = (Instant::default(), 0, 0);
    while let [control, length, rest @ ..] = records {
        let frame;
        (frame, records) = rest.split_at(rest.len().min((*length).into()));
        for (_, to) in routes.iter().filter(|(bit, _)| control & bit != 0) {
            // The queue is full while a neighbour is being asked for.
            let _ = device.post_send(qp, &[SendRequest::send(1, Payload::EMPTY).to(*to)]);
        }
        let driver = device.link_mut().frames_mut();
        driver.arriving = Some(if control & UNREPAIRED == 0 { repaired(frame) } else { frame.to_vec() });
        driver.is_full = control & DRIVER_FULL != 0;
        (now, frames) = (now + Duration::from_millis(MILLISECONDS[usize::from(control >> 5)]), frames + 1);
        device.progress(now);

        let mut done = [Completion::default(); 8];
        let count = device.poll_cq(cq, &mut done)?;
        assert!(done.iter().all(|completion| completion.status == Status::Success), "no frame may fail a request");
        if done[..count].iter().any(|completion| completion.id == 0) {
            received += 1;
            device.post_recv(qp, &receive)?;
        }
    }
    let (dropped, packets) = (device.link().counters(), device.counters().unwrap_or_default().packets_received);
    assert!(
        dropped.malformed + dropped.unrelated + dropped.address_conflicts + packets <= frames,
        "a frame counts once"
    );
    Ok(received)
}

fn repaired(frame: &[u8]) -> Vec<u8> {
    let header = if frame.get(12..14) == Some(&VLAN_TAG[..2]) { 18 } else { 14 };
    let (header, payload) = frame.split_at(header.min(frame.len()));
    [header, &repaired_ip(payload)].concat()
}

/// With and without a VLAN: the peer answers, asks, and sends a datagram, in both IP families.
pub fn conversations() -> Corpus {
    const ARP: [u8; 2] = [8, 6];
    const IPV4: [u8; 2] = [8, 0];
    const IPV6: [u8; 2] = [0x86, 0xdd];
    let arp = |operation| {
        [&[0, 1, 8, 0, 6, 4, 0, operation], &PEER_MAC.0[..], &PEER_V4.octets(), &OWN_MAC.0, &OWN_V4.octets()].concat()
    };
    let discovery = |kind, flags, target: Ipv6Addr, option| {
        let header = [&[0x60, 0, 0, 0, 0, 32, 58, 255][..], &PEER_V6.octets(), &OWN_V6.octets()].concat();
        [&header[..], &[kind, 0, 0, 0, flags, 0, 0, 0], &target.octets(), &[option, 1], &PEER_MAC.0].concat()
    };
    let opcode = Opcode::new(Transport::Ud, PacketKind::Send, Position::Only, false);
    let mut headers = Headers::new(Bth::new(opcode, Qpn::MANAGEMENT, Psn::new(0)));
    headers.deth = Some(Deth { qkey: QKey::MANAGEMENT, source: PEER_QPN });
    let datagram = Packet { headers, payload: b"hello" };
    let v4 = [(ARP, arp(2)), (ARP, arp(1)), (IPV4, in_ip(&datagram, PEER_V4.into(), OWN_V4.into()))];
    let v6 = [
        discovery(136, 0x60, PEER_V6, 2),
        discovery(135, 0, OWN_V6, 1),
        in_ip(&datagram, PEER_V6.into(), OWN_V6.into()),
    ];

    let mut corpus = Corpus::new();
    for (control, messages) in [(SEND_V4, v4), (SEND_V6, v6.map(|packet| (IPV6, packet)))] {
        for tag in [&[][..], &VLAN_TAG] {
            let mut input = vec![u8::from(!tag.is_empty()), control, 0];
            for (ether_type, payload) in &messages {
                let frame = [&OWN_MAC.0, &PEER_MAC.0, tag, ether_type, payload].concat();
                input.extend([control, frame.len() as u8].into_iter().chain(frame));
            }
            assert_eq!(run(&input), Ok(1), "a seed gets its datagram through every layer");
            corpus.push(input);
        }
    }
    corpus
}
