//! The keys that a peer has given for its regions, from the first use until it wants them back.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::stream::Stream;
use super::wire::{Key, Message, RailId, Refusal};
use crate::transfer::TransferError;
use crate::transfer::region::RegionId;

type Answer = Result<Key, Refusal>;

#[derive(Default)]
struct Grant {
    /// Each rail that was asked for, with the answer once that has come.
    keys: SmallVec<[(RailId, Option<Answer>); 2]>,
    /// How many transfers have posted requests with those keys.
    users: u32,
    is_revoked: bool,
}

#[derive(Default)]
pub(super) struct Grants(HashMap<RegionId, Grant>);

impl Grants {
    pub fn is_revoked(&self, region: RegionId) -> bool {
        self.0.get(&region).is_some_and(|grant| grant.is_revoked)
    }

    /// The region's key for a rail, or `None` until the peer has answered.
    pub fn key(&mut self, stream: &mut Stream, region: RegionId, rail: RailId) -> Result<Option<Key>, TransferError> {
        let keys = &mut self.0.entry(region).or_default().keys;
        let Some((_, answer)) = keys.iter().find(|(its, _)| *its == rail) else {
            keys.push((rail, None));
            stream.send(&Message::Open(region, rail));
            return Ok(None);
        };
        answer.transpose().map_err(|refusal| match refusal {
            Refusal::NoRegion => TransferError::NoRemoteRegion,
            Refusal::CannotRegister => TransferError::PeerDevice,
            Refusal::DeviceMemory => TransferError::DeviceMemory,
        })
    }

    /// One that nothing waits for any more is ignored.
    pub fn note_answer(&mut self, region: RegionId, rail: RailId, answer: Answer) {
        let keys = self.0.get_mut(&region).into_iter().flat_map(|grant| &mut grant.keys);
        keys.filter(|(its, _)| *its == rail).for_each(|(_, known)| _ = known.get_or_insert(answer));
    }

    /// The next transfer asks again, and a description of nothing leaves no record.
    pub fn forget_refusals(&mut self, region: RegionId) {
        let Some(grant) = self.0.get_mut(&region) else { return };
        grant.keys.retain(|(_, answer)| !matches!(answer, Some(Err(_))));
        if grant.keys.is_empty() && grant.users == 0 {
            self.0.remove(&region);
        }
    }

    pub fn forget_rail(&mut self, rail: RailId) {
        self.0.values_mut().for_each(|grant| grant.keys.retain(|(its, _)| *its != rail));
    }

    pub fn add_user(&mut self, region: RegionId) {
        self.0.entry(region).or_default().users += 1;
    }

    pub fn remove_user(&mut self, stream: &mut Stream, region: RegionId) {
        self.0.entry(region).and_modify(|grant| grant.users -= 1);
        if self.is_revoked(region) {
            self.revoke(stream, region);
        }
    }

    /// Gives the keys back, now or when their last user has ended.
    pub fn revoke(&mut self, stream: &mut Stream, region: RegionId) {
        match self.0.get_mut(&region) {
            Some(grant @ Grant { users: 1.., .. }) => grant.is_revoked = true,
            _ => {
                self.0.remove(&region);
                stream.send(&Message::Release(region));
            }
        }
    }
}
