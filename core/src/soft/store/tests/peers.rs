use core::mem::MaybeUninit;
use core::net::Ipv4Addr;
use std::collections::BTreeSet;
use std::vec::Vec;

use crate::entropy::Entropy;
use crate::mem::Arena;
use crate::soft::store::{PeerIndex, Peers};
use crate::types::{Gid, Mtu};

const FRESH: u32 = 10;

fn table(capacity: u32) -> Peers<'static> {
    let storage = std::vec![MaybeUninit::uninit(); Peers::footprint(capacity).bytes()];
    Peers::new(&mut Arena::new(storage.leak()), capacity)
}

fn address(host: u32) -> (Gid, u16) {
    (Ipv4Addr::new(192, 0, 2, host as u8 / 2).into(), 4791 + host as u16 % 2)
}

/// Marks the window if it is new, and returns whose mark it has.
fn join(peers: &mut Peers<'_>, host: u32) -> (PeerIndex, u32) {
    let index = peers.join(address(host), Mtu::B4096);
    let window = &mut peers.get_mut(index).unwrap().window;
    if *window == FRESH {
        *window = 100 + host;
    }
    (index, *window - 100)
}

#[test]
fn each_peer_has_a_window_of_its_own_for_as_long_as_it_has_users() {
    let (mut peers, mut random) = (table(5), Entropy::for_device(&[1; 16]));
    let mut users: Vec<(PeerIndex, u32)> = Vec::new();
    for _ in 0..2000 {
        let host = random.u32() % 20;
        let hosts: BTreeSet<_> = users.iter().map(|(_, host)| *host).chain([host]).collect();
        if hosts.len() <= 5 {
            let known = users.iter().find(|(_, other)| *other == host).copied();
            users.push(join(&mut peers, host));
            let &(index, owner) = users.last().unwrap();
            assert!(owner == host && known.is_none_or(|(known, _)| known == index));
        } else {
            peers.leave(users.swap_remove(random.u32() as usize % users.len()).0);
        }
        assert!(users.iter().all(|(index, host)| peers.get(*index).unwrap().window == 100 + host));
    }
}

#[test]
fn peers_beyond_the_limit_are_spread_over_the_windows() {
    for (capacity, windows) in [(0, 1), (1, 1), (5, 5)] {
        let mut peers = table(capacity);
        (0..windows).for_each(|host| assert_eq!(join(&mut peers, host).1, host));
        let owners: BTreeSet<_> = (windows..40).map(|host| join(&mut peers, host).1).collect();
        assert_eq!(owners, (0..windows).collect());
    }
}

#[test]
fn the_default_index_is_no_peer() {
    let mut peers = table(1);
    let (index, _) = join(&mut peers, 7);
    peers.leave(PeerIndex::default());
    assert!(peers.get(PeerIndex::default()).is_none() && join(&mut peers, 8) == (index, 7));
}
