//! The peer table alone, with every message carried by hand.

use std::mem::MaybeUninit;
use std::time::Duration;

use verbcore_core::connect::{Action, Actions, Identity, PeerId, PeerTable, Reason, Signal, Stage, Step, TableConfig};
use verbcore_core::types::Instant;

pub struct Side {
    pub table: PeerTable<'static>,
    now: Instant,
    /// Every action but those that send.
    log: Vec<Action>,
}

pub fn config(rank: u32, incarnation: u64) -> TableConfig {
    TableConfig::new(rank.into(), incarnation, b"job", [rank as u8; 16], 4)
}

impl Side {
    fn new(rank: u32) -> Self {
        Self::with(&config(rank, 100))
    }

    pub fn with(config: &TableConfig) -> Self {
        let storage = vec![MaybeUninit::uninit(); PeerTable::storage_size(config.peers)].leak();
        Self { table: PeerTable::new(storage, config).unwrap(), now: Instant::default(), log: Vec::new() }
    }

    fn act(&mut self, actions: Actions) -> Option<Signal> {
        let mut sent = None;
        for action in actions {
            match action {
                Action::Send(_, signal) | Action::Refuse(signal) => assert_eq!(sent.replace(signal), None),
                other => self.log.push(other),
            }
        }
        sent
    }

    fn peer(&self, rank: u32) -> PeerId {
        self.table.find(rank.into()).unwrap()
    }

    fn stage(&self, rank: u32) -> Stage {
        self.table.stage(self.peer(rank)).unwrap()
    }

    pub fn call(&mut self, rank: u32) -> Signal {
        let peer = self.table.add(rank.into()).unwrap();
        let actions = self.table.connect(self.now, peer);
        self.act(actions).unwrap()
    }

    pub fn hear(&mut self, signal: Signal) -> Option<Signal> {
        let actions = self.table.handle(self.now, &Signal::parse(&signal.to_bytes()).unwrap().0, None, |_| true);
        self.act(actions)
    }

    /// Moves the clock to the next deadline.
    fn wait(&mut self) -> Option<Signal> {
        self.now = self.table.deadline().unwrap();
        let actions = self.table.handle_timeout(self.now).unwrap();
        self.act(actions)
    }

    fn next_call(&mut self) -> Signal {
        (0..100).find_map(|_| self.wait().filter(|signal| matches!(signal.step(), Step::Call { .. }))).unwrap()
    }
}

/// Carries `first` to `to`, and the answers to and fro. Returns all that was carried.
pub fn converse(first: Signal, to: &mut Side, from: &mut Side) -> Vec<Signal> {
    let (mut sides, mut said) = ([to, from], vec![first]);
    while let Some(answer) = sides[0].hear(said[said.len() - 1]) {
        said.push(answer);
        sides.swap(0, 1);
    }
    said
}

/// The sides have the ranks 1 and 2.
fn confirm(one: &mut Side, two: &mut Side) {
    for (side, other) in [(one, 2), (two, 1)] {
        side.table.confirm(side.peer(other));
        assert_eq!((side.stage(other), side.table.deadline()), (Stage::Connected, None));
        side.log.clear();
    }
}

fn connected() -> (Side, Side, Vec<Signal>) {
    let (mut one, mut two) = (Side::new(1), Side::new(2));
    let said = converse(one.call(2), &mut two, &mut one);
    confirm(&mut one, &mut two);
    (one, two, said)
}

#[test]
fn a_peer_that_was_never_seen_is_accepted_and_nobody_probes_before_the_other_is_ready() {
    let (mut one, mut two) = (Side::new(1), Side::new(2));
    let answer = two.hear(one.call(2)).unwrap();
    let offer = one.hear(answer).unwrap();
    let (caller, listener) = (two.peer(1), one.peer(2));
    assert_eq!((&two.log[..], &one.log[..]), (&[Action::Accept(caller, 0)][..], &[Action::Join(listener)][..]));
    one.table.confirm(listener);
    assert_eq!(one.stage(2), Stage::Offering);

    assert_eq!(one.hear(two.hear(offer).unwrap()), None);
    assert_eq!(two.log[1..], [Action::Establish(caller), Action::Probe(caller)]);
    assert_eq!(one.log[1..], [Action::Probe(listener)]);
}

#[test]
fn of_two_calls_at_once_that_of_the_lower_identity_goes_on() {
    for rejection_comes_first in [false, true] {
        let (mut one, mut two) = (Side::new(1), Side::new(2));
        let (lower, higher) = (one.call(2), two.call(1));
        let rejection = one.hear(higher).unwrap();
        assert_eq!(rejection.step(), Step::Reject(Reason::Crossed));
        if rejection_comes_first {
            two.hear(rejection);
        }
        assert_eq!(converse(lower, &mut two, &mut one).len(), 4);
        two.hear(rejection);
        assert_eq!(one.log, [Action::Join(one.peer(2)), Action::Probe(one.peer(2))]);
        confirm(&mut one, &mut two);
    }
    let ordered = [&b""[..], b"\0", b"\0\0", b"\0\xff", b"a", b"ab", b"b"].map(|bytes| Identity::new(bytes).unwrap());
    assert!(ordered.is_sorted_by(|lower, higher| lower < higher));
}

#[test]
fn late_and_repeated_messages_leave_a_connection_alone() {
    let (mut one, mut two, mut said) = connected();
    let closing = one.table.disconnect(one.peer(2));
    said.extend(converse(one.act(closing).unwrap(), &mut two, &mut one));
    let (lower, higher) = (one.call(2), two.call(1));
    said.extend([higher, one.hear(higher).unwrap()]);
    said.extend(converse(lower, &mut two, &mut one));
    confirm(&mut one, &mut two);

    for signal in said {
        let (to, from) = if signal.sender() == 1.into() { (&mut two, &mut one) } else { (&mut one, &mut two) };
        converse(signal, to, from);
    }
    assert_eq!((one.stage(2), two.stage(1), one.log, two.log), (Stage::Connected, Stage::Connected, vec![], vec![]));
}

#[test]
fn a_restarted_peer_replaces_its_old_self_even_if_its_clock_went_back() {
    for incarnation in [101, 99] {
        let (_, mut two, old_messages) = connected();
        let mut one = Side::with(&config(1, incarnation));
        let said = converse(one.call(2), &mut two, &mut one);
        if incarnation == 99 {
            assert_eq!((said[1].step(), two.stage(1)), (Step::Reject(Reason::Outdated), Stage::Connected));
            converse(one.next_call(), &mut two, &mut one);
        }
        assert_eq!(two.log[0], Action::Discard(two.peer(1), Reason::Restarted));
        confirm(&mut one, &mut two);
        converse(old_messages[0], &mut two, &mut one);
        assert_eq!((one.log, two.log), (vec![], vec![]));
    }
}

#[test]
fn a_rejection_carries_its_reason_and_costs_the_listener_nothing() {
    let other_job = TableConfig::new(2.into(), 1, b"other", [0; 16], 4);
    for (listener, admit, reason) in [
        (other_job, true, Reason::WrongKey),
        (config(3, 1), true, Reason::WrongPeer),
        (config(2, 1), false, Reason::Denied),
    ] {
        let (mut one, mut two) = (Side::new(1), Side::with(&listener));
        let actions = two.table.handle(two.now, &one.call(2), None, |caller| admit && caller == 1.into());
        let rejection = two.act(actions).unwrap();
        let actions = one.table.handle(one.now, &rejection, Some(one.peer(2)), |_| true);
        assert_eq!(actions.last(), Some(Action::GiveUp(one.peer(2), reason)));
        assert_eq!((two.table.find(1.into()), two.log), (None, vec![]));
    }
}

#[test]
fn each_lost_message_is_made_up_for() {
    for lost in 0..4 {
        let mut sides = [Side::new(1), Side::new(2)];
        let mut signal = sides[0].call(2);
        for step in 0..lost {
            signal = sides[1 - step % 2].hear(signal).unwrap();
        }
        // A lost Ready is asked for again by the caller.
        let [one, two] = &mut sides;
        let (sender, receiver) = if lost == 1 { (two, one) } else { (one, two) };
        converse(sender.wait().unwrap(), receiver, sender);
        let [one, two] = &mut sides;
        confirm(one, two);
    }
}

#[test]
fn attempts_have_deadlines_and_so_has_the_whole() {
    let (mut one, mut two) = (Side::new(1), Side::new(2));
    two.hear(one.call(2));
    for side in [&mut one, &mut two] {
        while side.table.deadline().is_some() {
            side.wait();
        }
    }
    let timed_out = Action::Discard(one.peer(2), Reason::TimedOut);
    assert_eq!(one.log, [[timed_out; 5].as_slice(), &[Action::GiveUp(one.peer(2), Reason::TimedOut)]].concat());
    assert_eq!(two.log[1..], [Action::Discard(two.peer(1), Reason::TimedOut)]);
    assert_eq!([one.now, two.now], [10, 2].map(|seconds| Instant::default() + Duration::from_secs(seconds)));
}

#[test]
fn a_silent_pair_is_followed_by_the_next_a_bounded_number_of_times() {
    let (mut one, mut two) = (Side::new(1), Side::new(2));
    for pair in 0..4 {
        let call = if pair == 0 { one.call(2) } else { one.next_call() };
        converse(call, &mut two, &mut one);
        assert!(two.log.contains(&Action::Accept(two.peer(1), pair)));
    }
    assert_eq!(one.wait().unwrap().step(), Step::Reject(Reason::NoTraffic));
    assert_eq!((one.log.last(), one.table.deadline()), (Some(&Action::GiveUp(one.peer(2), Reason::NoTraffic)), None));
}

#[test]
fn ten_thousand_known_peers_fit_in_under_256_bytes_each_and_can_be_forgotten() {
    let mut roomy = config(u32::MAX, 1);
    roomy.peers = 10_000;
    assert!(PeerTable::storage_size(roomy.peers) < 10_000 * 256);
    let table = &mut Side::with(&roomy).table;
    let peers: Vec<_> = (0..10_000).map(|rank| table.add(rank.into()).unwrap()).collect();
    assert!(table.add(10_000.into()).is_err());
    assert!(peers.iter().step_by(3).all(|peer| table.forget(*peer)));
    for (rank, peer) in (0..).zip(peers) {
        assert_eq!(table.find(rank.into()), Some(peer).filter(|_| rank % 3 != 0));
    }
    assert!(table.add(10_000.into()).is_ok());
}
