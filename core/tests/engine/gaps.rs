//! Which payloads a link may gather from registered memory. The harness compares each with its copy.

use crate::harness::*;

const FULL: u32 = 4096;

fn pair_of(transport: Transport) -> (Node, Node) {
    Setup { mtu: Mtu::B4096, ..Setup::of(transport) }.pair()
}

#[test]
fn a_long_payload_is_lent_unless_it_needs_padding() {
    for transport in [Transport::Rc, Transport::Uc] {
        for (length, lent) in [(2044, 0), (2048, 1), (2049, 0), (FULL + 2044, 1), (2 * FULL - 1, 1), (3 * FULL, 3)] {
            let (mut a, mut b) = pair_of(transport);
            a.post(SendRequest::write(0, a.at(3, length), b.remote(0)));
            exchange(&mut a, &mut b);
            assert_eq!((a.successes(), a.link().gathered), (vec![0], lent), "{length} bytes");
            assert_eq!(b.bytes(0, length as usize), a.bytes(3, length as usize));
        }
    }
}

#[test]
fn a_list_is_copied() {
    let (mut a, mut b) = pair_of(Transport::Rc);
    a.post(SendRequest::write(0, &[a.at(5000, 100), a.at(0, FULL - 100)], b.remote(0)));
    exchange(&mut a, &mut b);
    assert_eq!(a.link().gathered, 0);
    assert_eq!(b.bytes(0, FULL as usize), [a.bytes(5000, 100), a.bytes(0, FULL as usize - 100)].concat());
}

/// A program that breaks the rules, and changes what a peer READs, can spoil a lent packet's ICRC. It must not hang.
#[test]
fn what_is_sent_again_is_copied() {
    let (mut a, mut b) = pair_of(Transport::Rc);
    let first = a.start(SendRequest::write(0, a.at(0, FULL), b.remote(0)));
    let again = a.wait();
    assert_eq!((&again[0].bytes, a.link().gathered), (&first[0].bytes, 1));
    a.feed(&b.feed(&again));

    let request = a.start(SendRequest::read(1, a.at(0, FULL), b.remote(0)));
    let (first, again) = (b.feed(&request), b.feed(&request));
    assert_eq!((&again[0].bytes, b.link().gathered), (&first[0].bytes, 1));
}
