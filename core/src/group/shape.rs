//! Which ranks are joined to which.

use core::fmt;

use super::{GroupError, Result};

/// The most ranks in a group.
pub const MAX_RANKS: usize = 1024;

/// How the ranks are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Topology {
    /// Each to every other.
    Mesh,
    /// Each to the one before it and the one after it.
    Ring,
    /// As a ring, on a network that lets any two ranks connect. Further links are made when they are first needed.
    Switched,
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mesh => "mesh",
            Self::Ring => "ring",
            Self::Switched => "switched",
        })
    }
}

/// One rank's place in a group. All ranks must give the same size, topology and order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    rank: usize,
    topology: Topology,
    /// The ranks around the ring, starting with this one. In a mesh only the length counts.
    order: heapless::Vec<u16, MAX_RANKS>,
}

impl Shape {
    /// Rank `rank` of `size` in a mesh.
    pub fn mesh(rank: usize, size: usize) -> Result<Self> {
        Ok(Self { topology: Topology::Mesh, ..Self::ring(rank, 0..size)? })
    }

    /// Rank `rank` of `size` on a switched network.
    pub fn switched(rank: usize, size: usize) -> Result<Self> {
        Ok(Self { topology: Topology::Switched, ..Self::ring(rank, 0..size)? })
    }

    /// Rank `rank` of a ring whose cables pass the ranks in this order.
    pub fn ring(rank: usize, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        const BAD_ORDER: GroupError = GroupError::Misuse("a ring must pass each rank once, and ranks count from 0");
        let (mut order, mut seen) = (heapless::Vec::<u16, MAX_RANKS>::new(), [0u32; MAX_RANKS / 32]);
        for next in ranks {
            let word = seen.get_mut(next / 32).ok_or(GroupError::Misuse("a group has at most 1,024 ranks"))?;
            if *word >> (next % 32) & 1 != 0 || order.push(next as u16).is_err() {
                return Err(BAD_ORDER);
            }
            *word |= 1 << (next % 32);
        }
        if order.iter().any(|rank| usize::from(*rank) >= order.len()) {
            return Err(BAD_ORDER);
        }
        let place = order.iter().position(|other| usize::from(*other) == rank);
        order.rotate_left(place.ok_or(GroupError::Misuse("a rank must be below the size of its group"))?);
        Ok(Self { rank, topology: Topology::Ring, order })
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.order.len()
    }

    /// How they are joined.
    pub fn topology(&self) -> Topology {
        self.topology
    }

    /// The ranks that this one is joined to from the start, lowest first.
    pub fn neighbours(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|peer| self.is_neighbour(*peer))
    }

    /// Whether `peer` is one of those.
    pub fn is_neighbour(&self, peer: usize) -> bool {
        let is_joined = !self.is_ring() || peer == self.ahead(1) || peer == self.ahead(self.size() - 1);
        is_joined && peer != self.rank && peer < self.size()
    }

    /// A ring of two has one hop, as a mesh has.
    pub(super) fn is_ring(&self) -> bool {
        self.topology != Topology::Mesh && self.size() > 2
    }

    /// How many places further round the ring a rank is.
    pub fn place_of(&self, rank: usize) -> Option<usize> {
        // Most rings have the order of the ranks.
        let likely = (rank + self.size() - self.rank) % self.size();
        let is_it = |other: &u16| usize::from(*other) == rank;
        Some(likely).filter(|place| is_it(&self.order[*place])).or_else(|| self.order.iter().position(is_it))
    }

    /// The rank this many places further round the ring.
    pub fn ahead(&self, places: usize) -> usize {
        self.order[places % self.size()].into()
    }
}
