//! The override.

use verbcore_core::gid::{DeviceList, Family, Filter, FilterPart, GidError, ParseDevicesError, rank};
use verbcore_core::types::{LinkLayer, Name, PortNumber, RoceVersion};

use crate::support::{ethernet, port};

fn best(change: impl FnOnce(&mut Filter)) -> Result<(usize, u8), GidError> {
    let first =
        ethernet(&["0 10.0.0.1 v2 eth0", "1 10.0.0.1 v1 eth0", "2 fd00::1 v2 eth0", "3 10.9.0.1 v2 vlan9", "4 ::"]);
    let mut second = port(LinkLayer::InfiniBand, &["0 fe80::1", "7 fe80::2"]);
    (second.device, second.number) = (Name::new("ib0"), PortNumber(2));
    let mut third = port(LinkLayer::Thunderbolt, &["0 fe80::7"]);
    third.device = Name::new("rdma_en2");
    let mut filter = Filter::default();
    change(&mut filter);
    let choice = rank(&[first, second, third], None, &filter)?.best().local;
    Ok((choice.port, choice.slot.index))
}

#[test]
fn each_part_narrows_the_choice() {
    assert_eq!(best(|_| ()), Ok((1, 0)));
    let of_first = |change: fn(&mut Filter)| {
        best(|filter| {
            filter.device = Some(Name::new("nic0"));
            change(filter);
        })
    };
    assert_eq!(of_first(|_| ()), Ok((0, 0)));
    assert_eq!(of_first(|filter| filter.version = Some(RoceVersion::V1)), Ok((0, 1)));
    assert_eq!(of_first(|filter| filter.family = Some(Family::Ipv6)), Ok((0, 2)));
    assert_eq!(best(|filter| filter.interface = Some(Name::new("vlan9"))), Ok((0, 3)));
    assert_eq!(best(|filter| filter.subnet = "10.9.0.0/16".parse().ok()), Ok((0, 3)));
    assert_eq!(best(|filter| filter.port = Some(PortNumber(1))), Ok((0, 0)));
    assert_eq!(best(|filter| filter.index = Some(7)), Ok((1, 7)));
}

#[test]
fn the_error_names_the_part_that_left_nothing() {
    let nothing = |part| Err(GidError::FilterMatchesNothing(part));
    assert_eq!(best(|filter| filter.device = Some(Name::new("ib9"))), nothing(FilterPart::Device));
    assert_eq!(best(|filter| filter.port = Some(PortNumber(3))), nothing(FilterPart::Port(PortNumber(3))));
    assert_eq!(best(|filter| filter.index = Some(4)), nothing(FilterPart::Index(4)));
    assert_eq!(best(|filter| filter.interface = Some(Name::new("eth9"))), nothing(FilterPart::Interface));
    assert_eq!(best(|filter| filter.subnet = "192.0.2.0/24".parse().ok()), nothing(FilterPart::Subnet));
    assert_eq!(
        best(|filter| (filter.index, filter.version) = (Some(2), Some(RoceVersion::V1))),
        nothing(FilterPart::Version)
    );
    assert_eq!(
        best(|filter| (filter.index, filter.family) = (Some(2), Some(Family::Ipv4))),
        nothing(FilterPart::Family)
    );
    assert!(best(|filter| filter.index = Some(4)).unwrap_err().to_string().contains("GID index 4"));
}

#[test]
fn devices_are_taken_as_people_type_them() {
    let named = |text: &str| best(|filter| filter.devices = Some(text.parse().unwrap()));
    for text in ["nic0", "NIC0", "nic0:1", "Eth0", "ib0:1,nic0", " rdma_en2 , nic0:1,", "nic9 nic0"] {
        assert_eq!(named(text), Ok((0, 0)), "{text}");
    }
    assert_eq!(named("nic0,IB0:2"), Ok((1, 0)));
    assert_eq!(named("vlan9"), Ok((0, 3)));
    assert_eq!(named("en2"), Ok((2, 0)));
    for text in ["nic", "nic0:2", "eth0:2"] {
        assert_eq!(named(text), Err(GidError::FilterMatchesNothing(FilterPart::Device)), "{text}");
    }
    assert_eq!(best(|filter| filter.device = Some(Name::new("VLAN9"))), Ok((0, 3)));
}

#[test]
fn a_bad_list_of_devices_is_refused() {
    let error = |text: &str| text.parse::<DeviceList>().unwrap_err();
    assert_eq!(["", " ,", ":1", "a/b", "a,$b", &"x".repeat(64)].map(error), [ParseDevicesError::Name; 6]);
    assert_eq!(["a:", "a:0", "a:256", "a:1:1", "a:b"].map(error), [ParseDevicesError::Port; 5]);
    assert_eq!("a,".repeat(128).parse::<DeviceList>().unwrap().iter().count(), 128);
    assert_eq!(error(&"a,".repeat(129)), ParseDevicesError::TooLong);
}
