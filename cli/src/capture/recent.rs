//! A map that forgets its older entries.

use std::collections::HashMap;
use std::hash::Hash;

/// It has at least the latest this many entries, and at most twice as many.
const GENERATION: usize = 14_000;

pub struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.newer.get(key).or_else(|| self.older.get(key)).copied()
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_latest_generation_and_forgets_the_third() {
        let mut recent = Recent::default();
        (0..=2 * GENERATION).for_each(|key| recent.insert(key, key));
        assert!((GENERATION..=2 * GENERATION).all(|key| recent.get(&key) == Some(key)));
        assert_eq!(recent.get(&(GENERATION - 1)), None);
    }
}
