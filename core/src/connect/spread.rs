//! Spreads the processes of one host over its equal NICs.

use super::{Source, choose_pair};
use crate::gid::{Filter, GidError, Pair, PortTable, rank};
use crate::types::GidEntry;

/// Enough for 16 ports on each side, of which any two reach each other.
const MOST_PAIRS: usize = 256;

/// Each end's number among the processes of its host, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LocalRanks {
    /// That of the side that chooses.
    pub listener: Option<u16>,
    /// That of the other side.
    pub caller: Option<u16>,
}

/// As [`choose_pair`], but the first attempt gives each end the port whose turn it is, among those that are as good
/// as the best. Where a port reaches only its twin, the caller's rank decides. Further attempts follow the ranking.
pub fn choose_spread_pair<G: AsRef<[GidEntry]>>(
    listener: &[PortTable<G>],
    caller: &[PortTable<G>],
    failed: u8,
    ranks: LocalRanks,
) -> Result<(Pair, Source), GidError> {
    if ranks == LocalRanks::default() {
        return choose_pair(listener, caller, failed);
    }
    let filter = Filter::default();
    let ranking = rank(listener, Some(caller), &filter)?;
    let ports_of = |pair: &Pair| [pair.peer.map_or(0, |end| end.port), pair.local.port];
    let mut ports: heapless::Vec<[u16; 2], MOST_PAIRS> = heapless::Vec::new();
    for pair in ranking.interchangeable().take(4 * MOST_PAIRS) {
        let its = ports_of(&pair).map(|port| port as u16);
        if !ports.contains(&its) && ports.push(its).is_err() {
            break;
        }
    }
    for (end, rank) in [ranks.caller, ranks.listener].into_iter().enumerate() {
        let is_first_use = |place: &usize| ports[..*place].iter().all(|other| other[end] != ports[*place][end]);
        let mut turns: heapless::Vec<u16, MOST_PAIRS> =
            (0..ports.len()).filter(is_first_use).map(|place| ports[place][end]).collect();
        turns.sort_unstable();
        if let Some(turn) = rank.and_then(|rank| usize::from(rank).checked_rem(turns.len())) {
            ports.retain(|its| its[end] == turns[turn]);
        }
    }
    let wanted = ports.first().map(|its| its.map(usize::from));
    let spread = ranking.interchangeable().find(|pair| Some(ports_of(pair)) == wanted);
    match spread.filter(|pair| *pair != ranking.best()).and_then(|pair| Some((pair, pair.peer?))) {
        Some((pair, end)) if failed == 0 => Ok((pair, Source::of(&caller[end.port], end.slot))),
        Some(_) => choose_pair(listener, caller, failed - 1),
        None => choose_pair(listener, caller, failed),
    }
}
