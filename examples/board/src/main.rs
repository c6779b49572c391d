//! A board that takes a DHCP lease, answers ping, and streams frames to `host/examples/receiver.rs`.
//!
//! smoltcp and verbcore share the controller, the MAC address and the lease, in one embassy task.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

mod ip_stack;
#[allow(unsafe_code)]
mod lan9118;
#[allow(unsafe_code)]
mod mps2;
mod stream;

use core::mem::MaybeUninit;
use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use embassy_executor::Spawner;
use embassy_time::with_deadline;
use semihosting::println;
use verbcore_core::soft::{EthernetConfig, EthernetDevice, Limits, SharedPhy, SoftConfig};
use verbcore_core::types::{Instant, earliest};
use verbcore_core::verbs::{Device, Event, Result};
use verbcore_core::wire::MacAddress;

use ip_stack::IpStack;
use lan9118::Lan9118;
use stream::Stream;

const MAC: MacAddress = MacAddress([2, 0, 0, 0, 0, 9]);
const RECEIVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 7471));
/// One queue pair is the connection manager's, and one the stream's.
const LIMITS: Limits = Limits::new(2, 4);

#[embassy_executor::main]
async fn main(_spawner: Spawner) {
    mps2::start();
    if let Err(error) = run().await {
        panic!("{error}");
    }
}

async fn run() -> Result<()> {
    // What outlives an `await` lies in the task's static memory, not on the stack.
    let mut two_frames = [0; 3036];
    let mut storage = [MaybeUninit::uninit(); LIMITS.storage_size_on_ethernet(1500)];
    let mut shared = SharedPhy::new(Lan9118::start(MAC), &mut two_frames)?;
    let mut ip = IpStack::new(&mut shared, MAC, mps2::random());
    let (config, addresses) = (SoftConfig::new(LIMITS, mps2::random()), EthernetConfig::without_address(MAC));
    let mut device = EthernetDevice::in_place(&mut storage, &config, &mut shared, &addresses)?;
    let mut stream = Stream::new(&mut device, RECEIVER, mps2::random())?;

    loop {
        let now = Instant::from_nanos(embassy_time::Instant::now().as_micros() * 1000);
        let device_deadline = device.progress(now);
        let ip_deadline = ip.poll(*device.link_mut().frames_mut(), now);
        if let Err(error) = device.follow_interface(ip.interface()) {
            println!("{error}");
        }
        while let Some(event) = device.poll_event()? {
            if let Event::GidChanged(port) = event {
                match device.gid(port, 0)? {
                    Some(entry) => println!("address: {}", entry.slot.gid.to_ip()),
                    None => println!("address: none"),
                }
            }
        }
        let stream_deadline = stream.poll(&mut device, now)?;

        match earliest(device_deadline, earliest(ip_deadline, stream_deadline)) {
            Some(deadline) => {
                let deadline = embassy_time::Instant::from_micros(deadline.as_nanos().div_ceil(1000));
                _ = with_deadline(deadline, device.ready()).await;
            }
            None => device.ready().await,
        }
    }
}
