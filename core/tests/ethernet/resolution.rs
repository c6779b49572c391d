//! Finding a next hop, and what happens to packets meanwhile.

use crate::harness::*;
use crate::samples::*;

#[test]
fn first_datagrams_arrive_in_order_even_if_a_question_is_lost() {
    for (address, holding, room) in [(v4(2), ONE_PACKET, 99), (v6(2), 5000, 1), (v4(2), ROOMY, 3)] {
        let (mut a, mut b) = (Host::with(config(1), holding), Host::new(2));
        a.driver().room = room;
        (0..50).for_each(|label| a.post(address, label));
        assert_eq!(a.output().len(), 1);
        run(&mut [&mut a, &mut b], ms(30));
        assert_eq!(b.labels(), Vec::from_iter(0..50));
    }
}

#[test]
fn a_silent_neighbour_is_asked_seven_times_and_then_given_up() {
    for address in FAMILIES {
        let mut host = Host::new(1);
        host.post(address(2), 0);
        let times: Vec<_> = run(&mut [&mut host], ms(3174)).iter().map(|(time, _)| time.as_millis()).collect();
        assert_eq!((times, host.counters().unsent), (vec![0, 25, 75, 175, 375, 775, 1575], 0));
        assert_eq!(run(&mut [&mut host], ms(1)), []);
        assert_eq!((host.device.counters().unwrap().link_errors, host.deadline), (1, None));

        let mut late = Host::new(2);
        host.post(address(2), 1);
        run(&mut [&mut host, &mut late], ms(0));
        assert_eq!(late.labels(), [1]);
    }
}

#[test]
fn a_slow_neighbour_still_gets_what_was_held() {
    let (mut a, mut b) = (Host::with(config(1), ONE_PACKET), Host::new(2));
    a.post(v4(2), 7);
    run(&mut [&mut a], ms(1000));
    run(&mut [&mut a, &mut b], ms(1000));
    assert_eq!(b.labels(), [7]);
}

#[test]
fn a_dead_neighbour_delays_others_once_and_only_if_the_buffer_is_full() {
    for (holding, first_delay) in [(ROOMY, 0), (ONE_PACKET, 75)] {
        let mut a = Host::with(config(1), holding);
        // The second round starts after the link has given up.
        for (number, delay) in [(2, first_delay), (3, 0)] {
            let mut live = Host::new(number);
            (0..5).for_each(|label| a.post(v4(99), label));
            a.post(v4(number), 5);
            let frames = run(&mut [&mut a, &mut live], ms(4000));
            let (sent, _) = frames.iter().find(|(_, frame)| is_roce(frame)).unwrap();
            assert_eq!((sent.as_millis(), live.labels()), (delay, vec![5]));
        }
        assert_eq!(a.counters().unsent, 10);
    }
}

#[test]
fn more_peers_than_the_cache_holds_all_get_their_datagram() {
    let mut sender = Host::with(config(1), 256 << 10);
    let mut peers: Vec<_> = (2..80).map(Host::new).collect();
    (2..80).for_each(|number| sender.post(v4(number), number.into()));
    run(&mut Vec::from_iter(peers.iter_mut().chain([&mut sender])), ms(1));
    assert_eq!(Vec::from_iter(peers.iter_mut().flat_map(Host::labels)), Vec::from_iter(2..80));
}

#[test]
fn the_gateway_gets_only_what_is_off_the_link_in_its_family() {
    let cases = [
        (Some("192.0.2.9"), "198.51.100.7", "192.0.2.9"),
        (Some("192.0.2.9"), "192.0.2.7", "192.0.2.7"),
        (Some("192.0.2.9"), "169.254.0.7", "169.254.0.7"),
        (Some("192.0.2.9"), "2001:db8:1::7", "2001:db8:1::7"),
        (Some("fe80::9"), "2001:db8:1::7", "fe80::9"),
        (Some("fe80::9"), "fe80::7", "fe80::7"),
        (None, "198.51.100.7", "198.51.100.7"),
    ];
    for (gateway, peer, next_hop) in cases {
        let mut settings = config(1);
        settings.gateway = gateway.map(|gateway| gateway.parse().unwrap());
        let (mut host, peer) = (Host::with(settings, ROOMY), peer.parse::<Gid>().unwrap());
        let hop = Cidr::new(next_hop.parse().unwrap(), 24).unwrap();
        let mut hop = Host::with(EthernetConfig::new(mac(9), hop), ROOMY);
        host.post(peer, 0);
        let (_, frame) = run(&mut [&mut host, &mut hop], ms(0)).pop().unwrap();
        assert!(is_roce(&frame) && destination_of(&frame) == mac(9), "{peer}");
        assert!(if peer.is_ipv4() { frame[30..34] == peer.octets()[12..] } else { frame[38..54] == peer.octets() });
    }
}

#[test]
fn an_answer_that_found_the_driver_full_goes_before_any_data() {
    let mut host = Host::new(9);
    host.driver().room = 0;
    host.post(v4(1), 0);
    assert_eq!((host.feed(&hex(ARP_REQUEST)).len(), host.deadline.is_some()), (0, true));
    host.driver().room = 1;
    assert_eq!(host.output(), [hex(ARP_REPLY)]);
    assert!(is_roce(&host.output()[0]), "the question told it the peer's address");
}
