//! A star of TCP streams around rank 0, over which the ranks start.

use std::net::IpAddr;
use std::time::Duration;

use verbcore_core::connect::FrameHeader;

use super::fields::{pack, unpack};
use super::{Launch, cannot_start};
use crate::bootstrap::tcp::Stream;
use crate::time::Deadline;
use crate::{Error, Options, Peer, Result, interrupt};

/// How often a wait does its other work.
const TURN: Duration = Duration::from_millis(2);
/// How long rank 0 stays after a failure, so that closing a stream does not destroy the reason in it.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) struct Rendezvous {
    /// On rank 0, the streams to ranks 1 and up. On any other, that to rank 0.
    pub peers: Vec<Peer>,
    rank: usize,
    size: usize,
    timeout: Duration,
    /// An address of this host that the other ranks can reach.
    pub address: IpAddr,
}

impl Rendezvous {
    pub fn new(peers: Vec<Peer>, launch: &Launch, address: IpAddr, options: &Options) -> Self {
        Self { peers, rank: launch.rank, size: launch.size, timeout: options.timeout, address }
    }

    /// Gives every rank's fields to every rank. It calls `meanwhile` while it waits.
    pub fn gather(&mut self, fields: &[Vec<u8>], meanwhile: &mut dyn FnMut()) -> Result<Vec<Vec<Vec<u8>>>> {
        let mut parts = Vec::new();
        if self.rank == 0 {
            parts = [vec![pack(fields)], self.receive_all(meanwhile)?].concat();
            let mut rest = &parts[..];
            while !rest.is_empty() {
                let mut length = 0;
                let fits = |part: &&Vec<u8>| {
                    length += size_of::<u32>() + part.len();
                    length <= FrameHeader::MAX_BODY
                };
                let (message, after) = rest.split_at(rest.iter().take_while(fits).count().max(1));
                self.tell_all(&pack(message))?;
                rest = after;
            }
        } else {
            // If rank 0 has gone, it has left its reason to read.
            _ = self.peers[0].send(&pack(fields));
            while parts.len() < self.size {
                let more = unpack(&self.receive_all(meanwhile)?.concat());
                parts.extend(
                    more.filter(|more| (1..=self.size - parts.len()).contains(&more.len()))
                        .ok_or_else(|| malformed(0))?,
                );
            }
        }
        parts.iter().enumerate().map(|(rank, part)| unpack(part).ok_or_else(|| malformed(rank))).collect()
    }

    /// Makes the other ranks' next wait fail with this error.
    pub fn give_up(&mut self, error: &Error) {
        let reason = match error {
            Error::Group { explanation, .. } => explanation.clone(),
            _ => format!("rank {} cannot start: {error}", self.rank),
        };
        self.peers.retain_mut(|peer| peer.reject(&reason).is_ok());
        let deadline = Deadline::after(if matches!(error, Error::Cancelled) { interrupt::PERIOD } else { LAST_WORDS });
        for peer in self.peers.iter_mut().filter(|_| self.rank == 0) {
            while deadline.left().is_some_and(|left| peer.receive_within(left).is_ok()) {}
        }
    }

    /// The stream that leads to another rank, perhaps by way of rank 0.
    pub fn stream_towards(&mut self, rank: usize) -> &mut Stream {
        &mut self.peers[if self.rank == 0 { rank - 1 } else { 0 }].stream
    }

    fn rank_at(&self, place: usize) -> usize {
        if self.rank == 0 { place + 1 } else { 0 }
    }

    pub fn tell_all(&mut self, message: &[u8]) -> Result<()> {
        let send = |(place, peer): (usize, &mut Peer)| peer.send(message).map_err(|error| blame(place + 1, error));
        self.peers.iter_mut().enumerate().try_for_each(send)
    }

    /// The next message of each stream.
    fn receive_all(&mut self, meanwhile: &mut dyn FnMut()) -> Result<Vec<Vec<u8>>> {
        // Rank 0 gives up first, because it knows whom all are waiting for.
        let timeout = self.timeout.saturating_mul(if self.rank == 0 { 1 } else { 2 });
        let (deadline, mut messages) = (Deadline::after(timeout), vec![None; self.peers.len()]);
        loop {
            for (place, message) in messages.iter_mut().enumerate().filter(|(_, message)| message.is_none()) {
                let rank = self.rank_at(place);
                *message = self.peers[place].receive_within(Duration::ZERO).map_err(|error| blame(rank, error))?;
            }
            let Some(late) = messages.iter().position(Option::is_none).map(|place| self.rank_at(place)) else {
                return Ok(messages.into_iter().flatten().collect());
            };
            if deadline.left().is_none() {
                let cure = "look at its process, or raise VERBCORE_TIMEOUT";
                return Err(cannot_start(format!(
                    "rank {late} was silent for {timeout:?} while the group started; {cure}"
                )));
            }
            meanwhile();
            let awaited = self.peers.iter().zip(&messages).filter(|(_, message)| message.is_none());
            let mut descriptors: Vec<_> = awaited.map(|(peer, _)| peer.stream.to_poll()).collect();
            interrupt::sleep_on(&mut descriptors, TURN)?;
        }
    }
}

pub(super) fn blame(rank: usize, error: Error) -> Error {
    cannot_start(match error {
        Error::Rejected { reason, .. } => reason,
        error => format!("rank {rank} was lost while the group started: {error}"),
    })
}

pub(super) fn malformed(rank: usize) -> Error {
    cannot_start(format!("rank {rank} sent a malformed message while the group started; run one release on all ranks"))
}
