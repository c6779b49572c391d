//! Chooses a topology from which ranks are joined.

use verbcore_core::group::{GroupError, Shape, Topology};

/// In a mesh each rank has a queue pair and a block of frames for every other.
pub(super) const LARGEST_MESH: usize = 64;
/// The search for a ring may take exponential time, though not with the few cables of real hosts.
const MOST_STEPS: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Arrangement {
    Mesh(usize),
    /// The ranks in the order in which the cables pass them.
    Ring(Vec<usize>),
    /// It starts as a ring in the order of the ranks.
    Switched(usize),
}

impl Arrangement {
    /// If there is none, it names two ranks that lack a cable.
    pub fn choose(
        size: usize,
        wanted: Option<Topology>,
        is_joined: &dyn Fn(usize, usize) -> bool,
    ) -> Result<Self, [usize; 2]> {
        if wanted == Some(Topology::Switched) {
            return Ok(Self::Switched(size));
        }
        let gap = |arrangement: &Self| arrangement.hops().into_iter().find(|[low, high]| !is_joined(*low, *high));
        if wanted == Some(Topology::Mesh) || (wanted.is_none() && size <= LARGEST_MESH) {
            match gap(&Self::Mesh(size)) {
                None => return Ok(Self::Mesh(size)),
                Some(gap) if wanted.is_some() => return Err(gap),
                Some(_) => {}
            }
        }
        let in_order = Self::Ring((0..size).collect());
        gap(&in_order).map_or(Ok(in_order), |gap| find_ring(size, is_joined).map(Self::Ring).ok_or(gap))
    }

    /// For ranks that turn out to need the tcp link, which rank 0 relays only for the links that a group starts with.
    pub fn without_new_links(self, wanted: Option<Topology>) -> crate::Result<Self> {
        match self {
            Self::Switched(_) if wanted.is_some() => Err(super::cannot_start(
                "links cannot be made on demand, because some ranks need the tcp link; use a mesh or a ring".into(),
            )),
            Self::Switched(size) => Ok(Self::Ring((0..size).collect())),
            fixed => Ok(fixed),
        }
    }

    /// Each two ranks that are neighbours, the lower first.
    pub fn hops(&self) -> Vec<[usize; 2]> {
        let mut hops: Vec<_> = match self {
            Self::Mesh(size) => (0..*size).flat_map(|low| (low + 1..*size).map(move |high| [low, high])).collect(),
            Self::Switched(size) => return Self::Ring((0..*size).collect()).hops(),
            Self::Ring(order) => {
                let next = order.iter().cycle().skip(1);
                order.iter().zip(next).filter(|(a, b)| a != b).map(|(a, b)| [*a.min(b), *a.max(b)]).collect()
            }
        };
        hops.sort_unstable();
        hops.dedup();
        hops
    }

    pub fn shape(&self, rank: usize) -> Result<Shape, GroupError> {
        match self {
            Self::Mesh(size) => Shape::mesh(rank, *size),
            Self::Switched(size) => Shape::switched(rank, *size),
            Self::Ring(order) => Shape::ring(rank, order.iter().copied()),
        }
    }
}

/// A depth-first search for a cycle through every rank.
fn find_ring(size: usize, is_joined: &dyn Fn(usize, usize) -> bool) -> Option<Vec<usize>> {
    let is_joined = |a: usize, b: usize| is_joined(a.min(b), a.max(b));
    let (mut path, mut is_taken, mut lowest) = (vec![0], vec![false; size], 1);
    for _ in 0..MOST_STEPS {
        let last = *path.last()?;
        if path.len() == size && is_joined(last, 0) {
            return Some(path);
        }
        if let Some(next) = (lowest..size).find(|next| !is_taken[*next] && is_joined(last, *next)) {
            path.push(next);
            (is_taken[next], lowest) = (true, 1);
        } else {
            path.pop();
            (is_taken[last], lowest) = (false, last + 1);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(size: usize, wanted: Option<Topology>, cables: &[[usize; 2]]) -> Result<Arrangement, [usize; 2]> {
        Arrangement::choose(size, wanted, &|low, high| cables.contains(&[low, high]))
    }

    #[test]
    fn a_mesh_is_preferred_unless_it_is_large_or_a_ring_is_wanted() {
        let choose = |size, wanted| Arrangement::choose(size, wanted, &|_, _| true).unwrap();
        assert_eq!(choose(64, None), Arrangement::Mesh(64));
        assert_eq!(choose(65, None), Arrangement::Ring((0..65).collect()));
        assert_eq!(choose(3, Some(Topology::Ring)), Arrangement::Ring(vec![0, 1, 2]));
        assert_eq!([1, 2].map(|size| choose(size, Some(Topology::Ring)).hops()), [vec![], vec![[0, 1]]]);
    }

    #[test]
    fn a_ring_follows_the_cables_and_not_the_ranks() {
        let cables = [[0, 1], [0, 2], [1, 3], [2, 3]];
        assert_eq!(choose(4, None, &cables), Ok(Arrangement::Ring(vec![0, 1, 3, 2])));
        // The first path that it tries leads nowhere.
        let cables = [[0, 1], [0, 3], [0, 4], [1, 2], [1, 3], [2, 4]];
        assert_eq!(choose(5, None, &cables), Ok(Arrangement::Ring(vec![0, 3, 1, 2, 4])));
        assert_eq!(choose(5, Some(Topology::Mesh), &cables), Err([0, 2]));
    }

    #[test]
    fn a_chain_is_refused_with_the_cable_that_it_lacks() {
        assert_eq!(choose(4, None, &[[0, 1], [1, 2], [2, 3]]), Err([0, 3]));
        assert_eq!(choose(2, None, &[]), Err([0, 1]));
    }
}
