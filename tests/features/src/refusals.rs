//! Each part that is left out.

use std::net::SocketAddr;

use verbcore_core::connect::cm::{Config, Manager};
use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::{Access, Path};
use verbcore_core::soft::Limits;
use verbcore_core::types::{Gid, Instant, PortNumber, Psn, Transport};
use verbcore_core::verbs::{CauseKind, Cq, Device, Error, Features, Pd, Qp, QpSpec, SendRequest, SrqSpec};

use crate::cable::{Board, boards, controllers, memory, open, source};
use crate::{CALLS, HAS_UD, IS_READ, LISTENS, READS};

/// With the words of errors, a refusal names the feature that it needs.
#[track_caller]
fn expect<T>(outcome: Result<T, Error>, is_built: bool, feature: &str) {
    let Err(error) = outcome else { return assert!(is_built, "it works without {feature}") };
    assert!(!is_built, "{error}");
    assert_eq!(error.cause().kind(), CauseKind::Unsupported, "{error}");
    assert!(
        !cfg!(any(feature = "stream", feature = "model")) || error.to_string().contains(&format!("`{feature}`")),
        "{error}"
    );
}

fn board() -> (Board, Pd, Cq) {
    let [mut board, _] = boards();
    let (pd, cq) = (board.create_pd().unwrap(), board.create_cq(4).unwrap());
    (board, pd, cq)
}

/// An RC queue pair that is its own peer.
fn connected(board: &mut Board, pd: Pd, cq: Cq) -> Qp {
    let (qp, options) = (board.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 4)).unwrap(), ConnectOptions::default());
    let own = Endpoint::describe(board, qp, PortNumber::FIRST, source(board), Psn::new(0), &options).unwrap();
    let mut peer = own;
    peer.max_dest_rd_atomic = 1;
    establish(board, qp, &negotiate(&own, &peer).unwrap(), &options).unwrap();
    qp
}

#[test]
fn the_capabilities_lack_it() {
    let can = board().0.info().capabilities;
    assert!(can.features.contains(Features::RC | Features::WRITE | Features::IMMEDIATE));
    assert!(!can.features.intersects(Features::UC | Features::ATOMICS | Features::SRQ));
    assert_eq!((can.max_srqs, can.max_windows, can.max_attachments), (0, 0, 0));
    assert_eq!((can.max_sges, can.max_inline), (1, 0));
    assert_eq!((can.features.contains(Features::UD), can.max_ahs > 0), (HAS_UD, HAS_UD));
    assert_eq!((can.features.contains(Features::READ), can.max_rd_atomic > 0), (READS, READS));
    assert_eq!(can.max_dest_rd_atomic > 0, IS_READ);
    assert!(board().0.counters().is_none());
}

#[test]
fn objects_are_refused() {
    let (mut board, pd, cq) = board();
    expect(board.create_qp(&QpSpec::new(Transport::Uc, pd, cq, 1)), false, "uc");
    expect(board.create_qp(&QpSpec::new(Transport::Ud, pd, cq, 1)), HAS_UD, "ud");
    expect(board.create_srq(&SrqSpec::new(pd, 1)), false, "srq");
    let to = |address: &str| Path::new(source(&board), Gid::from(address.parse::<std::net::IpAddr>().unwrap()));
    let (over_ipv4, over_ipv6) = (to("192.0.2.2"), to("fd00::2"));
    expect(board.create_ah(pd, &over_ipv4), HAS_UD, "ud");
    expect(board.create_ah(pd, &over_ipv6), false, if HAS_UD { "ipv6" } else { "ud" });
}

#[test]
fn requests_are_refused() {
    let (mut board, pd, cq) = board();
    let (qp, mr) = (connected(&mut board, pd, cq), board.register(pd, memory(64), Access::LOCAL_WRITE).unwrap());
    let (local, remote) = (mr.slice(0, 8), board.region(mr).unwrap().remote);
    let mut post = |request| board.post_send(qp, &[request]).map_err(|refused| refused.error);
    expect(post(SendRequest::read(0, local, remote)), READS, "read-requester");
    expect(post(SendRequest::fetch_add(0, local, remote, 1)), false, "atomics");
    expect(board.expose(mr, qp), IS_READ, "read-responder");
}

#[test]
fn a_configuration_is_refused() {
    let refusal = |limits, address: &str| {
        let [controller, _] = controllers();
        open(controller, 1, limits, address.parse().unwrap())
    };
    let (mut with_windows, mut with_groups) = (Limits::new(1, 1), Limits::new(1, 1));
    (with_windows.windows, with_groups.attachments) = (1, 1);
    expect(refusal(with_windows, "192.0.2.1/24"), false, "windows");
    expect(refusal(with_groups, "192.0.2.1/24"), false, "multicast");
    expect(refusal(Limits::new(1, 1), "fd00::1/64"), false, "ipv6");
}

#[cfg(feature = "stream")]
#[test]
fn of_an_interface_with_both_families_it_takes_ipv4() {
    use smoltcp::iface::{Config, Interface};
    use smoltcp::phy::{Loopback, Medium};

    let config = Config::new(smoltcp::wire::EthernetAddress([2; 6]).into());
    let mut interface = Interface::new(config, &mut Loopback::new(Medium::Ethernet), smoltcp::time::Instant::ZERO);
    interface.update_ip_addrs(|own| own.extend(["fe80::7/64", "192.0.2.7/24"].map(|cidr| cidr.parse().unwrap())));
    let mut board = board().0;
    board.follow_interface(&interface).unwrap();
    assert_eq!(source(&board).gid.to_ip().to_string(), "192.0.2.7");
}

#[test]
fn a_side_of_the_connection_manager_is_refused() {
    let open_manager = |board: &mut Board, port| {
        let mut config = Config::new(1, [0; 16]);
        config.port = port;
        let storage = Box::leak(Box::new_uninit_slice(config.storage_size()));
        Manager::new(storage, memory(config.buffer_size()), board, &config)
    };
    expect(open_manager(&mut board().0, Some(7174)), LISTENS, "cm-listen");

    let (mut board, pd, cq) = board();
    let qp = board.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 1)).unwrap();
    let server = SocketAddr::from(([192, 0, 2, 2], 7174)).into();
    let call = open_manager(&mut board, None).and_then(|mut manager| {
        manager.connect(&mut board, Instant::from_nanos(0), &server, qp, &[], &Default::default())
    });
    expect(call, CALLS, "cm-connect");
}
