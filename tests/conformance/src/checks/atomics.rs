//! Fetch-and-add and compare-and-swap.

use verbcore_core::verbs::{CompletionKind, Features, SendRequest, Status};

use super::mistakes::expect_rejected;
use super::{Check, RC};
use crate::ends::Side::{Far, Near};
use crate::protocol::Span;
use crate::rig::{DEPTH, Rig};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("fetch-add", RC, fetch_add).needs(Features::ATOMICS),
    Check::new("compare-swap", RC, compare_swap).needs(Features::ATOMICS),
    Check::new("atomic-misaligned", RC, misaligned).needs(Features::ATOMICS),
];

/// Where the far word is.
const WORD: u32 = 64;
/// Its bytes all differ, so a wrong byte order shows.
const START: u64 = 0xf1e2_d3c4_b5a6_9788;

/// A full queue of them, whose sum carries across all eight bytes and wraps.
fn fetch_add(rig: &mut Rig) -> Verdict {
    const ADD: u64 = 0x0312_2334_4556_6779;
    rig.connect()?;
    rig.store(Far, WORD, START)?;
    let ids: [u32; DEPTH as usize] = core::array::from_fn(|id| id as u32);
    rig.post(ids.map(|id| SendRequest::fetch_add(id.into(), rig.local(8 * id, 8), rig.remote(WORD), ADD)))?;
    for id in ids {
        rig.expect_success(Near, id.into(), CompletionKind::FetchAdd)?;
        rig.expect_word(Near, 8 * id, START.wrapping_add(ADD * u64::from(id)))?;
    }
    rig.expect_word(Far, WORD, START.wrapping_add(ADD * u64::from(DEPTH)))?;
    rig.expect_memory(Near, [(Span::new(0, 8 * DEPTH), None)])?;
    rig.expect_memory(Far, [(Span::new(WORD, 8), None)])
}

fn compare_swap(rig: &mut Rig) -> Verdict {
    const SWAP: u64 = 0x0102_0304_0506_0708;
    rig.connect()?;
    rig.store(Far, WORD, START)?;
    for (compare, result) in [(START ^ 1, START), (START ^ 1 << 63, START), (START, SWAP)] {
        rig.store(Near, 0, 0)?;
        rig.post([SendRequest::compare_swap(1, rig.local(0, 8), rig.remote(WORD), compare, SWAP)])?;
        rig.expect_success(Near, 1, CompletionKind::CompareSwap)?;
        rig.expect_word(Near, 0, START)?;
        rig.expect_word(Far, WORD, result)?;
    }
    rig.expect_memory(Far, [(Span::new(WORD, 8), None)])
}

fn misaligned(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let request = SendRequest::fetch_add(1, rig.local(0, 8), rig.remote(WORD + 4), 1);
    expect_rejected(rig, request, &[Status::RemoteInvalidRequest])?;
    rig.expect_memory(Far, [])
}
