//! A device that can do little is asked for no more than that.

use verbcore_core::soft::Limits;
use verbcore_core::types::{Mtu, Transport};
use verbcore_core::verbs::{Cause, Device, Error, Features, Operation};

use crate::altered::{Altered, Changes, NONE};
use crate::network::{Network, run};

const FRAME: u32 = 4096;

/// Shaped like a Thunderbolt port. It panics when it is asked for what it does not offer.
const SEND_ONLY: Changes = Changes {
    capabilities: |limits| (limits.features, limits.frame_size) = (Features::UC, Some(FRAME)),
    create_qp: |device, spec| {
        assert!(spec.transport == Transport::Uc && spec.srq.is_none());
        device.create_qp(&spec)
    },
    post_send: |device, qp, request| {
        assert!(request.operation == Operation::Send && request.immediate.is_none());
        assert!((1..=FRAME.into()).contains(&request.payload.length()));
        device.post_send(qp, &[request])
    },
    post_recv: |device, qp, request| {
        assert!((1..=FRAME.into()).contains(&request.payload.length()));
        device.post_recv(qp, &[request])
    },
    arm_cq: |_, _, _| Err(Error::new("arm a completion queue", Cause::Unsupported("completion events"))),
    ..NONE
};

fn small(network: &Network, address: &str) -> Altered {
    let mut limits = Limits::new(3, 16);
    (limits.max_sges, limits.max_inline) = (1, 0);
    Altered::new(network.device_with(address.parse().unwrap(), Mtu::B4096, limits), SEND_ONLY)
}

#[test]
fn what_a_device_lacks_is_not_supported_and_the_rest_passes() {
    let network = Network::default();
    let results = run(&mut small(&network, "10.0.0.1"), &mut small(&network, "10.0.0.2"), "");
    assert!(results.failed.is_empty(), "{:#?}", results.failed);
    for (name, lacking) in [
        ("rc/send", "the near end lacks RC"),
        ("rc/read", "the near end lacks RC | READ"),
        ("uc/write", "the near end lacks WRITE"),
        ("uc/send-empty", "the near end lacks EMPTY_MESSAGES"),
        ("uc/send-gather", "the near end lacks lists of 2 entries"),
        ("uc/send-inline", "the near end lacks inline data"),
        ("device/event-completion", "cannot arm a completion queue: the device does not support completion events"),
    ] {
        assert_eq!(results.not_supported[name], lacking);
    }
    for name in ["uc/send", "uc/send-order", "uc/illegal-transitions", "uc/flush-receives", "device/limit-objects"] {
        assert!(results.passed.iter().any(|passed| passed == name), "{name}");
    }
}

#[test]
fn the_far_ends_limits_count_too() {
    let network = Network::default();
    let results = run(&mut network.device(1), &mut small(&network, "10.0.0.2"), "");
    assert!(results.failed.is_empty(), "{:#?}", results.failed);
    assert_eq!(results.not_supported["ud/send"], "the far end lacks UD");
}

#[test]
fn a_device_that_can_do_nothing_passes_nothing() {
    let network = Network::default();
    let nothing = Changes { capabilities: |limits| *limits = Default::default(), ..NONE };
    let results = run(&mut Altered::new(network.device(1), nothing), &mut network.device(2), "");
    assert!(results.passed.is_empty() && results.failed.is_empty() && results.not_supported.len() > 100);
}
