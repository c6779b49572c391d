//! Which paths the device takes, for a connection and for an address handle.

use verbcore_core::qp::Path;

use crate::harness::*;

fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

#[test]
fn each_fault_of_a_path_is_refused_and_only_a_handle_may_name_a_group() {
    type Edit = fn(&mut Path);
    let cases: [(Edit, bool, bool); 9] = [
        (|_| {}, true, true),
        (|path| path.destination = gid("224.0.0.9"), false, true),
        (|path| path.destination = gid("ff0e::9"), false, true),
        (|path| path.destination = gid("2001:db8::2"), false, false),
        (|path| path.destination = gid("0.0.0.0"), false, false),
        (|path| path.source.gid = gid("192.0.2.9"), false, false),
        (|path| path.udp_port = 0, false, false),
        (|path| path.hop_limit = 0, false, false),
        (|path| path.port = PortNumber(2), false, false),
    ];
    for (edit, connects, has_handle) in cases {
        let (mut a, _) = Setup::default().unconnected();
        let ([init, mut rtr, _], mut path) = (Setup::default().steps(&a), a.path());
        edit(&mut path);
        rtr.path = Some(path);
        a.modify(&init);
        assert_eq!(a.device.modify_qp(a.qp, &rtr).is_ok(), connects, "{path:?}");
        assert_eq!(a.device.create_ah(a.pd, &path).is_ok(), has_handle, "{path:?}");
    }
}
