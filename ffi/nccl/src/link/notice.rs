//! What the two ends say on their TCP stream once their queue pairs are connected. The first byte has the kind.

use verbcore::{Error, Peer};

use crate::failure::{Failure, Status};

const CHOSEN: u8 = 0;
const CLOSED: u8 = 1;
const ABORTED: u8 = 2;
const TOO_LARGE: u8 = 3;
const LONGEST_CAUSE: usize = 500;

pub enum Notice {
    /// The sender's `connect` has returned this connection.
    Chosen,
    /// The peer has closed, failed or died.
    Ended(Failure),
}

impl Notice {
    /// It does not wait.
    pub fn receive(stream: &mut Peer) -> Option<Self> {
        let remote = |words: &str| Failure::new(Status::RemoteError, words);
        let failure = match stream.receive_within(std::time::Duration::ZERO) {
            Ok(message) => match message?.split_first() {
                Some((&CHOSEN, [])) => return Some(Self::Chosen),
                Some((&CLOSED, [])) => remote("the peer has dropped the connection"),
                Some((&ABORTED, cause)) => remote(&format!("the peer gave up: {}", printable(cause))),
                Some((&TOO_LARGE, cause)) => Failure::too_large(format_args!("the peer gave up: {}", printable(cause))),
                _ => Failure::out_of_step(),
            },
            Err(Error::Closed { .. }) => remote("the peer's process has ended"),
            Err(error) => error.into(),
        };
        Some(Self::Ended(failure))
    }
}

fn printable(cause: &[u8]) -> String {
    String::from_utf8_lossy(&cause[..cause.len().min(LONGEST_CAUSE)]).replace(char::is_control, "?")
}

/// A stream that has failed says so when it is next read.
pub fn send_chosen(stream: &mut Peer) {
    _ = stream.send(&[CHOSEN]);
}

/// It fails only if the peer is past telling.
pub fn send_ended(stream: &mut Peer, failure: Option<&Failure>) {
    let kind = failure.map_or(CLOSED, |failure| if failure.is_too_large { TOO_LARGE } else { ABORTED });
    _ = stream.send(&[&[kind], failure.map_or("", |failure| &failure.cause).as_bytes()].concat());
}
