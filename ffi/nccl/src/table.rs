//! Numbered objects. NCCL gets numbers in place of pointers, so a wrong or stale one is only an error.

use std::collections::BTreeMap;

const KEY_BITS: u32 = usize::BITS / 2;
const LAST_KEY: usize = (1 << KEY_BITS) - 1;

/// It is never zero, and fills half a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(usize);

impl Key {
    /// A part that carries a value, and names nothing.
    pub fn holding(value: Option<u8>) -> Self {
        Self(value.map_or(LAST_KEY, |value| usize::from(value) + 1))
    }

    pub fn held(self) -> Option<u8> {
        self.0.checked_sub(1)?.try_into().ok()
    }
}

/// What NCCL holds as a `void *`: an object, or one of a connection's regions or requests.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(*const ());

impl Handle {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn of(object: Key) -> Self {
        Self::of_part(object, Key(0))
    }

    pub fn of_part(object: Key, part: Key) -> Self {
        Self(std::ptr::without_provenance(object.0 << KEY_BITS | part.0))
    }

    pub fn object(self) -> Option<Key> {
        Some(self.split().0).filter(|object| self == Self::of(*object))
    }

    /// The object, and the part of it.
    pub fn split(self) -> (Key, Key) {
        (Key(self.0.addr() >> KEY_BITS), Key(self.0.addr() & LAST_KEY))
    }
}

/// A key comes again only after all others have had their turn.
pub struct Table<T> {
    entries: BTreeMap<Key, T>,
    latest: Key,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self { entries: BTreeMap::new(), latest: Key(0) }
    }

    pub fn insert(&mut self, entry: T) -> Key {
        loop {
            self.latest = Key(self.latest.0 % LAST_KEY + 1);
            if !self.entries.contains_key(&self.latest) {
                self.entries.insert(self.latest, entry);
                return self.latest;
            }
        }
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        self.entries.get(&key)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entries.get_mut(&key)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.entries.remove(&key)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_wrap_past_zero_and_past_those_in_use() {
        let mut table = Table::new();
        let first = table.insert('a');
        table.latest = Key(LAST_KEY - 1);
        assert_eq!([table.insert('b'), table.insert('c')], [Key(LAST_KEY), Key(2)]);
        assert_eq!(table.get(first), Some(&'a'));
        assert_eq!(Handle::of_part(Key(LAST_KEY), first).split(), (Key(LAST_KEY), first));
    }
}
