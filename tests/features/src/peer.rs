//! A peer asks for what is left out.

use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::Access;
use verbcore_core::soft::{Frames, Limits};
use verbcore_core::types::{Gid, Instant, PortNumber, Psn, QKey, Qpn, RemoteAddress, Transport};
use verbcore_core::verbs::{Device, QpSpec};
use verbcore_core::wire::{
    AtomicEth, Bth, Datagram, Deth, Envelope, Headers, NakCode, Opcode, Packet, Reth, Syndrome, portable_crc32,
};

use crate::IS_READ;
use crate::cable::{Controller, controllers, memory, open, source};

const MACS: [u8; 12] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];
const NAK: Option<Syndrome> = Some(Syndrome::Nak(NakCode::InvalidRequest));

fn send(controller: &mut Controller, parts: &[&[u8]]) {
    let frame = parts.concat();
    controller.send_buffer().unwrap()[..frame.len()].copy_from_slice(&frame);
    controller.send(frame.len());
}

/// What a connected board sends back for one packet.
fn answers(opcode: u8, fill: impl FnOnce(&mut Headers, RemoteAddress)) -> Vec<(Option<Syndrome>, Vec<u8>)> {
    let [own, mut peer] = controllers();
    let mut board = open(own, 1, Limits::new(1, 2), "192.0.2.1/24".parse().unwrap()).unwrap();
    let (pd, cq) = (board.create_pd().unwrap(), board.create_cq(4).unwrap());
    let mut options = ConnectOptions::default();
    options.access = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    let mr = board.register(pd, memory(8), options.access | Access::LOCAL_WRITE).unwrap();
    board.write_region(mr, 0, b"contents").unwrap();
    let qp = board.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 2)).unwrap();
    let near = Endpoint::describe(&board, qp, PortNumber::FIRST, source(&board), Psn::new(0), &options).unwrap();
    let mut far = near;
    (far.source.gid, far.max_rd_atomic) = (Gid::from(std::net::Ipv4Addr::new(192, 0, 2, 2)), 1);
    establish(&mut board, qp, &negotiate(&near, &far).unwrap(), &options).unwrap();

    let arp_request = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1];
    send(&mut peer, &[&MACS, &arp_request, &MACS[6..], &[192, 0, 2, 2], &[0; 6], &[192, 0, 2, 1]]);
    let mut headers = Headers::new(Bth::new(Opcode(opcode), near.qpn, far.psn));
    fill(&mut headers, board.region(mr).unwrap().remote);
    let (envelope, mut ip_and_udp, mut packet) = (Envelope::new(far.source.gid, near.source.gid), [0; 28], [0; 64]);
    let length = Packet { headers, payload: &[] }.emit(&envelope, portable_crc32, &mut packet).unwrap();
    envelope.emit(length, &mut ip_and_udp).unwrap();
    send(&mut peer, &[&MACS, &[0x08, 0x00], &ip_and_udp, &packet[..length]]);
    (0..3).for_each(|turn| _ = board.progress(Instant::from_nanos(turn)));

    let frames = std::iter::from_fn(|| peer.receive().map(<[u8]>::to_vec));
    let answer = |frame: Vec<u8>| {
        let packet = Packet::parse(Datagram::parse(&frame[14..]).ok()?.payload).unwrap();
        Some((packet.headers.aeth.map(|aeth| aeth.syndrome), packet.payload.to_vec()))
    };
    frames.filter_map(answer).collect()
}

#[test]
fn a_read_is_answered_or_gets_a_nak() {
    let [(syndrome, data)] = &answers(0x0c, |headers, remote| headers.reth = Some(Reth { remote, length: 8 }))[..]
    else {
        panic!("there is not one answer");
    };
    assert_eq!((*syndrome == NAK, &data[..]), if IS_READ { (false, &b"contents"[..]) } else { (true, &[][..]) });
}

#[test]
fn an_atomic_gets_a_nak() {
    let fetch_add = |headers: &mut Headers, remote| {
        headers.atomic = Some(AtomicEth { remote, swap_or_add: 1, compare: 0 });
    };
    assert_eq!(answers(0x14, fetch_add), [(NAK, Vec::new())]);
}

#[test]
fn another_transport_is_dropped() {
    assert_eq!(answers(0x24, |_, _| ()), []);
    assert_eq!(answers(0x64, |headers, _| headers.deth = Some(Deth { qkey: QKey(1), source: Qpn::new(2) })), []);
}
