//! A device that lies in its storage, with its link.

use std::mem::MaybeUninit;

use crate::harness::*;

const LIMITS: Limits = Limits::new(1, 2);
const SIZE: usize = LIMITS.storage_size_on_ethernet(1500);
const CONFIG: SoftConfig = SoftConfig::new(LIMITS, [1; 16]);

#[test]
fn it_fits_its_stated_size_at_any_alignment_and_answers() {
    let mut peer = Host::new(2);
    peer.post(v4(1), 0);
    let question = peer.output();
    for offset in 0..16 {
        let (mut storage, mut driver) = ([MaybeUninit::uninit(); SIZE + 16], Driver::new(1500));
        driver.inbox.extend(question.clone());
        let addresses = EthernetConfig::without_address(mac(1));
        let mut device =
            EthernetDevice::in_place(&mut storage[offset..][..SIZE], &CONFIG, &mut driver, &addresses).unwrap();
        device.set_addresses(&[config(1).address], None).unwrap();
        device.progress(Instant::default());
        assert_eq!(destination_of(&device.link().frames().outbox[0]), mac(2));
        assert!(size_of_val(&device) <= 64);
    }
}

#[test]
fn too_little_storage_is_refused_with_the_size_that_would_do() {
    for (length, mtu) in [(0, 1500), (SIZE - 1, 1500), (SIZE, 1501), (SIZE, u32::MAX)] {
        let (mut storage, mut driver) = ([MaybeUninit::uninit(); SIZE], Driver::new(mtu));
        let refused = EthernetDevice::in_place(&mut storage[..length], &CONFIG, &mut driver, &config(1)).unwrap_err();
        let needed = LIMITS.storage_size_on_ethernet(mtu) as u64;
        assert!(matches!(refused.cause(), Cause::TooLarge { value, .. } if value == needed), "{refused}");
    }
}
