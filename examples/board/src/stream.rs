//! Sends numbered frames from two buffers: one is filled while the other travels.
//!
//! After any failure it calls again, and goes on with the first frame that was not acknowledged.

use core::fmt::Display;
use core::mem::MaybeUninit;
use core::net::SocketAddr;
use core::time::Duration;

use cortex_m::singleton;
use semihosting::println;
use verbcore_core::connect::ConnectOptions;
use verbcore_core::connect::cm::{Config, ConnectionId, EventKind, Manager};
use verbcore_core::qp::Access;
use verbcore_core::types::{Instant, PortNumber, Transport, earliest};
use verbcore_core::verbs::{Completion, Cq, Device, Mr, Pd, Qp, QpSpec, Result, SendRequest, Status};

const FRAME: usize = 4096;
const BETWEEN_CALLS: Duration = Duration::from_millis(100);
/// A connection that is closing keeps its place until the peer has answered.
const CONNECTIONS: u32 = 2;
const SIZES: Config = Config::new(CONNECTIONS, [0; 16]);

struct Connection {
    id: ConnectionId,
    qp: Qp,
    is_established: bool,
}

pub struct Stream {
    manager: Manager<'static>,
    receiver: SocketAddr,
    pd: Pd,
    cq: Cq,
    buffers: [Mr; 2],
    connection: Option<Connection>,
    next_call: Instant,
    /// Counts of frames, which wrap.
    acknowledged: u32,
    posted: u32,
}

/// Stands in for a sensor. The receiver checks each word.
fn capture(number: u32, frame: &mut [u8]) {
    for (index, word) in (0u32..).zip(frame.chunks_exact_mut(4)) {
        word.copy_from_slice(&number.wrapping_add(index.wrapping_mul(0x9e37_79b9)).to_le_bytes());
    }
}

impl Stream {
    // Inlined, its temporaries would stay in the task's stack frame.
    #[inline(never)]
    pub fn new(device: &mut impl Device, receiver: SocketAddr, seed: [u8; 16]) -> Result<Self> {
        let storage = singleton!(: [MaybeUninit<u8>; SIZES.storage_size()] = [MaybeUninit::uninit(); _]).unwrap();
        let messages: &mut [u8] = singleton!(: [u8; SIZES.buffer_size()] = [0; _]).unwrap();
        let manager = Manager::new(storage, messages.into(), device, &Config::new(CONNECTIONS, seed))?;
        let (pd, cq) = (device.create_pd()?, device.create_cq(2)?);
        let (first, second) = singleton!(: [u8; 2 * FRAME] = [0; _]).unwrap().split_at_mut(FRAME);
        let mut register = |bytes: &'static mut [u8]| device.register(pd, bytes.into(), Access::empty());
        let (buffers, next_call) = ([register(first)?, register(second)?], Instant::default());
        Ok(Self { manager, receiver, pd, cq, buffers, connection: None, next_call, acknowledged: 0, posted: 0 })
    }

    /// Follows the device's `progress`. Returns when to call again at the latest.
    pub fn poll(&mut self, device: &mut impl Device, now: Instant) -> Result<Option<Instant>> {
        while let Some(event) = self.manager.poll(device, now)? {
            match (event.kind, &mut self.connection) {
                (EventKind::Connected(_), Some(connection)) => connection.is_established = true,
                (EventKind::Ended(ending), _) => self.hang_up(device, now, &ending)?,
                _ => {}
            }
        }
        let mut done = [Completion::default()];
        while device.poll_cq(self.cq, &mut done)? > 0 {
            match done[0].status {
                Status::Success => self.acknowledged = self.acknowledged.wrapping_add(1),
                failure => self.hang_up(device, now, &failure)?,
            }
        }
        match self.connection {
            Some(Connection { qp, is_established: true, .. }) => self.send(device, qp)?,
            None if now >= self.next_call && device.gid(PortNumber::FIRST, 0)?.is_some() => self.call(device, now)?,
            _ => {}
        }
        Ok(earliest(self.manager.deadline(), (now < self.next_call).then_some(self.next_call)))
    }

    fn call(&mut self, device: &mut impl Device, now: Instant) -> Result<()> {
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, self.pd, self.cq, 2))?;
        let (first_frame, options) = (self.acknowledged.to_le_bytes(), ConnectOptions::default());
        match self.manager.connect(device, now, &self.receiver.into(), qp, &first_frame, &options) {
            Ok(id) => self.connection = Some(Connection { id, qp, is_established: false }),
            Err(error) => {
                device.destroy_qp(qp)?;
                self.hang_up(device, now, &error)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, device: &mut impl Device, qp: Qp) -> Result<()> {
        while self.posted.wrapping_sub(self.acknowledged) < 2 {
            let (number, buffer) = (self.posted, self.buffers[self.posted as usize % 2]);
            device.with_region(buffer, |frame| capture(number, frame))?;
            device.post_send(qp, &[SendRequest::send(number.into(), buffer.slice(0, FRAME as u32))])?;
            self.posted = number.wrapping_add(1);
        }
        Ok(())
    }

    fn hang_up(&mut self, device: &mut impl Device, now: Instant, why: &dyn Display) -> Result<()> {
        println!("stopped at frame {}: {why}", self.acknowledged);
        if let Some(Connection { id, qp, .. }) = self.connection.take() {
            self.manager.disconnect(device, now, id);
            device.destroy_qp(qp)?;
        }
        // What the queue pair left behind must not be taken for the next one's.
        device.poll_cq(self.cq, &mut [Completion::default(); 2])?;
        (self.posted, self.next_call) = (self.acknowledged, now + BETWEEN_CALLS);
        Ok(())
    }
}
