//! The `Frames` trait itself: its defaults, and a driver behind a reference.

use crate::harness::*;

/// It has only what a driver must have.
struct Plain(Driver);

impl Frames for Plain {
    fn mtu(&self) -> u32 {
        self.0.mtu()
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.0.receive()
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        self.0.send_buffer()
    }

    fn send(&mut self, length: usize) {
        self.0.send(length);
    }
}

/// A device that has been given a question for its address, and the time at which it asks to be called again.
fn asked<F: Frames>(
    driver: &mut F,
    give: fn(&mut F, Vec<Vec<u8>>),
) -> (SoftDevice<'static, impl Link + use<'_, F>>, Option<Instant>) {
    let mut peer = Host::new(2);
    peer.post(v4(1), 0);
    give(driver, peer.output());
    let (link, limits) = (EthernetLink::new(driver, &config(1), [0; ONE_PACKET]).unwrap(), Limits::new(1, 1));
    assert!(format!("{link:?}").contains("192.0.2.1") && link.kind(Qpn::new(2)) == LinkKind::Ethernet);
    let storage = Box::leak(Box::new_uninit_slice(limits.storage_size()));
    let mut device = SoftDevice::new(storage, &SoftConfig::new(limits, [1; 16]), link).unwrap();
    let deadline = device.progress(Instant::default());
    (device, deadline)
}

/// The port's state and buffer, the interface's name, and the errors.
fn report(device: &impl Device) -> (PortState, Option<u32>, Option<Name>, u64) {
    let (port, entry) = (device.port(PortNumber::FIRST).unwrap(), device.gid(PortNumber::FIRST, 0).unwrap().unwrap());
    (port.state, port.receive_buffer, entry.interface, device.counters().unwrap().link_errors)
}

#[test]
fn a_driver_with_only_the_required_methods_is_up_and_the_links_alone() {
    let mut driver = Plain(Driver::new(1500));
    let (device, deadline) = asked(&mut driver, |driver, frames| driver.0.inbox.extend(frames));
    assert_eq!((report(&device), deadline), ((PortState::Active, None, None, 0), None));
    drop(device);
    assert_eq!(driver.0.outbox.len(), 1);
}

#[test]
fn a_driver_behind_a_reference_gets_every_call() {
    let mut driver = Driver::new(1500);
    (driver.is_up, driver.capacity, driver.errors, driver.passed_on) = (false, Some(9000), 3, Some(Vec::new()));
    let (device, _) = asked(&mut driver, |driver, frames| driver.inbox.extend(frames));
    assert_eq!(report(&device), (PortState::Down, Some(9000), Some(Name::new("hub")), 3));
    drop(device);
    assert_eq!((driver.outbox.len(), driver.accepted.len(), driver.passed_on.unwrap().len()), (0, 3, 1));
}

#[test]
fn a_driver_that_still_holds_frames_is_called_again_shortly() {
    let mut driver = Driver::new(1500);
    driver.is_flushed = false;
    let (_, deadline) = asked(&mut driver, |driver, frames| driver.inbox.extend(frames));
    assert_eq!(deadline, Some(Instant::from_nanos(50_000)));
}

#[test]
fn a_packet_that_has_outgrown_the_drivers_buffer_is_counted() {
    let (mut near, mut far) = (Host::new(1), Host::new(2));
    near.post(v4(2), 0);
    run(&mut [&mut near, &mut far], ms(1));
    (near.driver().mtu, near.driver().errors) = (500, 10);
    (1..3).for_each(|label| near.post(v4(2), label));
    assert_eq!((near.output().len(), near.counters().unsent), (0, 2));
    assert_eq!(near.device.counters().unwrap().link_errors, 12);
}
