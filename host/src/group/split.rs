//! Divides a group into smaller ones.

use verbcore_core::group::{GroupError, as_bytes, with_bytes_mut};

use super::handle::Member;
use super::router::GroupId;
use super::{Cause, DataType, Group, Operation, setup};
use crate::Result;
use crate::reactor::Outcome;

/// Stands for no colour. Every real one is a `u32`.
const NO_COLOR: i64 = -1;

impl Group {
    /// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks here.
    /// Every rank calls it, and one that gives no colour gets no group.
    ///
    /// The new group shares this one's devices, links, reactor and faults, and starts with its timeout. Each may be used
    /// by a thread of its own, and they may be closed in any order.
    pub fn split(&mut self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let id = self.handle.with_router(|router, _| router.reserve())?.map_err(|error| self.refuse_split(error))?;
        let (own, mut all) = ([color.map_or(NO_COLOR, i64::from), key, id.into()], vec![0i64; 3 * self.size()]);
        with_bytes_mut(&mut all, |all| self.run(Operation::Split, DataType::I64, Some(as_bytes(&own)), all))?;
        if color.is_none() {
            return self.handle.with_router(|router, network| router.close(network, id)).map(|_| None);
        }
        let mut chosen: Vec<_> =
            all.as_chunks().0.iter().enumerate().filter(|(_, [color, _, _])| *color == own[0]).collect();
        chosen.sort_by_key(|(_, [_, key, _])| *key);
        let chosen: Vec<_> = chosen.into_iter().map(|(rank, [_, _, id])| (rank, *id as GroupId)).collect();
        let shape = self.handle.with_router(|router, _| router.open(self.member.id, id, &chosen))?;
        let shape = shape.map_err(|error| self.refuse_split(error))?;
        Ok(Some(Self {
            handle: self.handle.clone(),
            member: Member { id, ..self.member },
            description: format!("{}, split from {}", setup::describe_place(&shape), self.description),
            shape,
            close_timeout: self.close_timeout,
        }))
    }

    fn refuse_split(&self, error: GroupError) -> crate::Error {
        self.handle
            .end(Cause::Refused)
            .err()
            .unwrap_or_else(|| self.handle.fail(self.member, Outcome::Done(error), None))
    }
}
