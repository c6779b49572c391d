use std::net::IpAddr;

use verbcore_core::types::Gid;

#[test]
fn an_ipv4_address_is_mapped() {
    let gid: Gid = "192.0.2.1".parse().unwrap();
    assert_eq!(gid.octets(), [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1]);
    assert!(gid.is_ipv4());
    assert_eq!(gid.to_ip(), IpAddr::from([192, 0, 2, 1]));
    assert_eq!(gid.to_string(), "::ffff:192.0.2.1");
    assert_eq!(gid.to_string().parse(), Ok(gid));
}

#[test]
fn every_other_address_stays_ipv6() {
    for text in ["::", "::1", "::c000:201", "fe80::1", "2001:db8::ffff:c000:201"] {
        let gid: Gid = text.parse().unwrap();
        assert!(!gid.is_ipv4(), "{text}");
        assert_eq!(gid.to_ip(), text.parse::<IpAddr>().unwrap());
        assert_eq!(format!("{gid} {gid:?}"), format!("{text} {text}"));
    }
}

#[test]
fn text_that_is_not_an_address_is_refused() {
    for text in ["", "localhost", "192.0.2", "192.0.2.1:4791", "1::2::3"] {
        assert!(text.parse::<Gid>().is_err(), "{text}");
    }
}
