//! The one record that a host keeps of each of a node's peers.

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::SocketAddr;

use verbcore_core::channel::{Channel, ChannelError};
use verbcore_core::connect::{PeerId, Reason};

use super::inbox::Inbox;
use crate::bootstrap::path_check::Route;
use crate::reactor::TopicId;
use crate::words::printable;
use crate::{Error, Mr, Pd};

/// Why there is no connection.
#[derive(Clone)]
pub(crate) struct Ending {
    pub reason: Reason,
    pub explanation: String,
    pub abort_code: Option<u16>,
}

impl Ending {
    /// `words` may be the peer's own.
    pub fn new(reason: Reason, words: &dyn Display, abort_code: Option<u16>) -> Self {
        Self { reason, explanation: printable(words.to_string().as_bytes()), abort_code }
    }

    pub fn closed() -> Self {
        Self::new(Reason::Closed, &Reason::Closed, None)
    }

    /// That of a channel that is over.
    pub fn of(channel: &Channel) -> Self {
        match channel.failure() {
            None => Self::closed(),
            Some(failure @ (ChannelError::Aborted(_) | ChannelError::PeerAborted(_))) => {
                Self::new(Reason::Closed, failure, failure.abort_code())
            }
            Some(failure) => Self::new(Reason::Broken, failure, None),
        }
    }
}

impl From<Ending> for Error {
    fn from(Ending { reason, explanation, abort_code }: Ending) -> Self {
        Self::Disconnected { reason, explanation, abort_code }
    }
}

#[derive(Default)]
pub(crate) struct PeerState {
    pub is_open: bool,
    pub is_listed: bool,
    /// Why its stream failed before it was connected.
    pub error: Option<Error>,
    /// Which of the node's devices carries the connection.
    pub device: usize,
    /// What the check of the path found for its last attempt.
    pub route: Option<Route>,
    pub inbox: Inbox,
    /// The queued messages that have no outcome yet, and the memory that they hold.
    pub messages: u32,
    pub bytes: usize,
    /// The words behind its latest failure, whose reason is yet to come.
    pub cause: Option<Ending>,
    /// How its connection or its attempts last ended, and how often they have.
    pub ending: Option<Ending>,
    pub losses: u32,

    // A `Node` connects to it again and again.
    pub is_connecting: bool,
    /// The loss spoilt work that a call had left going on, so the next call reports it.
    pub is_owed: bool,

    // A `Connection` stands for it, once.
    pub topic: Option<TopicId>,
    /// Those of its host that may yet answer. The first is the one to dial.
    pub addresses: VecDeque<SocketAddr>,
    pub tcp_address: Option<SocketAddr>,
    pub delivered: u64,
    pub has_lost_messages: bool,
    /// Whether a thread is in the middle of a long message.
    pub is_sending: bool,
    /// Whether bytes went straight into the channel, and so are not among the messages.
    pub has_written: bool,
    pub wants_finish: bool,
    /// What the connection has registered, each with its device. The program may have deregistered some.
    pub regions: Vec<(usize, Mr)>,
    /// Their protection domain, if it is this connection's alone.
    pub own_pd: Option<Pd>,
}

/// All that a peer costs that is only known.
#[derive(Default)]
struct Known {
    address: Option<SocketAddr>,
    state: Option<Box<(PeerId, PeerState)>>,
}

/// By [`PeerId::index`].
#[derive(Default)]
pub(crate) struct Peers {
    known: Vec<Known>,
    /// How many have a state.
    pub count: u32,
}

impl Peers {
    #[inline]
    fn known(&mut self, peer: PeerId) -> &mut Known {
        if self.known.len() <= peer.index() {
            self.known.resize_with(peer.index() + 1, Known::default);
        }
        &mut self.known[peer.index()]
    }

    pub fn address(&mut self, peer: PeerId) -> &mut Option<SocketAddr> {
        &mut self.known(peer).address
    }

    /// `peer` may be stale.
    #[inline]
    pub fn get(&mut self, peer: PeerId) -> Option<&mut PeerState> {
        let (id, state) = self.known.get_mut(peer.index())?.state.as_deref_mut()?;
        (*id == peer).then_some(state)
    }

    /// `peer` is not stale.
    #[inline]
    pub fn entry(&mut self, peer: PeerId) -> &mut PeerState {
        self.count += u32::from(self.known(peer).state.is_none());
        &mut self.known(peer).state.get_or_insert_with(|| Box::new((peer, PeerState::default()))).1
    }

    pub fn remove(&mut self, peer: PeerId) -> Option<PeerState> {
        let state = std::mem::take(self.known(peer)).state?;
        self.count -= 1;
        Some(state.1)
    }

    pub fn ids(&self) -> Vec<PeerId> {
        self.known.iter().filter_map(|known| Some(known.state.as_ref()?.0)).collect()
    }
}
