//! Two devices WRITE and SEND to each other, over a cable that loses a frame. The exit status says whether all arrived.

#![no_std]
#![no_main]

use core::cell::Cell;
use core::hint::black_box;
use core::mem::{ManuallyDrop, MaybeUninit};

use cortex_m::singleton;
use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::Access;
use verbcore_core::soft::{EthernetConfig, EthernetLink, Frames, Limits, SoftConfig, SoftDevice};
use verbcore_core::types::{Cidr, Instant, PortNumber, Psn, RemoteAddress, Transport};
use verbcore_core::verbs::{Completion, Cq, Device, Mr, Qp, QpSpec, RecvRequest, SendRequest, Status};
use verbcore_core::wire::MacAddress;

const LIMITS: Limits = Limits::new(1, 2);
const FRAME: usize = 1520;
/// Three packets.
const MESSAGE: usize = 2500;
const LOST_FRAME: u32 = 3;

/// The board has 32 interrupts. Without this, cortex-m-rt would reserve flash for 240.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [usize; 32] = [0; _];

/// One direction of the cable, which holds one frame.
struct Wire {
    frame: [Cell<u8>; FRAME],
    length: Cell<usize>,
}

struct Controller<'a> {
    incoming: &'a Wire,
    outgoing: &'a Wire,
    buffer: &'a mut [u8; FRAME],
    sent: u32,
}

/// The compiler must know as little of the frames as it would with real hardware.
impl Frames for Controller<'_> {
    fn mtu(&self) -> u32 {
        black_box(1500)
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.buffer.iter_mut().zip(&self.incoming.frame).for_each(|(to, from)| *to = from.get());
        black_box(self.buffer.get(..self.incoming.length.take()).filter(|frame| !frame.is_empty()))
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        black_box((self.outgoing.length.get() == 0).then_some(self.buffer))
    }

    fn send(&mut self, length: usize) {
        self.sent += 1;
        self.outgoing.frame.iter().zip(&*self.buffer).for_each(|(to, from)| to.set(*from));
        self.outgoing.length.set(if self.sent == LOST_FRAME { 0 } else { length });
    }
}

struct Ram {
    storage: [MaybeUninit<u8>; LIMITS.storage_size()],
    holding: [u8; FRAME],
    buffer: [u8; FRAME],
    /// What it sends, then where WRITEs land, and then where SENDs do.
    region: [[u8; MESSAGE]; 3],
}

struct Board<'a> {
    /// Firmware keeps its device for good.
    device: ManuallyDrop<SoftDevice<'a, EthernetLink<Controller<'a>>>>,
    cq: Cq,
    qp: Qp,
    mr: Mr,
    remote: RemoteAddress,
    endpoint: Endpoint,
}

impl<'a> Board<'a> {
    fn open(number: u8, ram: &'static mut Ram, [incoming, outgoing]: [&'a Wire; 2]) -> Option<Self> {
        ram.region[0].iter_mut().for_each(|byte| *byte = black_box(number));
        let address = Cidr::new(black_box([192, 0, 2, number]).into(), 24)?;
        let config = EthernetConfig::new(MacAddress([2, 0, 0, 0, 0, number]), address);
        let controller = Controller { incoming, outgoing, buffer: &mut ram.buffer, sent: 0 };
        let link = EthernetLink::new(controller, &config, &mut ram.holding[..]).ok()?;
        // A real device takes its seed from a source of entropy.
        let config = SoftConfig::new(LIMITS, black_box([number; 16]));
        let mut device = ManuallyDrop::new(SoftDevice::new(&mut ram.storage, &config, link).ok()?);
        let (pd, cq) = (device.create_pd().ok()?, device.create_cq(4).ok()?);
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 2)).ok()?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let mr = device.register(pd, ram.region.as_flattened_mut().into(), access).ok()?;
        let (source, options) = (device.gid(PortNumber::FIRST, 0).ok()??.slot, ConnectOptions::default());
        let endpoint = Endpoint::describe(&*device, qp, PortNumber::FIRST, source, Psn::new(0), &options).ok()?;
        Some(Self { remote: device.region(mr).ok()?.remote, device, cq, qp, mr, endpoint })
    }

    fn start(&mut self, peer: &Self) -> Option<()> {
        let agreement = negotiate(&self.endpoint, black_box(&peer.endpoint)).ok()?;
        establish(&mut *self.device, self.qp, &agreement, &ConnectOptions::default()).ok()?;
        let [source, inbox] = [0, 2 * MESSAGE].map(|offset| self.mr.slice(offset, MESSAGE as u32));
        self.device.post_recv(self.qp, black_box(&[RecvRequest::new(0, inbox)])).ok()?;
        let write = SendRequest::write(1, source, peer.remote.plus(MESSAGE as u64));
        self.device.post_send(self.qp, black_box(&[write, SendRequest::send(2, source)])).ok()
    }

    /// Returns how many requests have succeeded.
    fn poll(&mut self, now: Instant) -> Option<usize> {
        let mut completion = [Completion::default()];
        self.device.progress(now);
        self.device.poll_cq(self.cq, &mut completion).ok().filter(|_| completion[0].status == Status::Success)
    }

    fn has_both_messages(&self, peer: u8) -> bool {
        let mut byte = [0];
        (MESSAGE..3 * MESSAGE).all(|at| self.device.read_region(self.mr, at, &mut byte).is_ok() && byte == [peer])
    }
}

fn run() -> Option<bool> {
    let wires = [const { Wire { frame: [const { Cell::new(0) }; _], length: Cell::new(0) } }; 2];
    const RAM: Ram = Ram { storage: [MaybeUninit::new(0); _], holding: [0; _], buffer: [0; _], region: [[0; _]; _] };
    let ([one, other], [first, second]) = (&wires, singleton!(: [Ram; 2] = [RAM; 2])?);
    let (mut a, mut b) = (Board::open(1, first, [one, other]), Board::open(2, second, [other, one]));
    let (a, b) = (a.as_mut()?, b.as_mut()?);
    a.start(b)?;
    b.start(a)?;
    let mut completed = 0;
    for tick in 0..10_000 {
        let now = Instant::from_nanos(tick * 100_000);
        completed += a.poll(now)? + b.poll(now)?;
    }
    Some(completed == 6 && a.has_both_messages(2) && b.has_both_messages(1))
}

#[cortex_m_rt::entry]
fn main() -> ! {
    semihosting::process::exit(if run() == Some(true) { 0 } else { 1 })
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    semihosting::process::exit(2)
}
