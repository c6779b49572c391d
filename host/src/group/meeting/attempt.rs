//! One call to an address where rank 0 may listen. It never blocks, so a silent port delays no other.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, Socket, Type};
use verbcore_core::connect::{HandshakeError, Role};

use super::messages::{Reply, Request, VERSION, job_digest};
use crate::group::{Launch, cannot_start};
use crate::handshake::Greeting;
use crate::tcp::Stream;
use crate::{Error, Options, Peer, os};

pub(super) enum Attempt {
    Connecting(TcpStream),
    Greeting(Stream, Greeting),
    /// The keys differ, and the digest of the other side's job is due.
    WrongKey(Stream),
    Asking(Box<Peer>),
}

pub(super) enum Outcome {
    Pending(Attempt),
    /// Rank 0 has admitted this rank, and waits for those that the text names.
    Admitted(Box<Peer>, String),
    /// This job's own rank 0 will not have this rank.
    Refused(Error),
    /// Another job's rank 0 listens there, as the text says. It leaves once its ranks have met.
    OtherJob(String),
    /// Nobody listens there yet.
    Nobody(Error),
    /// The address cannot be reached, or another kind of program has it.
    Unusable(Error),
}

impl Attempt {
    pub fn start(address: SocketAddr) -> Outcome {
        let connect = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_nonblocking(true)?;
            match socket.connect(&address.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
                _ => Ok(socket),
            }
        };
        connect().map_or_else(|error| unconnected(address, error), |it| Outcome::Pending(Self::Connecting(it.into())))
    }

    pub fn advance(self, address: SocketAddr, launch: &Launch, options: &Options) -> Outcome {
        let advanced = match self {
            Self::Connecting(socket) => connect(socket, address),
            Self::Greeting(stream, greeting) => greet(stream, greeting, launch, options),
            Self::WrongKey(stream) => Ok(compare_jobs(stream, launch)),
            Self::Asking(peer) => hear_reply(peer, launch),
        };
        advanced.unwrap_or_else(|error| match error {
            // Another job's rank 0 has just left.
            Error::Closed { .. } => Outcome::Nobody(error),
            Error::Rejected { reason, .. } => Outcome::Refused(cannot_start(reason)),
            error => Outcome::Unusable(error),
        })
    }

    /// It is ready when [`Attempt::advance`] has work.
    pub fn descriptor(&self) -> PollFd<'_> {
        match self {
            Self::Connecting(socket) => PollFd::new(socket, PollFlags::OUT),
            Self::Greeting(stream, _) | Self::WrongKey(stream) => os::readable(stream.descriptor.as_fd()),
            Self::Asking(peer) => os::readable(peer.stream.descriptor.as_fd()),
        }
    }
}

fn unconnected(address: SocketAddr, error: io::Error) -> Outcome {
    use ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut};
    let may_come = matches!(error.kind(), ConnectionRefused | ConnectionReset | HostUnreachable | TimedOut);
    let error = Error::io(format_args!("connect to {address}"))(error);
    if may_come { Outcome::Nobody(error) } else { Outcome::Unusable(error) }
}

fn connect(socket: TcpStream, address: SocketAddr) -> crate::Result<Outcome> {
    if let Ok(Some(error)) | Err(error) = socket.take_error() {
        return Ok(unconnected(address, error));
    }
    if socket.peer_addr().is_err() {
        return Ok(Outcome::Pending(Attempt::Connecting(socket)));
    }
    // With nobody listening, TCP can connect a socket to itself.
    let Some(mut stream) = Stream::new(socket).ok().filter(|stream| stream.local != stream.peer) else {
        return Ok(unconnected(address, ErrorKind::ConnectionRefused.into()));
    };
    let greeting = Greeting::start(&mut stream, Role::Caller)?;
    Ok(Outcome::Pending(Attempt::Greeting(stream, greeting)))
}

fn greet(mut stream: Stream, mut greeting: Greeting, launch: &Launch, options: &Options) -> crate::Result<Outcome> {
    Ok(Outcome::Pending(match greeting.advance(&mut stream, &options.key) {
        Ok(false) => Attempt::Greeting(stream, greeting),
        Ok(true) => {
            let mut peer = Box::new(Peer::new(stream, Role::Caller, options));
            let Launch { rank, size, .. } = *launch;
            peer.send(&Request { version: VERSION, rank, size, job: launch.job.as_bytes() }.to_bytes())?;
            Attempt::Asking(peer)
        }
        Err(Error::Handshake { error: HandshakeError::WrongKey, .. }) => Attempt::WrongKey(stream),
        Err(error) => return Err(error),
    }))
}

fn compare_jobs(mut stream: Stream, launch: &Launch) -> Outcome {
    let (own, error) = (job_digest(&launch.job), stream.refuse(HandshakeError::WrongKey));
    match stream.fill(own.len()) {
        Ok(false) => Outcome::Pending(Attempt::WrongKey(stream)),
        Ok(true) if stream.received == own => Outcome::Refused(error),
        Ok(true) => Outcome::OtherJob(format!("a job with another name and key meets at {}", stream.peer)),
        Err(_) => Outcome::Unusable(error),
    }
}

fn hear_reply(mut peer: Box<Peer>, launch: &Launch) -> crate::Result<Outcome> {
    let Some(reply) = peer.receive_within(Duration::ZERO)? else { return Ok(Outcome::Pending(Attempt::Asking(peer))) };
    match Reply::parse(&reply) {
        Some(Reply::Waiting(ranks)) => Ok(Outcome::Admitted(peer, ranks)),
        Some(Reply::OtherJob(theirs)) => Ok(Outcome::OtherJob(format!(
            "the job {theirs:?} meets at {}, but this rank is of {:?}; if they are one group, give all one VERBCORE_JOB",
            peer.stream.peer, launch.job
        ))),
        _ => Err(peer.stream.refuse(HandshakeError::Malformed)),
    }
}
