//! Checked RC data.

use crate::harness::*;

const LENGTH: usize = 10_001;

/// A WRITE, a SEND and a READ.
fn post_all(host: &mut Host, qp: Qp, remote: RemoteAddress) {
    let slice = |offset| host.mr.slice(offset, LENGTH as u32);
    let requests = [
        SendRequest::write(0, slice(1), remote.plus(20_000)),
        SendRequest::send(1, slice(2)),
        SendRequest::read(2, slice(45_000), remote.plus(3)),
    ];
    host.device.post_send(qp, &requests).unwrap();
}

fn expect_send(host: &mut Host, qp: Qp) -> RemoteAddress {
    host.device.post_recv(qp, &[RecvRequest::new(3, host.mr.slice(32_000, LENGTH as u32))]).unwrap();
    host.device.region(host.mr).unwrap().remote
}

fn assert_moved(requester: &Host, responder: &Host) {
    assert!(responder.bytes(20_000, LENGTH) == requester.bytes(1, LENGTH), "the WRITE");
    assert!(responder.bytes(32_000, LENGTH) == requester.bytes(2, LENGTH), "the SEND");
    assert!(requester.bytes(45_000, LENGTH) == responder.bytes(3, LENGTH), "the READ");
    assert_eq!(requester.device.counters().unwrap().retransmits, 0);
}

#[test]
fn data_moves_over_both_families_with_and_without_a_vlan() {
    for address in FAMILIES {
        for (vlan, holding, room) in
            [(None, ROOMY, 99), (Some(7), ROOMY, 1), (None, ONE_PACKET, 2), (Some(4094), 5000, 99)]
        {
            let [mut a, mut b] = [1, 2].map(|number| {
                let mut config = config(number);
                config.vlan = vlan;
                Host::with(config, holding)
            });
            (a.driver().room, b.driver().room) = (room, room);
            let (near, far) = (a.create_rc(), b.create_rc());
            a.connect(near, address(2), b.qpn(far));
            b.connect(far, address(1), a.qpn(near));
            post_all(&mut a, near, expect_send(&mut b, far));
            let frames = run(&mut [&mut a, &mut b], ms(10));
            assert_eq!((a.successes().len(), b.successes().len()), (3, 1));
            assert_moved(&a, &b);
            let tag = |frame: &[u8]| (frame[12..14] == [0x81, 0]).then(|| u16::from_be_bytes([frame[14], frame[15]]));
            assert!(frames.iter().all(|(_, frame)| tag(frame) == vlan));
            assert_eq!([a.counters(), b.counters()], [EthernetCounters::default(); 2]);
        }
    }
}

#[test]
fn two_queue_pairs_of_one_device_talk_without_the_wire() {
    for (address, holding) in [(v4(1), ONE_PACKET), (v6(1), ROOMY)] {
        let mut host = Host::with(config(1), holding);
        let (near, far) = (host.create_rc(), host.create_rc());
        host.connect(near, address, host.qpn(far));
        host.connect(far, address, host.qpn(near));
        let remote = expect_send(&mut host, far);
        post_all(&mut host, near, remote);
        assert_eq!(run(&mut [&mut host], ms(0)), []);
        assert_eq!(host.successes().len(), 4);
        assert_moved(&host, &host);
    }
}
