//! What two endpoints settle on.

use proptest::prelude::*;
use verbcore_core::connect::{Endpoint, negotiate};
use verbcore_core::types::{Mtu, Transport};

use super::endpoint;

fn offering(mtu: Mtu, max_rd_atomic: u8, max_dest_rd_atomic: u8) -> Endpoint {
    let mut offer = endpoint();
    (offer.mtu, offer.max_rd_atomic, offer.max_dest_rd_atomic) = (mtu, max_rd_atomic, max_dest_rd_atomic);
    offer
}

fn any_offer() -> impl Strategy<Value = Endpoint> {
    (0..5u32, any::<u8>(), any::<u8>())
        .prop_map(|(step, asks, serves)| offering(Mtu::from_bytes(256 << step).unwrap(), asks, serves))
}

/// The error, which both sides must share.
fn refusal(one: &Endpoint, other: &Endpoint) -> String {
    assert_eq!(negotiate(one, other), negotiate(other, one));
    negotiate(one, other).unwrap_err().to_string()
}

#[test]
fn the_smaller_mtu_and_the_smaller_depths_win() {
    let (local, peer) = (offering(Mtu::B4096, 16, 2), offering(Mtu::B512, 8, 4));
    let agreed = negotiate(&local, &peer).unwrap();
    assert_eq!((agreed.mtu, agreed.max_rd_atomic, agreed.max_dest_rd_atomic), (Mtu::B512, 4, 2));
    assert_eq!((agreed.local, agreed.peer), (local, peer));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn both_sides_reach_one_answer(one in any_offer(), other in any_offer()) {
        let (ours, theirs) = (negotiate(&one, &other).unwrap(), negotiate(&other, &one).unwrap());
        prop_assert_eq!(ours.mtu, theirs.mtu);
        prop_assert_eq!(ours.max_rd_atomic, theirs.max_dest_rd_atomic);
        prop_assert_eq!(ours.max_dest_rd_atomic, theirs.max_rd_atomic);
        prop_assert!(ours.mtu <= one.mtu && ours.max_rd_atomic <= one.max_rd_atomic);
        prop_assert!(ours.max_dest_rd_atomic <= one.max_dest_rd_atomic);
    }
}

#[test]
fn each_mismatch_is_named() {
    let [rc, mut uc, mut ud, mut ipv6] = [endpoint(); 4];
    (uc.transport, ud.transport) = (Transport::Uc, Transport::Ud);
    ipv6.source.gid = "2001:db8::1".parse().unwrap();
    assert!(refusal(&rc, &uc).contains("different transports"));
    assert!(refusal(&rc, &ud).contains("different transports"));
    assert!(refusal(&ud, &ud).contains("UD has no connections"));
    assert!(refusal(&rc, &ipv6).contains("the same family"));
    assert!(negotiate(&uc, &uc).is_ok() && negotiate(&ipv6, &ipv6).is_ok());
}
