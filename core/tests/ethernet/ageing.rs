//! Keeping the cache true while neighbours move and strangers talk.

use crate::harness::*;
use crate::samples::*;

/// Host 1, which has just found host 9.
fn acquainted(address: Gid) -> (Host, Host) {
    let (mut a, mut b) = (Host::new(1), Host::new(9));
    a.post(address, 0);
    run(&mut [&mut a, &mut b], ms(100));
    assert_eq!(b.labels(), [0]);
    (a, b)
}

/// Host 9 with a new interface.
fn replacement() -> Host {
    let mut config = config(9);
    config.mac = mac(0x99);
    Host::with(config, ROOMY)
}

/// Where the frames go that one more datagram causes.
fn destinations(host: &mut Host, address: Gid) -> Vec<MacAddress> {
    host.post(address, 0);
    host.output().iter().map(|frame| destination_of(frame)).collect()
}

#[test]
fn a_busy_neighbour_is_asked_alone_every_two_seconds_and_an_idle_one_never() {
    for address in [v4(9), v6(9)] {
        let (mut a, mut b) = acquainted(address);
        let mut frames = Vec::new();
        for label in 0..50 {
            a.post(address, label);
            frames.extend(run(&mut [&mut a, &mut b], ms(100)));
        }
        let control = frames.iter().filter(|(_, frame)| !is_roce(frame)).map(|(_, frame)| destination_of(frame));
        assert_eq!(Vec::from_iter(control), [mac(9), mac(1), mac(9), mac(1)]);
        assert_eq!(b.labels().len(), 50);
        assert_eq!(run(&mut [&mut a, &mut b], ms(600_000)), []);
    }
}

#[test]
fn an_advertisement_without_an_address_confirms_the_old_one() {
    let (mut a, _) = acquainted(v6(9));
    a.now = a.now + ms(2000);
    assert_eq!(destinations(&mut a, v6(9)), [mac(9); 2]);
    a.feed(&resealed(hex(ADVERTISEMENT)[..78].to_vec()));
    assert_eq!(run(&mut [&mut a], ms(1000)), []);
}

#[test]
fn a_neighbour_that_changes_silently_is_found_in_little_over_two_seconds() {
    for address in [v4(9), v6(9)] {
        let ((mut a, _), mut b) = (acquainted(address), replacement());
        for label in 1..=23 {
            a.post(address, label);
            run(&mut [&mut a, &mut b], ms(100));
        }
        assert_eq!(b.labels(), [21, 22, 23]);
    }
}

#[test]
fn a_neighbour_that_asks_from_a_new_interface_is_followed_at_once() {
    for address in FAMILIES {
        let ((mut a, _), mut b) = (acquainted(address(9)), replacement());
        b.post(address(1), 0);
        run(&mut [&mut a, &mut b], ms(0));
        assert_eq!(destinations(&mut a, address(9)), [mac(0x99)]);
    }
}

#[test]
fn an_address_unused_for_a_minute_is_not_trusted_with_a_datagram() {
    let ((mut a, _), mut b) = (acquainted(v4(9)), replacement());
    a.now = a.now + ms(60_000);
    a.post(v4(9), 1);
    run(&mut [&mut a, &mut b], ms(0));
    assert_eq!(b.labels(), [1]);
}

#[test]
fn a_claim_that_nobody_asked_for_is_checked_before_it_is_believed() {
    let announcement =
        hex("ffffffffffff 020000000099 0806 0001080006040001 020000000099 c0000209 000000000000 c0000209");
    let claims = [
        (v4(9), announcement),
        (v4(9), edited(ARP_REPLY, 22, &mac(0x99).0)),
        (v6(9), resealed(edited(DEFENCE, 80, &mac(0x99).0))),
        (v6(9), resealed(edited(ADVERTISEMENT, 80, &mac(0x99).0))),
    ];
    for (address, claim) in claims {
        for (mut owner, its_mac) in [(Host::new(9), mac(9)), (replacement(), mac(0x99))] {
            let (mut a, _) = acquainted(address);
            a.driver().inbox.push_back(claim.clone());
            run(&mut [&mut a, &mut owner], ms(100));
            assert_eq!(destinations(&mut a, address), [its_mac]);
        }
    }
}

#[test]
fn strangers_neither_enter_the_cache_unasked_nor_push_a_peer_out() {
    let (mut a, _) = acquainted(v4(9));
    a.feed(&edited(ARP_REPLY, 31, &[250]));
    for stranger in 10..250 {
        let mut question = edited(ARP_REQUEST, 31, &[stranger]);
        question[41] = 1;
        assert_eq!(a.feed(&question).len(), 1);
    }
    assert_eq!(destinations(&mut a, v4(9)), [mac(9)]);
    assert_eq!(destinations(&mut a, v4(250)), [MacAddress([0xff; 6])]);
}
