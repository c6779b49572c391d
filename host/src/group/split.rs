//! Divides a group into smaller ones.

use std::collections::BTreeSet;

use verbcore_core::group::{GroupError, as_bytes, with_bytes_mut};

use super::handle::Member;
use super::router::GroupId;
use super::{Cause, DataType, Group, Operation, Tag, setup};
use crate::Result;
use crate::reactor::Outcome;

/// Stands for no colour. Every real one is a `u32`.
const NO_COLOR: i64 = -1;
const SUBGROUP: Tag = Tag(u32::MAX);

impl Group {
    /// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks here.
    /// Every rank calls it, and one that gives no colour gets no group.
    ///
    /// The new group shares this one's devices, links, reactor and faults, and starts with its timeout. Each may be used
    /// by a thread of its own, and they may be closed in any order.
    pub fn split(&mut self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let id = self.reserve()?;
        self.handle.with_router(|router, _| router.has_split = true)?;
        let (own, mut all) = ([color.map_or(NO_COLOR, i64::from), key, id.into()], vec![0i64; 3 * self.size()]);
        with_bytes_mut(&mut all, |all| self.run(Operation::Split, DataType::I64, Some(as_bytes(&own)), all))?;
        if color.is_none() {
            return self.handle.with_router(|router, network| router.close(network, id)).map(|_| None);
        }
        let mut chosen: Vec<_> =
            all.as_chunks().0.iter().enumerate().filter(|(_, [color, _, _])| *color == own[0]).collect();
        chosen.sort_by_key(|(_, [_, key, _])| *key);
        let chosen: Vec<_> = chosen.into_iter().map(|(rank, [_, _, id])| (rank, *id as GroupId)).collect();
        self.open(id, &chosen).map(Some)
    }

    /// Makes a group of these ranks, in this order, as [`Group::split`] does. Only they call it, with the same list.
    ///
    /// Unless the ranks form a mesh, the others may have to forward for it, and do not know that. So let a barrier
    /// come before any rank closes its last group.
    pub fn subgroup(&mut self, ranks: &[usize]) -> Result<Self> {
        let is_valid = ranks.iter().filter(|rank| **rank < self.size()).collect::<BTreeSet<_>>().len() == ranks.len();
        let Some(place) = ranks.iter().position(|rank| *rank == self.rank()).filter(|_| is_valid) else {
            let rule = "a subgroup's ranks must be ranks of the group, include this one, and each be there once";
            return Err(self.refuse_split(GroupError::Misuse(rule)));
        };
        let (before, after) = (ranks[..place].last().copied(), ranks.get(place + 1).copied());
        // The list passes down the members, of which each adds its number for the group, and then back.
        let list = ranks.iter().flat_map(|rank| (*rank as u32).to_ne_bytes()).collect::<Vec<_>>();
        let mut table = self.receive_table(before, [list.clone(), vec![0; list.len()]].concat())?;
        if !table.starts_with(&list) {
            return Err(self.refuse_split(GroupError::Misuse("the members of a subgroup must all give the same ranks")));
        }
        let id = self.reserve()?;
        table[list.len()..].as_chunks_mut().0[place] = id.to_ne_bytes();
        let table = self.send_table(after, table)?;
        let table = self.receive_table(after, table)?;
        let table = self.send_table(before, table)?;
        let ids = table[list.len()..].as_chunks().0.iter().map(|id| GroupId::from_ne_bytes(*id));
        self.open(id, &ranks.iter().copied().zip(ids).collect::<Vec<_>>())
    }

    fn send_table(&mut self, to: Option<usize>, table: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(to) = to { self.start_send(DataType::U32, table, to, SUBGROUP)?.wait() } else { Ok(table) }
    }

    fn receive_table(&mut self, from: Option<usize>, table: Vec<u8>) -> Result<Vec<u8>> {
        if from.is_some() { self.start_receive(DataType::U32, table, from, SUBGROUP)?.wait() } else { Ok(table) }
    }

    fn reserve(&self) -> Result<GroupId> {
        self.handle.with_router(|router, _| router.reserve())?.map_err(|error| self.refuse_split(error))
    }

    fn open(&self, id: GroupId, chosen: &[(usize, GroupId)]) -> Result<Self> {
        let shape = self.handle.with_router(|router, _| router.open(self.member.id, id, chosen))?;
        let shape = shape.map_err(|error| self.refuse_split(error))?;
        Ok(Self {
            handle: self.handle.clone(),
            member: Member { id, ..self.member },
            description: format!("{}, split from {}", setup::describe_place(&shape), self.description),
            shape,
            close_timeout: self.close_timeout,
        })
    }

    fn refuse_split(&self, error: GroupError) -> crate::Error {
        self.handle
            .end(Cause::Refused)
            .err()
            .unwrap_or_else(|| self.handle.fail(self.member, Outcome::Done(error), None))
    }
}
