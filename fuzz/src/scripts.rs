//! The stateful targets, whose inputs are the simulator's scripts.

use std::collections::HashSet;

use verbcore_core::qp::QpState;
use verbcore_core::verbs::Status;
use verbcore_core::wire::{NakCode, Opcode, Syndrome};
use verbcore_sim::{Script, Simulator, Violation, attack, calls, seeded_bytes, traffic};

use crate::Corpus;

/// Something that a run made a device do. What a forger sent does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sight {
    State(QpState),
    Status(Status),
    Opcode(Opcode),
    Nak(NakCode),
    ReceiverNotReady,
}

/// Runs one input, and says what it reached.
pub type Observer = fn(&[u8]) -> HashSet<Sight>;

// Each seed reaches something that no smaller one does. When the meaning of a script's bytes
// changes, the test of their reach fails and prints new lists.
pub const QP_STATE_SEEDS: &[u64] = &[
    0, 9, 10, 11, 12, 19, 21, 23, 24, 30, 36, 40, 78, 102, 108, 113, 136, 153, 259, 275, 361, 417, 463, 476, 528, 583,
    796,
];
pub const ENGINE_PAIR_SEEDS: &[u64] = &[0, 1, 2, 3, 6, 7, 8, 10, 13, 138];
pub const HOSTILE_PEER_SEEDS: &[u64] =
    &[0, 1, 2, 3, 4, 5, 7, 8, 9, 11, 12, 14, 19, 25, 33, 37, 62, 89, 113, 419, 494, 1132, 1251];

pub fn qp_state(bytes: &[u8]) {
    run(bytes, calls::run_simulated);
}

pub fn engine_pair(bytes: &[u8]) {
    run(bytes, traffic::run);
}

pub fn hostile_peer(bytes: &[u8]) {
    run(bytes, attack::run);
}

pub fn observe_qp_state(bytes: &[u8]) -> HashSet<Sight> {
    let (states, sim) = run(bytes, calls::run_simulated);
    states.into_iter().map(Sight::State).chain(packets(&sim)).collect()
}

pub fn observe_engine_pair(bytes: &[u8]) -> HashSet<Sight> {
    sights(run(bytes, traffic::run))
}

pub fn observe_hostile_peer(bytes: &[u8]) -> HashSet<Sight> {
    sights(run(bytes, attack::run))
}

/// libFuzzer aborts at the first panic, so shrinking is left to `scenarios replay`.
fn run<Setup, Step, T>(
    bytes: &[u8],
    body: fn(&Script<Setup, Step>, &mut Simulator) -> Result<T, Violation>,
) -> (T, Simulator)
where
    Setup: for<'a> arbitrary::Arbitrary<'a>,
    Step: for<'a> arbitrary::Arbitrary<'a>,
{
    let script = Script::from_bytes(bytes).expect("any bytes are a script");
    let mut sim = Simulator::new(script.seed);
    (body(&script, &mut sim).unwrap_or_else(|violation| panic!("{violation}")), sim)
}

fn sights((reached, sim): (traffic::Reached, Simulator)) -> HashSet<Sight> {
    let statuses = reached.statuses.into_iter().map(Sight::Status);
    reached.states.into_iter().map(Sight::State).chain(statuses).chain(packets(&sim)).collect()
}

fn packets(sim: &Simulator) -> HashSet<Sight> {
    let mut sights = HashSet::new();
    for packet in sim.capture().0.iter().filter(|sent| !sent.forged).filter_map(|sent| sent.packet()) {
        sights.insert(Sight::Opcode(packet.headers.bth.opcode));
        sights.extend(packet.headers.aeth.and_then(|aeth| match aeth.syndrome {
            Syndrome::Nak(code) => Some(Sight::Nak(code)),
            Syndrome::ReceiverNotReady(_) => Some(Sight::ReceiverNotReady),
            _ => None,
        }));
    }
    sights
}

/// The inputs that the seeds stand for.
pub fn corpus(seeds: &[u64]) -> Corpus {
    seeds.iter().copied().map(seeded_bytes).collect()
}
