//! One call to an address where rank 0 may listen. It never blocks, so a silent port delays no other.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::event::PollFd;
use verbcore_core::connect::{HandshakeError, Role};

use super::messages::{Reply, Request, VERSION, job_digest};
use crate::bootstrap::Greeting;
use crate::bootstrap::tcp::{self, Stream};
use crate::group::{Launch, cannot_start};
use crate::{Error, Options, Peer};

pub(super) enum Attempt {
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
        let started =
            Stream::start_dial(address).and_then(|stream| Ok(Self::Greeting(stream, Greeting::new(Role::Caller)?)));
        started.map_or_else(failed, Outcome::Pending)
    }

    pub fn advance(self, launch: &Launch, options: &Options) -> Outcome {
        let advanced = match self {
            Self::Greeting(stream, greeting) => greet(stream, greeting, launch, options),
            Self::WrongKey(stream) => Ok(compare_jobs(stream, launch)),
            Self::Asking(peer) => hear_reply(peer, launch),
        };
        advanced.unwrap_or_else(failed)
    }

    /// It is ready when [`Attempt::advance`] has work.
    pub fn descriptor(&self) -> PollFd<'_> {
        match self {
            Self::Greeting(stream, _) | Self::WrongKey(stream) => stream.to_poll(),
            Self::Asking(peer) => peer.stream.to_poll(),
        }
    }
}

fn failed(error: Error) -> Outcome {
    match error {
        // Another job's rank 0 may have just left.
        _ if tcp::may_answer(&error) || matches!(error, Error::Closed { .. }) => Outcome::Nobody(error),
        Error::Rejected { reason, .. } => Outcome::Refused(cannot_start(reason)),
        error => Outcome::Unusable(error),
    }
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
