//! The board's Ethernet controller, as a driver for smoltcp. All that verbcore adds is `PollReceive`.

use core::task::{Context, Poll};

use embassy_sync::waitqueue::AtomicWaker;
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use verbcore_core::soft::PollReceive;
use verbcore_core::wire::MacAddress;

const LONGEST_FRAME: usize = 1514;
const CHECKSUM: usize = 4;
const BUFFER: usize = (LONGEST_FRAME + CHECKSUM).next_multiple_of(4);
const TX_COMMAND: usize = 8;
const RX_FIFO: usize = 10_560;

const MAC_CR: u32 = 1;
const MAC_ADDRH: u32 = 2;
const MAC_ADDRL: u32 = 3;
const MAC_BUSY: u32 = 1 << 31;
const MAC_RECEIVES_AND_SENDS: u32 = 0b11 << 2;
const TX_ON_WITHOUT_STATUS: u32 = 0b11 << 1;
const TX_ONLY_SEGMENT: u32 = 0b11 << 12;
const IRQ_ON_ACTIVE_HIGH: u32 = 0x111;
const FRAME_ARRIVED: u32 = 1 << 3;
const RX_DAMAGED: u32 = 1 << 15;

static WAKER: AtomicWaker = AtomicWaker::new();

#[derive(Clone, Copy)]
enum Register {
    RxData = 0x00,
    TxData = 0x20,
    RxStatus = 0x40,
    IrqCfg = 0x54,
    IntSts = 0x58,
    IntEn = 0x5c,
    TxCfg = 0x70,
    RxFifoInf = 0x7c,
    TxFifoInf = 0x80,
    MacCsrCmd = 0xa4,
    MacCsrData = 0xa8,
}

impl Register {
    const BASE: usize = 0x4020_0000;

    fn read(self) -> u32 {
        // SAFETY: the board has this register, and the controller does no DMA.
        unsafe { ((Self::BASE + self as usize) as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as for `read`.
        unsafe { ((Self::BASE + self as usize) as *mut u32).write_volatile(value) }
    }
}

pub struct Lan9118(());
pub struct RxToken(());
pub struct TxToken(());

impl Lan9118 {
    pub fn start(MacAddress([a, b, c, d, e, f]): MacAddress) -> Self {
        write_mac(MAC_ADDRL, u32::from_le_bytes([a, b, c, d]));
        write_mac(MAC_ADDRH, u32::from_le_bytes([e, f, 0, 0]));
        write_mac(MAC_CR, MAC_RECEIVES_AND_SENDS);
        Register::TxCfg.write(TX_ON_WITHOUT_STATUS);
        Register::IrqCfg.write(IRQ_ON_ACTIVE_HIGH);
        crate::mps2::unmask_ethernet();
        Self(())
    }
}

fn write_mac(index: u32, value: u32) {
    Register::MacCsrData.write(value);
    Register::MacCsrCmd.write(MAC_BUSY | index);
    assert!((0..100_000).any(|_| Register::MacCsrCmd.read() & MAC_BUSY == 0), "the LAN9118's MAC does not answer");
}

fn has_frame() -> bool {
    Register::RxFifoInf.read() >> 16 & 0xff > 0
}

pub fn on_interrupt() {
    Register::IntEn.write(0);
    WAKER.wake();
}

impl PollReceive for Lan9118 {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        // Before the look, so that a frame which comes after it wakes the task.
        WAKER.register(context.waker());
        Register::IntSts.write(FRAME_ARRIVED);
        Register::IntEn.write(FRAME_ARRIVED);
        if has_frame() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl phy::Device for Lan9118 {
    type RxToken<'a> = RxToken;
    type TxToken<'a> = TxToken;

    fn receive(&mut self, now: Instant) -> Option<(RxToken, TxToken)> {
        has_frame().then_some(RxToken(())).zip(self.transmit(now))
    }

    fn transmit(&mut self, _: Instant) -> Option<TxToken> {
        (Register::TxFifoInf.read() as usize & 0xffff >= BUFFER + TX_COMMAND).then_some(TxToken(()))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ethernet, LONGEST_FRAME);
        capabilities.max_burst_size = Some(RX_FIFO / BUFFER);
        capabilities
    }
}

impl phy::RxToken for RxToken {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        let (status, mut frame) = (Register::RxStatus.read(), [0; BUFFER]);
        let length = status as usize >> 16 & 0x3fff;
        // A frame that is too long must leave the FIFO too.
        for at in (0..length).step_by(4) {
            frame[at % BUFFER..][..4].copy_from_slice(&Register::RxData.read().to_le_bytes());
        }
        let is_usable = length <= BUFFER && status & RX_DAMAGED == 0;
        read(&frame[..if is_usable { length.saturating_sub(CHECKSUM) } else { 0 }])
    }
}

impl phy::TxToken for TxToken {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut frame = [0; BUFFER];
        let result = fill(&mut frame[..length]);
        Register::TxData.write(TX_ONLY_SEGMENT | length as u32);
        Register::TxData.write(length as u32);
        for word in &frame.as_chunks().0[..length.div_ceil(4)] {
            Register::TxData.write(u32::from_le_bytes(*word));
        }
        result
    }
}
