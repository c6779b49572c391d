//! Who is known, and how far the connection to each has come.

mod action;
mod attempt;
mod config;
mod directory;

use core::fmt;
use core::mem::MaybeUninit;

pub use action::{Action, Actions};
pub use attempt::Stage;
use attempt::{Entry, Turn, sign};
pub use config::TableConfig;
use directory::Directory;
pub use directory::PeerId;
use siphasher::sip::SipHasher13;

use super::signal::{Mark, VERSION};
use super::{Identity, Reason, Signal, Step};
use crate::mem::{Arena, Footprint, KeyedHeap};
use crate::types::Instant;
use crate::verbs::{Cause, Error, Result};

/// Runs the handshake with any number of peers, so that each pair has at most one connection.
///
/// Signals and time go in, and [`Action`]s come out. It touches no device, and its messages may be
/// lost, repeated, late or out of order. A stale [`PeerId`] leads to no action.
pub struct PeerTable<'s> {
    config: TableConfig,
    directory: Directory<'s>,
    timers: KeyedHeap<'s, Instant>,
    last_attempt: u32,
}

impl<'s> PeerTable<'s> {
    /// The bytes of storage for a table of this many peers, at any alignment.
    pub const fn storage_size(peers: u32) -> usize {
        Self::footprint(peers).bytes()
    }

    pub(crate) const fn footprint(peers: u32) -> Footprint {
        Directory::footprint(peers).and(KeyedHeap::<Instant>::footprint(peers))
    }

    /// A table that knows nobody.
    pub fn new(storage: &'s mut [MaybeUninit<u8>], config: &TableConfig) -> Result<Self> {
        if storage.len() < Self::footprint(config.peers).bytes() {
            let too_small = Cause::Invalid("the storage is too small; size it with `storage_size`");
            return Err(Error::new("create a peer table", too_small));
        }
        Ok(Self::in_arena(&mut Arena::new(storage), config))
    }

    pub(crate) fn in_arena(arena: &mut Arena<'s>, config: &TableConfig) -> Self {
        let random = SipHasher13::new_with_key(&config.seed).hash(b"table");
        Self {
            config: *config,
            directory: Directory::new(arena, config.peers, (random >> 32) as u32),
            timers: KeyedHeap::new(arena, config.peers),
            last_attempt: random as u32 >> 1,
        }
    }

    pub(crate) fn set_terms(&mut self, terms: [u8; 4]) {
        self.config.terms = terms;
    }

    /// A number that both sides of the present attempt know, and that a recording of an earlier one does not give.
    pub(crate) fn first_number(&self, peer: PeerId) -> u32 {
        self.directory.get(peer).map_or(0, |entry| entry.own.number_with(entry.heard, &self.config.key))
    }

    /// Makes a peer known, if it is not. Nothing is sent.
    pub fn add(&mut self, identity: Identity) -> Result<PeerId> {
        let refuse = |cause| Error::new("add a peer", cause);
        if identity == self.config.identity {
            return Err(refuse(Cause::Invalid("that is this program's own identity")));
        }
        let peer = self.find(identity).or_else(|| self.directory.insert(Entry::new(identity, self.config.incarnation)));
        peer.ok_or(refuse(Cause::exhausted("peers", self.config.peers.into())))
    }

    /// The peer of this identity, if it is known.
    pub fn find(&self, identity: Identity) -> Option<PeerId> {
        self.directory.find(&identity)
    }

    /// A peer's identity.
    pub fn identity(&self, peer: PeerId) -> Option<Identity> {
        self.directory.get(peer).map(|entry| entry.identity)
    }

    /// How far the connection to a peer has come.
    pub fn stage(&self, peer: PeerId) -> Option<Stage> {
        self.directory.get(peer).map(|entry| entry.stage)
    }

    /// Makes attempts until the peer is connected, or until [`Action::GiveUp`].
    pub fn connect(&mut self, now: Instant, peer: PeerId) -> Actions {
        self.turn(now, peer, |turn| turn.want())
    }

    /// Sends the present attempt's call again, if it has had no answer, and gives it the whole time for one.
    pub(crate) fn call_again(&mut self, now: Instant, peer: PeerId) -> Actions {
        self.turn(now, peer, |turn| turn.call_again())
    }

    /// Takes a signal. `admit` decides on a caller that has the job's key and is not known.
    ///
    /// If the signal came back on a line that was opened to call a peer, `dialled` names that peer.
    /// Otherwise a rejection from a program with another identity is taken for silence.
    pub fn handle(
        &mut self,
        now: Instant,
        signal: &Signal,
        dialled: Option<PeerId>,
        admit: impl FnOnce(Identity) -> bool,
    ) -> Actions {
        match (self.sender_of(signal, dialled, admit), signal.step) {
            (Ok(peer), _) => self.turn(now, peer, |turn| turn.hear(signal)),
            // To answer a rejection could go on for ever.
            (Err(_), Step::Reject(_) | Step::Ready) => Actions::default(),
            (Err(reason), _) => {
                let mut rejection = sign(&self.config, Step::Reject(reason), Mark::default(), signal.from);
                if matches!(reason, Reason::WrongKey | Reason::Version) {
                    // A tag would let a stranger test guesses of the key.
                    rejection.tag = 0;
                }
                let mut actions = Actions::default();
                actions.push(Action::Refuse(rejection));
                actions
            }
        }
    }

    fn sender_of(
        &mut self,
        signal: &Signal,
        dialled: Option<PeerId>,
        admit: impl FnOnce(Identity) -> bool,
    ) -> Result<PeerId, Reason> {
        let known = if self.config.is_anonymous { dialled } else { self.find(signal.sender) };
        if let Step::Reject(Reason::WrongKey | Reason::Version) = signal.step {
            // These cannot have a tag, so they must not be able to end more than a call.
            let is_calling = |peer: &PeerId| self.stage(*peer) == Some(Stage::Calling);
            return dialled.or(known).filter(is_calling).ok_or(Reason::Abandoned);
        }
        match signal.step {
            _ if signal.version != VERSION => Err(Reason::Version),
            _ if signal.tag != signal.tag_under(&self.config.key) => Err(Reason::WrongKey),
            Step::Call { .. } if signal.to.incarnation != self.config.identity.digest() => Err(Reason::WrongPeer),
            Step::Call { .. } if self.config.is_anonymous => known.ok_or(Reason::Denied),
            Step::Call { .. } if known.is_none() && !admit(signal.sender) => Err(Reason::Denied),
            Step::Call { .. } => self.add(signal.sender).map_err(|_| Reason::Full),
            Step::Reject(_) => dialled.or(known).ok_or(Reason::Abandoned),
            _ => known.ok_or(Reason::Abandoned),
        }
    }

    /// Says that both queue pairs are in RTS, as traffic or a connection manager has shown.
    pub fn ready(&mut self, now: Instant, peer: PeerId) -> Actions {
        self.turn(now, peer, |turn| turn.ready())
    }

    /// Says that an [`Action::Probe`] came through, so the peer is connected.
    pub fn confirm(&mut self, peer: PeerId) {
        drop(self.turn(Instant::default(), peer, |turn| turn.confirm()));
    }

    /// Ends the present attempt or connection. If one is still wanted and may work, another attempt follows.
    pub fn abort(&mut self, now: Instant, peer: PeerId, reason: Reason) -> Actions {
        self.turn(now, peer, |turn| turn.abort(reason))
    }

    /// Ends the present attempt or connection, and makes no other. The peer stays known.
    pub fn disconnect(&mut self, peer: PeerId) -> Actions {
        self.turn(Instant::default(), peer, |turn| turn.stop())
    }

    /// Frees the place of a peer that is [`Stage::Idle`]. Returns whether it was.
    pub fn forget(&mut self, peer: PeerId) -> bool {
        let is_idle = self.stage(peer) == Some(Stage::Idle);
        if is_idle {
            self.directory.remove(peer);
        }
        is_idle
    }

    /// When [`PeerTable::handle_timeout`] next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| time)
    }

    /// Serves one peer whose deadline has come, or returns `None`.
    pub fn handle_timeout(&mut self, now: Instant) -> Option<Actions> {
        let (_, slot) = self.timers.first().filter(|(time, _)| *time <= now)?;
        Some(self.turn(now, self.directory.at(slot)?, |turn| turn.expire()))
    }

    fn turn(&mut self, now: Instant, peer: PeerId, work: impl FnOnce(&mut Turn<'_>)) -> Actions {
        let Some(entry) = self.directory.get_mut(peer) else { return Actions::default() };
        let (config, last_attempt) = (&self.config, &mut self.last_attempt);
        let mut turn = Turn { config, last_attempt, peer, entry, now, actions: Actions::default() };
        work(&mut turn);
        self.timers.set(peer.0.slot, turn.entry.deadline());
        turn.actions
    }
}

impl fmt::Debug for PeerTable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerTable").field("config", &self.config).finish_non_exhaustive()
    }
}
