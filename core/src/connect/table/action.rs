//! What the table asks of its owner.

use super::PeerId;
use crate::connect::{Reason, Signal};

/// Something for the table's owner to do. "The body" is that of the message that it passed in.
///
/// If one fails, drop the rest and call [`PeerTable::abort`](super::PeerTable::abort).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Action {
    /// Send the peer this signal, and the body that its step has.
    Send(PeerId, Signal),
    /// Send this rejection back the way that the message came.
    Refuse(Signal),
    /// [Choose a pair](crate::connect::choose_pair) from the body's ports, passing over this many,
    /// and create a queue pair.
    Accept(PeerId, u8),
    /// Create a queue pair where the body's answer says, and connect it.
    Join(PeerId),
    /// Connect the accepted queue pair to the body's offer.
    Establish(PeerId),
    /// Both queue pairs are in RTS. Send something, and [confirm](super::PeerTable::confirm) it.
    Probe(PeerId),
    /// The attempt or the connection is over. Destroy its queue pair, if it has one.
    Discard(PeerId, Reason),
    /// No more attempts follow. Report what waited for the connection.
    GiveUp(PeerId, Reason),
}

/// The actions that one input leads to, in order.
#[derive(Debug, Default)]
#[must_use = "the table has moved on as if they were done"]
pub struct Actions(heapless::Deque<Action, 4>);

impl Actions {
    /// The peer whose attempt or connection they end.
    pub(crate) fn ended(&self) -> Option<PeerId> {
        self.0.iter().find_map(|action| if let Action::Discard(peer, _) = action { Some(*peer) } else { None })
    }

    pub(super) fn push(&mut self, action: Action) {
        let pushed = self.0.push_back(action);
        debug_assert!(pushed.is_ok());
    }
}

impl Iterator for Actions {
    type Item = Action;

    fn next(&mut self) -> Option<Action> {
        self.0.pop_front()
    }
}
