//! Messages that Linux sent. The expected fields are those that Wireshark shows.

use std::fs::File;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use verbcore_core::connect::cm::EventKind;
use verbcore_core::types::{Mtu, Psn, Qpn};
use verbcore_core::wire::cm::{Body, IpHeader, LENGTH, Message, Request, Subject};
use verbcore_core::wire::{Datagram, Packet};

use crate::network::*;

fn datagrams(name: &str) -> Vec<[u8; LENGTH]> {
    let file = File::open(format!("{}/tests/captures/v4-cm-{name}.pcap", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut reader = PcapReader::new(file).unwrap();
    let frames: Vec<_> = std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data().to_vec())).collect();
    let packets = frames.iter().map(|frame| Packet::parse(Datagram::parse(&frame[14..]).unwrap().payload).unwrap());
    let on_qp1 = packets.filter(|packet| packet.headers.bth.destination == Qpn::MANAGEMENT);
    on_qp1.map(|packet| packet.payload.try_into().unwrap()).collect()
}

#[test]
fn every_message_is_emitted_again_byte_for_byte() {
    let all = [datagrams("rping"), datagrams("reject"), datagrams("sidr-udaddy")].concat();
    assert_eq!(all.len(), 9);
    for bytes in all {
        let (message, mut again) = (Message::parse(&bytes).unwrap(), [0xa5; LENGTH]);
        message.emit(&bytes[LENGTH - message.body.data_room()..], &mut again);
        assert_eq!(again, bytes, "{message:?}");
    }
}

#[test]
fn the_fields_are_wiresharks() {
    let bodies = |name| datagrams(name).iter().map(|bytes| Message::parse(bytes).unwrap().body).collect::<Vec<_>>();
    let [Body::Request(request), Body::Reply(reply), Body::Ready, Body::Disconnect(qpn), Body::Disconnected] =
        bodies("rping")[..]
    else {
        panic!("{:?}", bodies("rping"))
    };
    assert_eq!((request.service, request.qpn, qpn), (Request::service_of(7174), Qpn::new(0x19), Qpn::new(0x19)));
    assert_eq!((request.starting_psn, reply.starting_psn), (Psn::new(0xfc_5083), Psn::new(0x90_f403)));
    assert_eq!((request.mtu, request.ack_timeout, request.retry_count), (Some(Mtu::B4096), 0x13, 7));
    assert_eq!((request.local_timeout, request.max_retries, request.hop_limit), (0x14, 15, 64));
    let [source, destination] = ["192.0.2.3", "192.0.2.2"].map(|address| address.parse().unwrap());
    assert_eq!(request.ip, Some(IpHeader { source_port: 0xb85f, source, destination }));
    assert_eq!((reply.node_guid, reply.ack_delay, reply.rnr_retry), (0xff_fe00_0002, 15, 7));
    assert_eq!(bodies("reject")[1], Body::Reject { subject: Subject::Request, reason: 8, detail_length: 0, detail: 0 });
}

#[test]
fn datagram_service_lookups_are_not_taken_for_connections() {
    let parsed: Vec<_> = datagrams("sidr-udaddy").iter().map(|bytes| Message::parse(bytes).unwrap().body).collect();
    let [Body::ServiceRequest(request), Body::ServiceReply(reply)] = parsed[..] else { panic!("{parsed:?}") };
    assert_eq!((request.service, reply.service), (0x0111_1c06, 0x0111_1c06));
    assert_eq!((reply.qpn, reply.qkey.0), (Qpn::new(0x1a), 0x0123_4567));
}

fn answer_to(request: &[u8; LENGTH], node: Node) -> Network {
    let frame = Frame::management("192.0.2.3".parse().unwrap(), node.gid, request);
    let mut network = Network::of([node]);
    network.deliver(&frame);
    network.run(Duration::ZERO);
    network
}

#[test]
fn a_port_without_a_listener_gets_the_bytes_that_linux_sends() {
    let [request, rejection] = datagrams("reject")[..] else { panic!() };
    let network = answer_to(&request, Node::new("192.0.2.2", 4791, |_| {}));
    assert_eq!(network.sent.iter().map(Frame::payload).collect::<Vec<_>>(), [Some(rejection)]);
}

/// In the capture, the listener's first packet has the PSN from the caller's REQ.
#[test]
fn the_listener_starts_with_the_psn_that_the_caller_names() {
    let mut network = answer_to(&datagrams("rping")[0], Node::listener("192.0.2.2", 4791));
    let Body::Reply(reply) = network.sent[0].message().unwrap().body else { panic!() };
    let id = network.nodes[0].events[0].0;
    let EventKind::Connected(agreement) = network.nodes[0].manager.confirm(id).unwrap().kind else { panic!() };
    assert_eq!((agreement.local.psn, agreement.peer.psn), (Psn::new(0xfc_5083), reply.starting_psn));
    assert_eq!((agreement.peer.udp_port, agreement.peer.receive_buffer, agreement.max_rd_atomic), (4791, None, 1));
}
