//! Random RC traffic in both directions, over a network that loses, repeats and reorders it.

use std::collections::VecDeque;

use crate::harness::*;

const REQUESTS: usize = 40;
/// Each request has a slot of its own in both regions, so that its bytes have one right value.
const SLOT: usize = 1536;
/// The half of a region that the peer's requests use. The last word is the atomics' counter.
const PEERS_HALF: usize = REGION / 2;
const COUNTER: usize = REGION - 8;

/// One node, what it has yet to post, and what must come of it.
struct Side {
    node: Node,
    sends: VecDeque<(SendRequest<'static>, [Sge; 2])>,
    receives: VecDeque<(u64, Sge)>,
    expected_sends: VecDeque<(u64, CompletionKind)>,
    expected_receives: VecDeque<(u64, CompletionKind, u32, Option<u32>)>,
    expected_bytes: Vec<u8>,
    /// Packets on their way here, with their arrival times.
    arriving: Vec<(Instant, Frame)>,
}

impl Side {
    fn new(node: Node) -> Self {
        let (sends, receives, expected_sends, expected_receives, arriving) = Default::default();
        let expected_bytes = node.original.clone();
        Self { node, sends, receives, expected_sends, expected_receives, expected_bytes, arriving }
    }

    fn plan(&mut self, peer: &mut Side, random: &mut Random) {
        let mut counter = peer.node.word(COUNTER);
        for index in 0..REQUESTS {
            let (id, here, there) = (index as u64, index * SLOT, PEERS_HALF + index * SLOT);
            let any = random.below(SLOT);
            let mut length = random.pick(&[0, 1, 255, 256, 257, 512, SLOT, any, any, any]);
            let (remote, word) = (peer.node.remote(there), peer.node.remote(COUNTER));
            let operation = match random.below(8) {
                0 | 1 => Operation::Send,
                2 | 3 => Operation::Write(remote),
                4 | 5 => Operation::Read(remote),
                6 => Operation::FetchAdd { remote: word, add: random.next() },
                _ => Operation::CompareSwap { remote: word, compare: counter ^ random.next() & 1, swap: random.next() },
            };
            let mut request = SendRequest::new(id, operation, Payload::EMPTY);
            match operation {
                Operation::Read(_) => {
                    self.expected_bytes[here..][..length].copy_from_slice(&peer.node.original[there..][..length]);
                }
                Operation::FetchAdd { add, .. } => {
                    length = self.expect_word(here, counter);
                    counter = counter.wrapping_add(add);
                }
                Operation::CompareSwap { compare, swap, .. } => {
                    length = self.expect_word(here, counter);
                    counter = if counter == compare { swap } else { counter };
                }
                _ => {
                    peer.expected_bytes[there..][..length].copy_from_slice(&self.node.original[here..][..length]);
                    request.immediate = random.percent(40).then_some(random.next() as u32);
                    let is_send = operation == Operation::Send;
                    if is_send || request.immediate.is_some() {
                        let kind = if is_send { CompletionKind::Recv } else { CompletionKind::RecvWrite };
                        peer.receives.push_back((id, peer.node.at(there, SLOT as u32)));
                        peer.expected_receives.push_back((id, kind, length as u32, request.immediate));
                    }
                }
            }
            request.flags.set(SendFlags::FENCE, random.percent(10));
            if index % 4 == 3 || random.percent(60) {
                self.expected_sends.push_back((id, operation.completion_kind()));
            } else {
                request = request.unsignalled();
            }
            let cut = random.below(length + 1);
            let list = [self.node.at(here, cut as u32), self.node.at(here + cut, (length - cut) as u32)];
            self.sends.push_back((request, list));
        }
        peer.expect_word(COUNTER, counter);
    }

    /// Returns the word's length.
    fn expect_word(&mut self, offset: usize, word: u64) -> usize {
        self.expected_bytes[offset..][..8].copy_from_slice(&word.to_ne_bytes());
        8
    }

    /// Posts a little, takes in what has arrived, checks the completions, and returns what it sends.
    fn step(&mut self, random: &mut Random) -> Vec<Frame> {
        while random.percent(70)
            && let Some((mut request, list)) = self.sends.front().copied()
        {
            request.payload = Payload::List(&list);
            match self.node.try_post(request) {
                Ok(()) => drop(self.sends.pop_front()),
                full => assert_eq!(cause(full), Cause::QueueFull),
            }
        }
        while random.percent(40)
            && let Some((id, into)) = self.receives.front().copied()
            && self.node.try_receive(id, into).is_ok()
        {
            self.receives.pop_front();
        }
        let now = self.node.clock.get();
        self.arriving.sort_by_key(|(arrival, _)| *arrival);
        let arrived = self.arriving.partition_point(|(arrival, _)| *arrival <= now);
        let batch: Vec<_> = self.arriving.drain(..arrived).map(|(_, frame)| frame).collect();
        self.node.link_mut().room = random.pick(&[0, 1, 3, usize::MAX, usize::MAX, usize::MAX]);
        let output = self.node.feed(&batch);

        for Completion { id, status, kind, length, immediate, .. } in self.node.completions() {
            assert_eq!(status, Status::Success, "request {id}");
            if matches!(kind, CompletionKind::Recv | CompletionKind::RecvWrite) {
                assert_eq!(Some((id, kind, length, immediate)), self.expected_receives.pop_front());
            } else {
                assert_eq!(Some((id, kind)), self.expected_sends.pop_front());
            }
        }
        output
    }

    fn is_done(&self) -> bool {
        self.expected_sends.is_empty() && self.expected_receives.is_empty()
    }

    fn next_event(&self) -> Option<Instant> {
        self.arriving.iter().map(|(arrival, _)| *arrival).chain(self.node.deadline).min()
    }
}

/// Chances in percent.
struct Network {
    loss: usize,
    duplication: usize,
    delay: usize,
}

impl Network {
    fn carry(&self, frames: Vec<Frame>, to: &mut Side, random: &mut Random) {
        for frame in frames {
            for _ in 0..usize::from(!random.percent(self.loss)) + usize::from(random.percent(self.duplication)) {
                let longest = if random.percent(self.delay) { random.pick(&[30, 300, 5000]) } else { 1 };
                let latency = Duration::from_micros(10 + random.below(longest) as u64);
                to.arriving.push((to.node.clock.get() + latency, frame.clone()));
            }
        }
    }
}

#[test]
fn every_operation_runs_exactly_once_and_in_order() {
    for_each_seed(200, |random| {
        let early_resend = random.percent(70);
        // Without the early resend, heavy loss would use up the seven retries by chance.
        let loss = if early_resend { random.pick(&[0, 2, 10, 25]) } else { random.pick(&[0, 2, 5]) };
        let network = Network { loss, duplication: random.pick(&[0, 5, 30]), delay: random.pick(&[0, 5, 30]) };
        let setup = Setup {
            early_resend,
            timeout: 17,
            rnr_timer: random.pick(&[1, 12]),
            rd_atomic: random.pick(&[1, 2, 16]),
            depth: random.pick(&[4, 32]),
            peer_buffer: random.pick(&[None, Some(1), Some(3000), Some(8000)]),
            ..Setup::default()
        };
        let (a, b) = setup.pair();
        let (mut a, mut b) = (Side::new(a), Side::new(b));
        a.plan(&mut b, random);
        b.plan(&mut a, random);

        let mut steps = 0;
        while !(a.is_done() && b.is_done() && a.arriving.is_empty() && b.arriving.is_empty()) {
            network.carry(a.step(random), &mut b, random);
            network.carry(b.step(random), &mut a, random);
            if let Some(next) = a.next_event().into_iter().chain(b.next_event()).min() {
                a.node.clock.set(next);
            }
            steps += 1;
            assert!(steps < 100_000, "the transfer is stuck");
        }
        for mut side in [a, b] {
            assert!(side.node.bytes(0, REGION) == side.expected_bytes, "the region holds wrong bytes");
            assert_eq!((side.node.state(), side.node.events()), (QpState::Rts, vec![]));
            if network.loss + network.delay + network.duplication == 0 {
                assert_eq!(side.node.count().timeouts, 0);
            }
        }
    });
}
