//! QEMU's mps2-an386: its timers and its interrupts. Entropy comes from the host, by semihosting.

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use embassy_time::driver_cmsdk::{self, regs::Registers};

const CLOCK_HZ: u32 = 25_000_000;
const TIMERS: [usize; 2] = [0x4000_0000, 0x4000_1000];

#[derive(Clone, Copy, PartialEq, Eq)]
struct Interrupt(u16);

const TIMEKEEPER: Interrupt = Interrupt(8);
const ALARM: Interrupt = Interrupt(9);
const ETHERNET: Interrupt = Interrupt(13);

// SAFETY: the three numbers are the board's, and never change.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self.0
    }
}

pub fn start() {
    cortex_m::Peripherals::take().expect("the board starts once");
    // SAFETY: the board has a timer at each address, and only this one call takes them.
    let [timekeeper, alarm] = TIMERS.map(|address| unsafe { Registers::new_mmio_at(address) });
    driver_cmsdk::init_cortex_m(CLOCK_HZ, TIMEKEEPER, timekeeper, ALARM, alarm);
}

/// The controller's line is active until its polarity has been set.
pub fn unmask_ethernet() {
    // SAFETY: no critical section relies on this mask.
    unsafe { NVIC::unmask(ETHERNET) };
}

/// A real board reads its random number generator. verbcore's seeds must differ at each start.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    semihosting::experimental::random::fill_bytes(&mut bytes).expect("the host has entropy");
    bytes
}

#[cortex_m_rt::exception]
unsafe fn DefaultHandler(number: i16) {
    match Interrupt(number as u16) {
        // SAFETY: this is that timer's interrupt.
        TIMEKEEPER => unsafe { driver_cmsdk::on_interrupt_timekeeping() },
        // SAFETY: the same.
        ALARM => unsafe { driver_cmsdk::on_interrupt_alarm() },
        ETHERNET => crate::lan9118::on_interrupt(),
        _ => panic!("exception {number}"),
    }
}
