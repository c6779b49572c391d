//! The seed corpora alone take the devices through every state, opcode, NAK and status.

use std::collections::HashSet;

use verbcore_core::qp::QpState;
use verbcore_core::verbs::Status;
use verbcore_core::wire::{NakCode, Opcode};
use verbcore_fuzz::scripts::{self, Observer, Sight};
use verbcore_sim::seeded_bytes;

fn states() -> HashSet<Sight> {
    QpState::ALL.map(Sight::State).into()
}

fn everything() -> HashSet<Sight> {
    use {NakCode::*, Status as S};
    // The scenarios have no memory windows.
    let opcodes: Vec<_> =
        (0..=u8::MAX).map(Opcode).filter(|opcode| opcode.info().is_some() && !opcode.invalidates()).collect();
    assert_eq!(opcodes.len(), 21 + 12 + 2, "those of RC, UC and UD");
    let mut sights = states();
    sights.extend(opcodes.into_iter().map(Sight::Opcode));
    sights.extend([Sequence, InvalidRequest, RemoteAccess, RemoteOperation].map(Sight::Nak));
    sights.insert(Sight::ReceiverNotReady);
    sights.extend([S::Success, S::Flushed, S::RetryExceeded, S::RnrRetryExceeded].map(Sight::Status));
    sights.extend([S::LocalLength, S::LocalProtection, S::LocalAccess].map(Sight::Status));
    sights.extend([S::RemoteInvalidRequest, S::RemoteAccess, S::RemoteOperation].map(Sight::Status));
    sights
}

/// The seeds that each reach something new, until `wanted` is all reached.
fn search(observe: Observer, wanted: &HashSet<Sight>) -> Vec<u64> {
    let (mut seen, mut seeds) = (HashSet::new(), Vec::new());
    for seed in 0..20_000 {
        let before = seen.len();
        seen.extend(observe(&seeded_bytes(seed)));
        seeds.extend((seen.len() > before).then_some(seed));
        if seen.is_superset(wanted) {
            break;
        }
    }
    seeds
}

fn assert_reach(seeds: &[u64], observe: Observer, wanted: &HashSet<Sight>) {
    let reached = scripts::corpus(seeds).iter().flat_map(|bytes| observe(bytes)).collect();
    let missing = wanted - &reached;
    assert!(missing.is_empty(), "the corpus misses {missing:?}; try the seeds {:?}", search(observe, wanted));
}

#[test]
fn qp_state_reaches_every_state() {
    assert_reach(scripts::QP_STATE_SEEDS, scripts::observe_qp_state, &states());
}

#[test]
fn engine_pair_reaches_everything() {
    assert_reach(scripts::ENGINE_PAIR_SEEDS, scripts::observe_engine_pair, &everything());
}

#[test]
fn hostile_peer_reaches_everything() {
    assert_reach(scripts::HOSTILE_PEER_SEEDS, scripts::observe_hostile_peer, &everything());
}

#[test]
fn the_seeds_of_shm_ring_get_through_to_the_region() {
    let placed = verbcore_fuzz::shm_ring::corpus().iter().filter(|seed| verbcore_fuzz::shm_ring::check(seed)).count();
    assert!(placed >= 10, "{placed}");
}
