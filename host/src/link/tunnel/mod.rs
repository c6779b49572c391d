//! A handshake's stream that carries packets too.
//!
//! Its owner goes on using it for the handshake's frames, and any number of devices use its *lanes*, one for
//! each queue pair. They may be on different threads. Whoever reads sorts what it finds, and wakes the others.

mod frames;

use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use frames::{Outbox, Splitter};
use verbcore_core::connect::{FrameHeader, FrameKind, HandshakeError};

use crate::fork::CloseInChild;
use crate::os;
use crate::signal::Signal;

/// Beyond this many bytes in one queue, packets are dropped as a full socket would drop them, and the
/// handshake's frames are left in the stream.
const MOST_QUEUED: usize = 16 << 20;
/// What one unread frame costs beside its body.
const FRAME_COST: usize = 64;
/// How many reads the owner spends on looking for its next frame.
const OWNERS_READS: usize = 64;

pub(crate) trait Bytes: Read + Write + Send {}

impl<T: Read + Write + Send> Bytes for T {}

/// Tells the queue pairs of one stream apart. Both ends give a pair the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Lane(pub u32);

/// Why no more frames come.
#[derive(Clone, Copy)]
pub(crate) enum TunnelEnd {
    Closed,
    Malformed(HandshakeError),
    Broken(ErrorKind, Option<i32>),
}

struct Inbox {
    packets: Vec<Vec<u8>>,
    bytes: usize,
    /// Has the lane's device read the tunnel.
    waker: Waker,
}

struct State {
    _inherited: CloseInChild,
    stream: Box<dyn Bytes>,
    splitter: Splitter,
    outbox: Outbox,
    frames: VecDeque<(FrameKind, Vec<u8>)>,
    frame_bytes: usize,
    /// The other side's owner has gone, though its lanes may go on.
    has_no_more_frames: bool,
    /// This side's owner has gone.
    wants_no_frames: bool,
    lanes: HashMap<Lane, Inbox>,
    end: Option<TunnelEnd>,
    /// What was sent before may still be read.
    is_write_broken: bool,
}

pub(crate) struct Tunnel {
    state: Mutex<State>,
    descriptor: Arc<dyn AsFd + Send + Sync>,
    /// It is set while the owner has a frame or the end to take.
    pub has_frames: Arc<Signal>,
}

impl Tunnel {
    /// `started` is what has been read of the next frame.
    pub fn new(
        stream: Box<dyn Bytes>,
        descriptor: Arc<dyn AsFd + Send + Sync>,
        started: Vec<u8>,
        has_frames: Arc<Signal>,
    ) -> Arc<Self> {
        let state = State {
            _inherited: CloseInChild::new(&descriptor),
            stream,
            splitter: Splitter(started),
            outbox: Outbox::default(),
            frames: VecDeque::new(),
            frame_bytes: 0,
            has_no_more_frames: false,
            wants_no_frames: false,
            lanes: HashMap::new(),
            end: None,
            is_write_broken: false,
        };
        Arc::new(Self { state: Mutex::new(state), descriptor, has_frames })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    /// Only a stream of the program's own could have poisoned it.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The owner's next frame, if all of it has come.
    pub fn next_frame(&self) -> Result<Option<(FrameKind, Vec<u8>)>, TunnelEnd> {
        let mut state = self.lock();
        state.flush();
        let (mut scratch, mut reads) = ([0; 16 << 10], 0..OWNERS_READS);
        let mut has_more = state.frame_bytes >= MOST_QUEUED;
        while state.frames.is_empty() && reads.next().is_some() {
            has_more = state.read(&mut scratch, &mut |_, _| false);
            if !has_more {
                break;
            }
        }
        if has_more {
            // The descriptor may never tell the devices of what is left.
            state.lanes.values().for_each(|inbox| inbox.waker.wake_by_ref());
        }
        let frame = state.frames.pop_front().inspect(|(_, body)| state.frame_bytes -= body.len() + FRAME_COST);
        self.update_signal(&state);
        let end = state.end.or(state.has_no_more_frames.then_some(TunnelEnd::Closed));
        end.filter(|_| frame.is_none()).map_or(Ok(frame), Err)
    }

    /// Queues one of the owner's frames. Returns what [`Tunnel::has_written`] must be asked.
    pub fn send_frame(&self, header: FrameHeader, body: &[u8]) -> u64 {
        let mut state = self.lock();
        state.outbox.push(header).copy_from_slice(body);
        state.outbox.written + state.outbox.len() as u64
    }

    /// Writes what it can, and says whether that includes the frame with this mark.
    pub fn has_written(&self, mark: u64) -> Result<bool, TunnelEnd> {
        let mut state = self.lock();
        state.flush();
        let is_written = state.outbox.written > mark || (state.outbox.written == mark && state.outbox.is_flushed());
        if !is_written && (state.is_write_broken || state.has_no_more_frames) {
            return Err(state.end.unwrap_or(TunnelEnd::Closed));
        }
        Ok(is_written)
    }

    /// Whether TCP has yet to deliver the frame with this mark.
    pub fn is_delivering(&self, mark: u64) -> bool {
        let state = self.lock();
        let delivered = state.outbox.written.saturating_sub(os::unacknowledged(self.descriptor()));
        delivered < mark && !state.is_write_broken && state.end.is_none()
    }

    /// Whether the other side's owner has gone, and would not read a frame.
    pub fn is_disowned(&self) -> bool {
        self.lock().has_no_more_frames
    }

    /// Whether so much waits that a sender with no window of its own must pause.
    pub(super) fn is_filling(&self) -> bool {
        let mut state = self.lock();
        if state.outbox.len() >= MOST_QUEUED / 2 {
            state.flush();
        }
        state.outbox.len() >= MOST_QUEUED / 2
    }

    /// The owner has gone. The stream stays open for the lanes, so a frame must tell the other side.
    pub fn disown(&self) {
        let mut state = self.lock();
        (state.frames, state.frame_bytes, state.wants_no_frames) = (VecDeque::new(), 0, true);
        if !state.lanes.is_empty() {
            FrameHeader::new(FrameKind::Close, 0).into_iter().for_each(|header| _ = state.outbox.push(header));
            state.lanes.values().for_each(|inbox| inbox.waker.wake_by_ref());
        }
        state.flush();
    }

    pub(super) fn open_lane(&self, lane: Lane, waker: Waker) {
        self.lock().lanes.insert(lane, Inbox { packets: Vec::new(), bytes: 0, waker });
    }

    pub(super) fn close_lane(&self, lane: Lane) {
        let mut state = self.lock();
        state.lanes.remove(&lane);
        state.flush();
    }

    /// Queues a packet of `length` bytes, which `fill` writes. Returns false if it is lost.
    pub(super) fn send_packet(&self, lane: Lane, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let (mut state, number) = (self.lock(), lane.0.to_be_bytes());
        let has_room = state.outbox.len() < MOST_QUEUED && !state.is_write_broken && state.end.is_none();
        let Some(header) = FrameHeader::new(FrameKind::Packet, number.len() + length).filter(|_| has_room) else {
            return false;
        };
        let (start, packet) = state.outbox.push(header).split_at_mut(number.len());
        start.copy_from_slice(&number);
        fill(packet);
        true
    }

    /// Whatever is left makes the descriptor writable later.
    pub(super) fn flush(&self) {
        self.lock().flush();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.lock().end.is_some()
    }

    /// Gives `take` the packets that wait for these lanes, and those of one read. `take` says whether
    /// the lane is one of its own. Returns whether more may wait.
    pub(super) fn receive(
        &self,
        own: impl Iterator<Item = Lane>,
        scratch: &mut [u8],
        take: &mut dyn FnMut(Lane, &[u8]) -> bool,
    ) -> bool {
        let mut state = self.lock();
        state.flush();
        for lane in own {
            let Some(inbox) = state.lanes.get_mut(&lane) else { continue };
            inbox.bytes = 0;
            mem::take(&mut inbox.packets).iter().for_each(|packet| _ = take(lane, packet));
        }
        let has_more = state.read(scratch, take);
        self.update_signal(&state);
        has_more
    }

    fn update_signal(&self, state: &State) {
        let has_news = !state.frames.is_empty() || state.has_no_more_frames || state.end.is_some();
        if has_news { self.has_frames.set() } else { self.has_frames.clear() }
    }
}

impl State {
    fn flush(&mut self) {
        let outcome = self.outbox.write_to(&mut self.stream);
        if outcome.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            (self.outbox, self.is_write_broken) = (Outbox::default(), true);
        }
    }

    /// Reads once. Returns whether another read may find more.
    fn read(&mut self, scratch: &mut [u8], take: &mut dyn FnMut(Lane, &[u8]) -> bool) -> bool {
        if self.end.is_some() || self.frame_bytes >= MOST_QUEUED {
            return false;
        }
        self.end = match self.stream.read(scratch) {
            Ok(0) => Some(TunnelEnd::Closed),
            Ok(count) => self.sort(&scratch[..count], take).err().map(TunnelEnd::Malformed),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            Err(error) if error.kind() == ErrorKind::Interrupted => None,
            Err(error) => Some(TunnelEnd::Broken(error.kind(), error.raw_os_error())),
        };
        if self.end.is_some() {
            self.lanes.values().for_each(|inbox| inbox.waker.wake_by_ref());
        }
        self.end.is_none()
    }

    fn sort(&mut self, bytes: &[u8], take: &mut dyn FnMut(Lane, &[u8]) -> bool) -> Result<(), HandshakeError> {
        self.splitter.split(bytes, |kind, body| match (kind, body.split_first_chunk()) {
            (FrameKind::Packet, Some((number, packet))) => {
                let lane = Lane(u32::from_be_bytes(*number));
                if !take(lane, packet)
                    && let Some(inbox) = self.lanes.get_mut(&lane).filter(|inbox| inbox.bytes < MOST_QUEUED)
                {
                    inbox.bytes += packet.len() + FRAME_COST;
                    inbox.packets.push(packet.to_vec());
                    if inbox.packets.len() == 1 {
                        inbox.waker.wake_by_ref();
                    }
                }
            }
            (FrameKind::Close, _) => self.has_no_more_frames = true,
            _ if self.wants_no_frames => {}
            _ => {
                self.frame_bytes += body.len() + FRAME_COST;
                self.frames.push_back((kind, body.to_vec()));
            }
        })
    }
}
