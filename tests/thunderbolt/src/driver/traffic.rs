//! Posts requests, moves frames, and completes.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use super::{Driver, Outcome, Surroundings};
use crate::abi::{self, FRAME, LOC_LEN_ERR};
use crate::shared::{Mapped, Wire};
use crate::{Profile, Rule};

pub(super) const SENDS: usize = 0;
pub(super) const RECEIVES: usize = 1;

struct Request {
    id: u64,
    entry: abi::Sge,
    /// A send's bytes when it was posted.
    bytes: Vec<u8>,
    frames_moved: u32,
    bytes_moved: u32,
    status: u32,
}

impl Request {
    fn frames(&self) -> u32 {
        self.entry.length.div_ceil(FRAME)
    }
}

#[derive(Default)]
struct Queue {
    /// Until their completions are polled. The first `finished` have one.
    requests: VecDeque<Request>,
    finished: usize,
    frames: u32,
    /// For how many more polls it shows nothing.
    held_back: u32,
}

pub(super) struct Queues {
    pub incoming: Mapped<Wire>,
    pub outgoing: Option<Mapped<Wire>>,
    pub depths: [u32; 2],
    pub has_tried_rtr: bool,
    /// The port's count when it connected.
    pub pulls: u32,
    queues: [Queue; 2],
    qpn: u32,
    frames_posted: u64,
    /// Whether the rest of a message that was too long is still to come.
    is_skipping: bool,
    failures: u64,
    random: u32,
}

/// The entry has been checked against a region, which is not deregistered while a request names it.
fn bytes_of(entry: &abi::Sge) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(entry.addr), entry.length as usize)
}

/// Ends the process as a write to the vanished doorbell does, but leaves no core file.
fn crash() {
    // SAFETY: each call gets pointers to live values, and zero is a value of `sigset_t`.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
}

impl Queues {
    pub fn new(incoming: Mapped<Wire>, depths: [u32; 2], qpn: u32) -> Self {
        let (outgoing, has_tried_rtr, pulls, queues, frames_posted, is_skipping, failures) = Default::default();
        Self {
            incoming,
            outgoing,
            depths,
            has_tried_rtr,
            pulls,
            queues,
            qpn,
            frames_posted,
            is_skipping,
            failures,
            random: qpn,
        }
    }

    pub fn names(&self, key: u32) -> bool {
        self.queues.iter().flat_map(|queue| &queue.requests).any(|request| request.entry.lkey == key)
    }

    fn is_cut(&self, around: &Surroundings, port: usize) -> bool {
        self.pulls != around.port(port).pulls.load(SeqCst)
    }

    fn transmit(&mut self, profile: Profile) {
        let is_listening = |wire: &&Wire| wire.sender.load(SeqCst) == self.qpn && !wire.is_closed.load(SeqCst);
        let (Some(wire), queue) = (self.outgoing.as_deref().filter(is_listening), &mut self.queues[SENDS]) else {
            return;
        };
        while let Some(send) = queue.requests.get_mut(queue.finished) {
            let (frame, frames) = (send.bytes.chunks(FRAME as usize).nth(send.frames_moved as usize), send.frames());
            let Some(frame) = frame else {
                (send.bytes_moved, queue.finished) = (send.entry.length, queue.finished + 1);
                continue;
            };
            if (frames > 1 && profile == Profile::MacOs26_2) || !wire.write(frame, send.frames_moved + 1 == frames) {
                return;
            }
            send.frames_moved += 1;
        }
    }

    fn land(&mut self, around: &Surroundings, port: usize) {
        let queue = &mut self.queues[RECEIVES];
        while let Some(receive) = queue.requests.get_mut(queue.finished) {
            let Some(is_last) = self.incoming.read(|frame, is_last| {
                if !self.is_skipping {
                    let (at, room) = (receive.bytes_moved.min(receive.entry.length) as usize, bytes_of(&receive.entry));
                    // SAFETY: the copy stays inside the entry, which its poster has lent.
                    unsafe { room.cast::<u8>().add(at).copy_from(frame.as_ptr(), frame.len().min(room.len() - at)) };
                    receive.bytes_moved += frame.len() as u32;
                    receive.frames_moved += 1;
                }
                is_last
            }) else {
                return;
            };
            let (was_skipping, is_full) = (self.is_skipping, receive.frames_moved == receive.frames());
            let splits = around.profile() == Profile::MacOs27;
            self.is_skipping = !is_last && (was_skipping || (is_full && !splits));
            if was_skipping || !(is_last || is_full || splits) {
                continue;
            }
            queue.finished += 1;
            if !(is_last && is_full) {
                receive.status = LOC_LEN_ERR;
                if !splits {
                    around.record(Rule::EqualFrames, "ibv_poll_cq");
                }
            } else if receive.frames_moved > 1 {
                around.port(port).large_messages.fetch_add(1, SeqCst);
            }
        }
    }

    fn draw(&mut self) -> u32 {
        self.random = self.random.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
        self.random >> 16
    }

    fn take_completion(&mut self, side: usize, around: &Surroundings) -> Option<abi::Wc> {
        let hold =
            if around.state.reorders.load(SeqCst) && self.draw().is_multiple_of(4) { self.draw() % 8 } else { 0 };
        let queue = &mut self.queues[side];
        if queue.finished == 0 || queue.held_back > 0 {
            queue.held_back -= u32::from(queue.finished > 0);
            return None;
        }
        let request = queue.requests.pop_front()?;
        (queue.finished, queue.frames, queue.held_back) = (queue.finished - 1, queue.frames - request.frames(), hold);
        // SAFETY: the entry's poster has lent it until now.
        if side == SENDS && unsafe { &*bytes_of(&request.entry) } != request.bytes {
            around.record(Rule::StableBytes, "ibv_poll_cq");
        }
        self.failures += u64::from(request.status != 0);
        let has_bad_id = request.status != 0 && self.failures % 2 == 1;
        // Nothing shows that the other fields are filled in, so they mislead.
        Some(abi::Wc {
            wr_id: if has_bad_id { 0xbad0_0000_0bad_0000 + self.failures } else { request.id },
            status: request.status,
            byte_len: request.bytes_moved,
            opcode: 129,
            imm: u32::MAX,
            qp_num: u32::MAX,
            wc_flags: u32::MAX,
            ..Default::default()
        })
    }
}

impl Driver {
    pub(super) fn post(&mut self, qp: usize, side: usize, id: u64, entry: abi::Sge) -> Outcome {
        let qp = self.qps.get_mut(qp)?;
        Rule::NoPostDuringChange.requires(!self.changing.contains(&qp.port))?;
        Rule::PostInRts.requires(qp.c.state == abi::RTS)?;
        Rule::NotEmpty.requires(entry.length > 0)?;
        Rule::InsideRegion.requires(self.regions.0.values().any(|region| {
            let end = entry.addr.checked_sub(region.c.addr).and_then(|start| start.checked_add(entry.length as usize));
            (region.c.lkey, region.port) == (entry.lkey, qp.port) && end.is_some_and(|end| end <= region.c.length)
        }))?;
        let (own, frames) = (&mut qp.own, entry.length.div_ceil(FRAME));
        let is_cut = own.is_cut(&self.around, qp.port);
        if is_cut && self.around.state.crashes.load(SeqCst) {
            crash();
        }
        if own.queues[side].frames + frames > own.depths[side] {
            return Err(Rule::FrameCount.broken(abi::ENOMEM));
        }
        // SAFETY: the entry has just been found inside a region.
        let bytes = if side == SENDS { unsafe { &*bytes_of(&entry) }.to_vec() } else { Vec::new() };
        own.queues[side].frames += frames;
        own.queues[side].requests.push_back(Request { id, entry, bytes, frames_moved: 0, bytes_moved: 0, status: 0 });
        if side == RECEIVES {
            own.incoming.credited.fetch_add(frames.into(), SeqCst);
        } else if !is_cut {
            own.frames_posted += u64::from(frames);
            let is_early = own.outgoing.as_ref().is_some_and(|wire| own.frames_posted > wire.credited.load(SeqCst));
            self.around.port(qp.port).early_sends.fetch_add(is_early.into(), SeqCst);
            own.transmit(self.around.profile());
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, cq: usize, most: usize) -> Outcome<Vec<abi::Wc>> {
        let (depth, mut waiting, mut completions) = (self.cqs.get(cq)?.c.cqe as usize, 0, Vec::new());
        for qp in self.qps.0.values_mut().filter(|qp| qp.c.state == abi::RTS) {
            let sides = [(SENDS, qp.c.send_cq), (RECEIVES, qp.c.recv_cq)];
            if !qp.own.is_cut(&self.around, qp.port) {
                qp.own.transmit(self.around.profile());
                qp.own.land(&self.around, qp.port);
            }
            for (side, _) in sides.into_iter().filter(|(_, its)| *its == cq) {
                waiting += qp.own.queues[side].finished;
                let room = most - completions.len();
                completions.extend(std::iter::from_fn(|| qp.own.take_completion(side, &self.around)).take(room));
            }
        }
        Rule::CqOverflow.requires(waiting <= depth).map(|()| completions)
    }
}
