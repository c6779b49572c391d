//! The queue pair and the buffers of one `rping` connection.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use verbcore::cm::{ConnectionId, Event, Manager};
use verbcore::internal::Deadline;
use verbcore::qp::QpAttrs;
use verbcore::types::PortNumber;
use verbcore::verbs::CompletionKind;
use verbcore::{
    Access, Completion, Context, Cq, Device, Error, Mr, Pd, Qp, QpSpec, RecvRequest, RemoteAddress, SendRequest,
    Status, Transport, allocate,
};

/// An address, a key and a length. It is all that is ever sent.
const MESSAGE: usize = 16;
const DEPTH: u32 = 8;

/// What a message advertises. Each has a message of its own, which never changes.
#[derive(Clone, Copy)]
pub enum Place {
    Source,
    Sink,
    Nowhere,
}

pub struct Session {
    context: Context,
    pd: Pd,
    cq: Cq,
    qp: Qp,
    /// The three messages, and then the place for one to arrive.
    messages: Mr,
    /// The source, and then the sink.
    texts: Mr,
    size: u32,
    timeout: Duration,
    arrived: Option<[u8; MESSAGE]>,
    outstanding: u32,
    has_ended: bool,
}

impl Session {
    pub fn new(manager: &Manager, size: u32, timeout: Duration) -> Result<Self> {
        let mut context = manager.context().clone();
        let (pd, cq) = (context.create_pd()?, context.create_cq(2 * DEPTH)?);
        let qp = context.create_qp(&QpSpec::new(Transport::Rc, pd, cq, DEPTH))?;
        let messages = context.register(pd, allocate(4 * MESSAGE)?, Access::LOCAL_WRITE)?;
        let open = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let texts = context.register(pd, allocate(2 * size as usize)?, open)?;
        for place in [Place::Source, Place::Sink] {
            let remote = context.region(texts)?.remote.plus(place as u64 * u64::from(size));
            let message = [&remote.to_bytes()[..], &size.to_be_bytes()].concat();
            context.write_region(messages, place as usize * MESSAGE, &message)?;
        }
        context.modify_qp(qp, &QpAttrs::init(PortNumber::FIRST, 0, Access::empty()))?;
        let mut session = Self {
            context,
            pd,
            cq,
            qp,
            messages,
            texts,
            size,
            timeout,
            arrived: None,
            outstanding: 0,
            has_ended: false,
        };
        session.post_receive().map(|()| session)
    }

    pub fn qp(&self) -> Qp {
        self.qp
    }

    pub fn write(&mut self, place: Place, text: &[u8]) -> Result<()> {
        Ok(self.context.write_region(self.texts, place as usize * self.size as usize, text)?)
    }

    pub fn read(&self, place: Place, text: &mut [u8]) -> Result<()> {
        Ok(self.context.read_region(self.texts, place as usize * self.size as usize, text)?)
    }

    /// It does not wait for the ACK, which a client that has finished may never send.
    pub fn advertise(&mut self, manager: &mut Manager, id: ConnectionId, place: Place) -> Result<()> {
        self.post(manager, id, SendRequest::send(0, self.messages.slice(place as usize * MESSAGE, MESSAGE as u32)))
    }

    /// READs into the sink.
    pub fn fetch(&mut self, manager: &mut Manager, id: ConnectionId, from: RemoteAddress, length: u32) -> Result<()> {
        self.post(manager, id, SendRequest::read(0, self.texts.slice(self.size as usize, length), from))?;
        let done = self.wait_until(manager, id, |session| session.outstanding == 0)?;
        done.then_some(()).context("the client left before its text was read")
    }

    /// WRITEs from the sink. The SEND that follows cannot overtake it.
    pub fn give_back(&mut self, manager: &mut Manager, id: ConnectionId, to: RemoteAddress, length: u32) -> Result<()> {
        self.post(manager, id, SendRequest::write(0, self.texts.slice(self.size as usize, length), to))
    }

    /// The place and the length in the peer's next message, or `None` if it has disconnected.
    pub fn receive(&mut self, manager: &mut Manager, id: ConnectionId) -> Result<Option<(RemoteAddress, u32)>> {
        self.wait_until(manager, id, |session| session.arrived.is_some())?;
        let parse = |[place @ .., a, b, c, d]: [u8; MESSAGE]| {
            (RemoteAddress::from_bytes(&place).unwrap_or_default(), u32::from_be_bytes([a, b, c, d]))
        };
        Ok(self.arrived.take().map(parse))
    }

    fn post(&mut self, manager: &mut Manager, id: ConnectionId, request: SendRequest<'_>) -> Result<()> {
        ensure!(self.wait_until(manager, id, |session| session.outstanding < DEPTH)?, "the peer has left");
        self.outstanding += 1;
        Ok(self.context.post_send(self.qp, &[request])?)
    }

    fn post_receive(&mut self) -> Result<()> {
        Ok(self.context.post_recv(self.qp, &[RecvRequest::new(0, self.messages.slice(3 * MESSAGE, MESSAGE as u32))])?)
    }

    /// Returns false if the peer disconnected first.
    fn wait_until(&mut self, manager: &mut Manager, id: ConnectionId, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        let deadline = Deadline::after(self.timeout);
        while !is_done(self) && !self.has_ended {
            let Some(left) = deadline.left() else { bail!("the peer did not go on within {:?}", self.timeout) };
            let mut completion = [Completion::default()];
            match manager.wait_with(self.cq, &mut completion, left)? {
                (1.., _) => self.complete(&completion[0])?,
                (_, Some(Event::Request(request))) => manager.reject(request.id, b"it is busy with another client")?,
                (_, Some(Event::Ended(ended))) if ended.id == id => match ended.error {
                    Error::Closed { .. } => self.has_ended = true,
                    error => return Err(error.into()),
                },
                _ => {}
            }
        }
        Ok(is_done(self))
    }

    fn complete(&mut self, completion: &Completion) -> Result<()> {
        match (completion.status, completion.kind) {
            (Status::Success, CompletionKind::Recv) => {
                ensure!(completion.length as usize == MESSAGE && self.arrived.is_none(), "the peer is not rping");
                let mut message = [0; MESSAGE];
                self.context.read_region(self.messages, 3 * MESSAGE, &mut message)?;
                self.arrived = Some(message);
                self.post_receive()?;
            }
            (Status::Success, _) => self.outstanding -= 1,
            // On iWARP a disconnect flushes the queues before it is reported.
            (Status::Flushed, _) => {}
            (status, _) => bail!("a request failed: {status}"),
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let context = &mut self.context;
        _ = (context.destroy_qp(self.qp), context.destroy_cq(self.cq));
        _ = (context.deregister(self.messages), context.deregister(self.texts), context.destroy_pd(self.pd));
    }
}
