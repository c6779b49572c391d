//! What a link refuses to start with, and what it says about itself.

use crate::harness::*;

fn refusal(mtu: u32, holding: usize, edit: impl FnOnce(&mut EthernetConfig)) -> Option<String> {
    let mut config = config(1);
    config.second_address = None;
    edit(&mut config);
    EthernetLink::new(Driver::new(mtu), &config, vec![0; holding]).err().map(|error| error.to_string())
}

#[track_caller]
fn assert_refused(words: &str, edit: impl FnOnce(&mut EthernetConfig)) {
    let message = refusal(1500, ROOMY, edit).expect("it is refused");
    assert!(message.contains(words), "{message}");
}

#[test]
fn each_wrong_setting_is_named() {
    for octets in [[0; 6], [1, 0, 0, 0, 0, 1]] {
        assert_refused("MAC address", |config| config.mac = MacAddress(octets));
    }
    let ipv4 = ["0.0.0.0/0", "127.0.0.1/8", "224.0.0.1/24", "192.0.2.0/24", "192.0.2.255/24", "255.255.255.255/32"];
    for address in ipv4.into_iter().chain(["::/64", "::1/128", "ff02::1/64", "::ffff:192.0.2.1/120"]) {
        assert_refused("free unicast address", |config| config.address = address.parse().unwrap());
    }
    assert_refused("one family", |config| config.second_address = "10.0.0.1/8".parse().ok());
    for id in [0, 4095] {
        assert_refused("VLAN id", |config| config.vlan = Some(id));
    }
    for gateway in ["192.0.3.1", "192.0.2.1", "fe80::1"] {
        assert_refused("gateway", |config| config.gateway = gateway.parse().ok());
    }
    assert!(refusal(339, ROOMY, |_| ()).unwrap().contains("raise it to 340"));
    assert!(refusal(1500, ONE_PACKET - 1, |_| ()).unwrap().contains("holding buffer"));
}

#[test]
fn settings_at_the_limits_are_accepted() {
    for address in ["192.0.2.0/31", "192.0.2.255/32", "10.0.0.1/0", "fe80::1/64"] {
        assert_eq!(
            refusal(340, 358, |config| (config.address, config.vlan) = (address.parse().unwrap(), Some(4094))),
            None
        );
    }
}

#[test]
fn the_port_and_its_table_follow_the_driver_and_the_addresses() {
    let mut link = EthernetLink::new(Driver::new(1500), &config(9), [0; ONE_PACKET]).unwrap();
    let entry = |index| link.gid(index).map(|entry| (entry.slot.gid, entry.slot.version, entry.prefix_length));
    let version = Some(RoceVersion::V2);
    assert_eq!([0, 1, 2].map(entry), [Some((v4(9), version, Some(24))), Some((v6(9), version, Some(64))), None]);
    let accepted: Vec<_> = link.frames().accepted.iter().map(MacAddress::to_string).collect();
    assert_eq!(accepted, ["02:00:00:00:00:09", "33:33:00:00:00:01", "33:33:ff:00:00:09"]);
    assert_eq!((link.port().state, link.port().mtu, link.port().gid_slots), (PortState::Active, Mtu::B1024, 2));
    (link.frames_mut().is_up, link.frames_mut().mtu) = (false, 9000);
    assert_eq!((link.port().state, link.port().mtu), (PortState::Down, Mtu::B4096));
}
