//! Connects a queue pair to itself over a cable that leads nowhere, and logs what happens through defmt.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use cortex_m::singleton;
use defmt_semihosting as _;
use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::{Access, QpAttrs};
use verbcore_core::soft::{EthernetConfig, EthernetLink, Frames, Limits, SoftConfig, SoftDevice};
use verbcore_core::types::{Cidr, Instant, PortNumber, Psn, Transport};
use verbcore_core::verbs::{Completion, Cq, Device, Memory, QpSpec, Result, SendRequest};
use verbcore_core::wire::MacAddress;

const LIMITS: Limits = Limits::new(1, 2);
const FRAME: usize = 1518;

/// Packets to the link's own address never reach the driver.
struct NoCable([u8; FRAME]);

impl Frames for NoCable {
    fn mtu(&self) -> u32 {
        1500
    }

    fn receive(&mut self) -> Option<&[u8]> {
        None
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.0)
    }

    fn send(&mut self, _length: usize) {}
}

fn complete(device: &mut dyn Device, cq: Cq) -> Result<Completion> {
    let mut completion = [Completion::default()];
    for _ in 0..100 {
        device.progress(Instant::default());
        if device.poll_cq(cq, &mut completion)? == 1 {
            return Ok(completion[0]);
        }
    }
    defmt::panic!("nothing completed")
}

fn run(buffer: &'static mut [u8]) -> Result<()> {
    let address = defmt::unwrap!(Cidr::new([192, 0, 2, 9].into(), 24));
    let addresses = EthernetConfig::new(MacAddress([2, 0, 0, 0, 0, 9]), address);
    let link = EthernetLink::new(NoCable([0; FRAME]), &addresses, [0; FRAME])?;
    let mut storage = [MaybeUninit::uninit(); LIMITS.storage_size()];
    // Nobody else is on this link. A real device takes its seed from a source of entropy.
    let device = &mut SoftDevice::new(&mut storage, &SoftConfig::new(LIMITS, [7; 16]), link)?;

    let (pd, cq) = (device.create_pd()?, device.create_cq(4)?);
    let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 2))?;
    let mr = device.register(pd, Memory::from(buffer), Access::all())?;
    defmt::info!("refused: {}", device.modify_qp(qp, &QpAttrs::rts(Psn::new(0))));

    let (source, options) = (defmt::unwrap!(device.gid(PortNumber::FIRST, 0)?).slot, ConnectOptions::default());
    let own = Endpoint::describe(device, qp, PortNumber::FIRST, source, Psn::new(0), &options)?;
    establish(device, qp, &negotiate(&own, &own)?, &options)?;

    let (start, mut copy) = (device.region(mr)?.remote, [0; 5]);
    device.write_region(mr, 0, b"hello")?;
    for offset in [8, 60] {
        device.post_send(qp, &[SendRequest::write(offset, mr.slice(0, 5), start.plus(offset))])?;
        defmt::info!("WRITE at {}: {}", offset, complete(device, cq)?.status);
    }
    device.read_region(mr, 8, &mut copy)?;
    defmt::info!("copied {=[u8]:a}", copy);
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    defmt::unwrap!(run(defmt::unwrap!(singleton!(: [u8; 64] = [0; 64]))));
    semihosting::process::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", info);
    semihosting::process::exit(1)
}
