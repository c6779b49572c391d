//! The ranks of one group, and their places in the group that they joined.

use verbcore_core::group::{GroupError, Shape, Stop, Topology};

use super::address::GroupId;

/// Up to this size, a group on a switched network links every two of its ranks, and takes a mesh's single step.
const LARGEST_SWITCHED_MESH: usize = 8;

#[derive(Debug)]
pub(super) struct Members {
    pub shape: Shape,
    /// Each one's rank in [`WORLD`](super::WORLD), and its number for this group. With none, both are as here.
    places: Vec<(usize, GroupId)>,
    pub id: GroupId,
}

impl Members {
    pub fn all(shape: Shape, id: GroupId) -> Self {
        Self { shape, places: Vec::new(), id }
    }

    /// `chosen` has the new group's ranks in their order: each one's rank in this group, and its number for the new one.
    pub fn split(&self, world: &Shape, id: GroupId, chosen: &[(usize, GroupId)]) -> Result<Self, GroupError> {
        let rank = chosen.iter().position(|(rank, _)| *rank == self.shape.rank()).unwrap_or(usize::MAX);
        let places: Vec<_> = chosen.iter().map(|(rank, id)| (self.place(*rank).0, *id)).collect();
        let shape = match world.topology() {
            // In the order of the cables, no two hops that go the same way share one.
            Topology::Ring => {
                let mut order: Vec<_> = (0..places.len()).collect();
                order.sort_by_cached_key(|rank| world.place_of(places[*rank].0));
                Shape::ring(rank, order)
            }
            Topology::Switched if places.len() > LARGEST_SWITCHED_MESH => Shape::switched(rank, places.len()),
            _ => Shape::mesh(rank, places.len()),
        };
        Ok(Self { shape: shape?, places, id })
    }

    /// A schedule knows only this group's ranks, and a fault names those of [`WORLD`](super::WORLD).
    pub fn explain(&self, stop: Stop) -> Stop {
        match stop {
            Stop::Unexpected { peer, own, theirs } => Stop::Unexpected { peer: self.place(peer).0, own, theirs },
            of_a_link => of_a_link,
        }
    }

    #[inline]
    pub fn place(&self, rank: usize) -> (usize, GroupId) {
        self.places.get(rank).copied().unwrap_or((rank, self.id))
    }
}
