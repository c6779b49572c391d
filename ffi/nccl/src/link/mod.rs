//! The queue pair and the TCP stream of one connection.
//!
//! A receive is one SEND, its clear-to-send. A message is one WRITE with immediate data. Neither is ever inline, and
//! no receive of the queue pair names NCCL's memory, so no driver touches that with the processor.

mod clear_to_send;
mod liveness;
mod notice;
mod writes;

use std::sync::Arc;

pub use clear_to_send::{MOST_PARTS, Target};
use liveness::Liveness;
use verbcore::types::{GidSlot, PortNumber};
use verbcore::verbs::{CompletionKind, Payload, Sge};
use verbcore::{Completion, ConnectOptions, Device, Mr, Peer, Qp, RecvRequest, RemoteAddress, SendRequest};
use writes::Writes;

use crate::failure::{Failure, Result, Status};
use crate::nic::{Nic, Place, Queues};

/// `NCCL_NET_MAX_REQUESTS`.
pub const MOST_RECEIVES: usize = 32;
pub const MOST_SENDS: usize = MOST_RECEIVES * MOST_PARTS;
/// The ACK of a clear-to-send may come after its messages.
const MOST_CLEARS: usize = 2 * MOST_RECEIVES;
const MOST_FLUSHES: usize = 2 * MOST_RECEIVES;
/// The id of a keep-alive.
const KEEP_ALIVE: u64 = u64::MAX;
/// Other threads get the context's lock between the pieces of a copy.
const COPY_PIECE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Send,
    Receive,
}

/// What a completion means. Those of one kind come in order.
pub enum Event {
    /// The peer has posted a receive.
    Cleared(Vec<Target>),
    /// A message's last WRITE is complete.
    Sent,
    /// A message is in this buffer of the oldest receive that is not full.
    Arrived {
        index: u32,
        length: u32,
    },
    Flushed,
}

pub struct Link {
    pub name: String,
    pub direction: Direction,
    queues: Queues,
    qp: Qp,
    /// A slot for each clear-to-send that is on its way, or may come.
    slots: Mr,
    next_slot: usize,
    /// The requests in the send queue, but for a keep-alive.
    sends: usize,
    /// The rest of a message whose WRITEs have filled that queue.
    unposted: Option<Writes>,
    /// The less of the two devices'.
    max_message: u32,
    /// It is made with the first region of a GPU.
    flush_qp: Option<Qp>,
    flushes: usize,
    source: (PortNumber, GidSlot),
    connect: ConnectOptions,
    peer_scratch: RemoteAddress,
    liveness: Liveness,
    /// Why this side gives up, for the peer.
    abort: Option<Failure>,
    stream: Peer,
    pub nic: Arc<Nic>,
}

fn slot(slots: Mr, index: usize, length: usize) -> Sge {
    slots.slice(index * clear_to_send::LONGEST, length as u32)
}

fn create_queues(nic: &Nic, direction: Direction) -> Result<(Queues, Qp, Mr)> {
    let (sends, receives, flushes) = match direction {
        Direction::Send => (MOST_SENDS + 1, MOST_RECEIVES, 0),
        Direction::Receive => (MOST_CLEARS + 1, MOST_SENDS, MOST_FLUSHES),
    };
    let mut queues = Queues::new(&nic.context, nic.pd, (sends + receives + flushes) as u32)?;
    let (qp, slots) =
        (queues.add_qp(sends as u32, receives as u32)?, queues.add_region(MOST_CLEARS * clear_to_send::LONGEST)?);
    Ok((queues, qp, slots))
}

impl Link {
    /// It waits for the peer, which makes the same call.
    pub fn connect(nic: Arc<Nic>, mut stream: Peer, direction: Direction, connect: ConnectOptions) -> Result<Self> {
        stream.close_in_children();
        let (mut queues, qp, slots) =
            create_queues(&nic, direction).inspect_err(|failure| _ = stream.reject(&failure.cause))?;
        let local = stream.connect_qp(&mut queues.context, qp, &connect)?.local;
        if direction == Direction::Send {
            let receive = |index| RecvRequest::new(index as u64, slot(slots, index, clear_to_send::LONGEST));
            queues.context.post_recv(qp, &std::array::from_fn::<_, MOST_RECEIVES, _>(receive))?;
        }
        // This also says that the receives are posted.
        let max_message = nic.context.info().capabilities.max_message;
        stream.send(&[&max_message.to_be_bytes()[..], &nic.scratch_address.to_bytes()].concat())?;
        let answer = stream.receive()?;
        let (peer_max_message, peer_scratch) = answer.split_first_chunk().ok_or_else(Failure::out_of_step)?;
        let peer_scratch = RemoteAddress::from_bytes(peer_scratch).ok_or_else(Failure::out_of_step)?;
        let way = if direction == Direction::Send { "to" } else { "from" };
        let peer = stream.peer_address().map(|address| address.to_string()).unwrap_or_default();
        Ok(Self {
            name: format!("the connection {way} {peer} on {}", nic.context.info().name),
            direction,
            queues,
            qp,
            slots,
            next_slot: 0,
            sends: 0,
            unposted: None,
            max_message: max_message.min(u32::from_be_bytes(*peer_max_message)),
            flush_qp: None,
            flushes: 0,
            source: (local.port, local.source),
            connect,
            peer_scratch,
            liveness: Liveness::new(),
            abort: None,
            stream,
            nic,
        })
    }

    /// Tells the receiver that `connect` has returned this one.
    pub fn choose(&mut self) {
        notice::send_chosen(&mut self.stream);
    }

    /// Whether the sender has chosen it, or it has ended, which its first request reports.
    pub fn is_decided(&mut self) -> bool {
        self.liveness.read_notice(&mut self.stream)
    }

    /// Why the peer has gone, if it has.
    pub fn ending(&mut self) -> Option<Failure> {
        self.liveness.read_notice(&mut self.stream);
        self.liveness.ending().cloned()
    }

    /// Tells the peer why, and destroys the queue pairs.
    pub fn abort(mut self, failure: &Failure) {
        self.abort = Some(failure.clone());
    }

    /// Whether one more message or clear-to-send can start. There is no room while part of a message is unposted.
    pub fn has_room(&self) -> bool {
        self.sends < if self.direction == Direction::Send { MOST_SENDS } else { MOST_CLEARS }
    }

    /// There must be room. `from` is `None` for a message of no bytes.
    pub fn write(&mut self, from: Option<Sge>, to: &Target) -> Result<()> {
        self.unposted = Some(Writes::new(from, to));
        self.post_writes()
    }

    fn post_writes(&mut self) -> Result<()> {
        while self.has_room()
            && let Some(writes) = self.unposted.take()
        {
            let (request, rest) = writes.next(self.max_message);
            self.queues.context.post_send(self.qp, &[request])?;
            (self.unposted, self.sends) = (rest, self.sends + 1);
        }
        Ok(())
    }

    /// There must be room, and 1 to [`MOST_PARTS`] targets.
    pub fn clear_to_send(&mut self, targets: impl ExactSizeIterator<Item = Target>) -> Result<()> {
        let (context, mut room) = (&mut self.queues.context, [0; clear_to_send::LONGEST]);
        context.post_recv(self.qp, &[RecvRequest::new(0, Payload::EMPTY); MOST_PARTS][..targets.len()])?;
        let bytes = clear_to_send::emit(targets, &mut room);
        let from = slot(self.slots, self.next_slot, bytes.len());
        context.write_region(from.mr, from.offset, bytes)?;
        context.post_send(self.qp, &[SendRequest::send(0, from)])?;
        (self.next_slot, self.sends) = ((self.next_slot + 1) % MOST_CLEARS, self.sends + 1);
        Ok(())
    }

    /// Copies a message that has come out of its bounce buffer, front to back, if it has one.
    pub fn deliver(&mut self, place: &Place, length: usize) -> Result<()> {
        let Some(bounce) = place.bounce else { return Ok(()) };
        for done in (0..length).step_by(COPY_PIECE) {
            let piece = bounce.slice(place.offset + done, COPY_PIECE.min(length - done) as u32);
            self.queues.context.copy_region(piece, place.mr, piece.offset)?;
        }
        Ok(())
    }

    /// Makes the queue pair for flushes, if there is none yet.
    pub fn prepare_flushes(&mut self) -> Result<Qp> {
        let create = || self.queues.add_loopback(MOST_FLUSHES as u32, self.source, &self.connect);
        Ok(*self.flush_qp.insert(self.flush_qp.map_or_else(create, Ok)?))
    }

    /// READs a byte of a GPU's memory. PCIe answers only once the NIC's earlier writes to that GPU have landed.
    pub fn flush(&mut self, at: RemoteAddress) -> Result<()> {
        if self.flushes == MOST_FLUSHES {
            return Err(Failure::new(Status::InvalidUsage, format_args!("{MOST_FLUSHES} flushes are in flight")));
        }
        let qp = self.prepare_flushes()?;
        self.queues.context.post_send(qp, &[SendRequest::read(0, self.nic.scratch.slice(0, 1), at)])?;
        self.flushes += 1;
        Ok(())
    }

    /// Passes on all that has completed. After an error the connection is over.
    pub fn poll(&mut self, mut handle: impl FnMut(&mut Self, Event) -> Result<()>) -> Result<()> {
        let mut completions = [Completion::default(); 16];
        loop {
            let count = self.queues.context.poll_cq(self.queues.cq, &mut completions)?;
            if count == 0 {
                return self.watch();
            }
            self.liveness.note_completion();
            for completion in &completions[..count] {
                self.interpret(completion)?.map_or(Ok(()), |event| handle(self, event))?;
            }
            if count < completions.len() {
                return Ok(());
            }
        }
    }

    fn interpret(&mut self, completion: &Completion) -> Result<Option<Event>> {
        if completion.status != verbcore::Status::Success {
            // The peer's own words say more.
            return Err(self.ending().unwrap_or_else(|| completion.status.into()));
        }
        Ok(match (self.direction, completion.kind) {
            (_, CompletionKind::Write) if completion.id == KEEP_ALIVE => {
                self.liveness.note_keep_alive_answered();
                None
            }
            (_, CompletionKind::Write | CompletionKind::Send) => {
                self.sends -= 1;
                self.post_writes()?;
                (self.direction == Direction::Send && completion.id != writes::PIECE).then_some(Event::Sent)
            }
            (Direction::Send, CompletionKind::Recv) => Some(Event::Cleared(self.take_clear_to_send(completion)?)),
            (Direction::Receive, CompletionKind::RecvWrite) => {
                let arrival = completion.immediate.and_then(|immediate| writes::arrival(immediate, completion.length));
                let (index, length) = arrival.ok_or_else(Failure::out_of_step)?;
                Some(Event::Arrived { index, length })
            }
            (Direction::Receive, CompletionKind::Read) => {
                self.flushes -= 1;
                Some(Event::Flushed)
            }
            _ => return Err(Failure::out_of_step()),
        })
    }

    /// Its slot is posted again before any of its WRITEs, so the receiver's next one always finds a receive.
    fn take_clear_to_send(&mut self, completion: &Completion) -> Result<Vec<Target>> {
        let (place, mut room) =
            (slot(self.slots, completion.id as usize, clear_to_send::LONGEST), [0; clear_to_send::LONGEST]);
        let bytes = room.get_mut(..completion.length as usize).ok_or_else(Failure::out_of_step)?;
        self.queues.context.read_region(place.mr, place.offset, bytes)?;
        self.queues.context.post_recv(self.qp, &[RecvRequest::new(completion.id, place)])?;
        clear_to_send::parse(bytes).ok_or_else(Failure::out_of_step)
    }

    fn watch(&mut self) -> Result<()> {
        if self.liveness.needs_keep_alive(&mut self.stream, &self.nic)? {
            let request = SendRequest::write(KEEP_ALIVE, Payload::EMPTY, self.peer_scratch);
            self.queues.context.post_send(self.qp, &[request])?;
        }
        Ok(())
    }
}

/// The notice leaves before the queue pair goes, so the peer has it when its requests fail.
impl Drop for Link {
    fn drop(&mut self) {
        notice::send_ended(&mut self.stream, self.abort.as_ref());
    }
}
