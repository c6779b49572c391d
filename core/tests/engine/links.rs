//! The `Link` trait itself: its defaults, a link behind a pointer, and what the device tells a link.

use verbcore_core::qp::Path;
use verbcore_core::soft::{Limits, Link, SoftConfig, SoftDevice, Transmit};
use verbcore_core::wire::Datagram;

use crate::harness::*;

/// It has only what a link must have.
struct Plain(MemoryLink);

impl Link for Plain {
    fn port(&self) -> Port {
        self.0.port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.0.gid(index)
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        self.0.receive(now, deliver)
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        let text = format!("{packet:?} {:?}", packet.payloads());
        assert!(text.contains(&format!("length: {}", packet.length())) && text.contains("Payloads"), "{text}");
        Link::send(&mut self.0, now, packet);
    }
}

fn own_link() -> MemoryLink {
    MemoryLink::new("192.0.2.1".parse().unwrap())
}

/// Returns the device with a queue pair that has posted a WRITE of 70 packets to itself.
fn writing<L: Link>(link: L) -> (SoftDevice<'static, L>, Qp) {
    let (config, entry) = (SoftConfig::new(Limits::new(1, 1), [0x77; 16]), link.gid(0).unwrap());
    assert!(format!("{config:?}").contains("qps: 1") && !format!("{config:?}").contains("119"), "the seed is secret");
    let mut device = SoftDevice::in_memory(memory(vec![0; config.limits.storage_size()]), &config, link).unwrap();
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(1).unwrap());
    let mr = device.register(pd, memory(vec![0; 70 * MTU as usize]), Access::all()).unwrap();
    let qp = device.create_qp(&QpSpec::new(Transport::Uc, pd, cq, 1)).unwrap();
    let (path, qpn) = (Path::new(entry.slot, entry.slot.gid), device.query_qp(qp).unwrap().qpn);
    let init = QpAttrs::init(PortNumber::FIRST, 0, Access::all());
    for step in [init, QpAttrs::rtr_uc(path, Mtu::B256, qpn, FIRST_PSN), QpAttrs::rts(FIRST_PSN)] {
        device.modify_qp(qp, &step).unwrap();
    }
    device.post_send(qp, &[SendRequest::write(0, mr.slice(0, 70 * MTU), device.region(mr).unwrap().remote)]).unwrap();
    (device, qp)
}

#[test]
fn a_link_with_only_the_required_methods_gets_single_packets_and_is_asked_for_nothing_more() {
    let ((mut device, qp), now) = (writing(Plain(own_link())), Instant::default());
    assert_eq!((device.progress(now), device.link().0.sends.len()), (Some(now), 64));
    assert_eq!((device.progress(now), device.link().0.sends.len()), (None, 70));
    let link = &mut device.link_mut().0;
    link.inbox = link.outbox.drain(..).collect();
    assert_eq!((device.progress(now), device.counters().unwrap().link_errors), (None, 0));
    let statistics = device.statistics(qp).unwrap();
    assert_eq!((statistics.link, statistics.bytes_received), (LinkKind::Udp, Some(70 * u64::from(MTU))));
    assert!(matches!(cause(device.set_addresses(&[], None)), Cause::Unsupported(_)));
    assert!(matches!(device.link_mut().join(Gid::default()), Err(Cause::Unsupported(_))));
    assert!(format!("{device:?}").starts_with("SoftDevice { limits: ") && device.places_in_order(qp));
}

#[test]
fn a_link_behind_a_pointer_still_gets_the_calls_for_packets_errors_and_groups() {
    let mut link = own_link();
    (link.room_in_batch, link.room, link.errors, link.kind) = (30, 2, 5, LinkKind::Tcp);
    let ((mut device, qp), now) = (writing(Box::new(link)), Instant::default());
    assert_eq!((device.progress(now), device.link().outbox.len()), (Some(now + Duration::from_micros(50)), 60));
    let link = device.link_mut();
    (link.inbox, link.room, link.starts_refusing) = (link.outbox.drain(..).collect(), 1, true);
    assert_eq!((device.progress(now), device.link().starts_refusing), (None, false));
    let counters = device.counters().unwrap();
    assert_eq!((counters.packets_sent, counters.packets_received, counters.link_errors), (70, 60, 5));
    assert_eq!(device.statistics(qp).unwrap().link, LinkKind::Tcp);
    let qpn = device.query_qp(qp).unwrap().qpn;
    device.destroy_qp(qp).unwrap();
    assert!(device.link().sends.iter().all(|sent| sent.from == qpn) && device.link().forgotten_qps == [qpn]);

    let (link, mut count) = (device.link_mut(), 0);
    for (batch, is_mid_batch) in [(10, false), (7, true)] {
        link.batch = batch;
        assert_eq!(link.is_mid_batch(), is_mid_batch);
    }
    link.inbox = link.outbox.drain(..).collect();
    assert_eq!((link.receive(now, &mut |_| count += 1), count), (false, 10));
    assert_eq!((link.join(link.gid), link.groups.len()), (Ok(()), 1));
    link.leave(link.gid);
    assert_eq!(link.groups, []);
}

#[test]
fn queue_pairs_in_streams_share_no_window_even_if_they_move_there_while_they_send() {
    for moves_later in [false, true] {
        let (mut a, mut b) = Setup::default().unconnected();
        a.link_mut().kind = if moves_later { LinkKind::Udp } else { LinkKind::Tcp };
        let qps = [(); 3].map(|()| {
            Setup::default().connect_another(&mut a, &mut b);
            a.post(SendRequest::write(0, a.at(0, 100 * MTU), b.remote(0)));
            a.qp
        });
        a.review_link(qps[0]);
        if moves_later {
            a.link_mut().kind = LinkKind::Tcp;
            a.review_link(qps[1]);
        }
        a.output();
        let sent = qps.map(|qp| a.device.statistics(qp).unwrap().packets.unwrap());
        assert_eq!(sent, if moves_later { [16, 32, 16] } else { [32; 3] });
    }
}
