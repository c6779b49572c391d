//! The handles that a device has given out.

use verbcore_core::verbs::ObjectKind;

use super::Pick;
use crate::violation::Verdict;

/// The objects of one kind, with the handles of those that are gone.
pub(super) struct Table<H, T> {
    kind: ObjectKind,
    pub live: Vec<(H, T)>,
    stale: Vec<H>,
}

impl<H: Copy + Default + PartialEq + std::fmt::Debug, T> Table<H, T> {
    pub fn new(kind: ObjectKind) -> Self {
        Self { kind, live: Vec::new(), stale: Vec::new() }
    }

    pub fn pick(&self, pick: Pick) -> H {
        let from_newest = |nth: u8, count: usize| usize::from(nth).checked_rem(count).map(|nth| count - 1 - nth);
        let handle = match pick {
            Pick::Live(nth) => from_newest(nth, self.live.len()).map(|index| self.live[index].0),
            Pick::Stale(nth) => from_newest(nth, self.stale.len()).map(|index| self.stale[index]),
        };
        handle.unwrap_or_default()
    }

    pub fn get(&self, handle: H) -> Option<&T> {
        self.live.iter().find(|(own, _)| *own == handle).map(|(_, object)| object)
    }

    pub fn get_mut(&mut self, handle: H) -> Option<&mut T> {
        self.live.iter_mut().find(|(own, _)| *own == handle).map(|(_, object)| object)
    }

    pub fn has(&self, handle: H) -> bool {
        self.get(handle).is_some()
    }

    /// The rule that a call names only objects that exist.
    pub fn find(&self, handle: H) -> Verdict<&T> {
        let fate = if handle == H::default() { "was never created" } else { "has been destroyed" };
        self.get(handle).ok_or_else(|| violation!("the {} {fate}", self.kind))
    }

    /// The rule that no more objects exist than the capability `name` allows.
    pub fn has_room(&self, name: &str, limit: u32) -> Verdict {
        ensure!(self.live.len() < limit as usize, "{name} is {limit}, and that many exist");
        Ok(())
    }

    pub fn handles(&self) -> Vec<H> {
        self.live.iter().map(|(handle, _)| *handle).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.live.iter().map(|(_, object)| object)
    }

    pub fn add(&mut self, handle: H, object: T) -> Verdict {
        let is_new = handle != H::default() && !self.has(handle) && !self.stale.contains(&handle);
        ensure!(is_new, "{handle:?} has been given out before");
        self.live.push((handle, object));
        Ok(())
    }

    pub fn remove(&mut self, handle: H) -> Option<T> {
        let index = self.live.iter().position(|(own, _)| *own == handle)?;
        self.stale.push(handle);
        Some(self.live.remove(index).1)
    }
}
