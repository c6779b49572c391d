//! Hosted objects, and the pointers that stand for them.
//!
//! Such a pointer is a slot and a generation, and is never followed, so one that is stale is an error. It is
//! odd, which tells it from an object in lent storage.

use std::any::Any;
use std::collections::VecDeque;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError, TryLockResult};

use crate::boundary::result::{VERBCORE_ERROR_LIMIT, VERBCORE_ERROR_NULL};
use crate::boundary::{Call, Outcome};

const SLOT_BITS: u32 = 18;
const CHUNK: usize = 1024;
const SLOTS: usize = 1 << SLOT_BITS;

/// A kind of hosted object.
pub trait Hosted: Any + Send + Sync {
    /// The header's type.
    type Opaque;
    const NAME: &str;
}

/// Each has its own lock, so threads on different objects share nothing.
#[derive(Default)]
struct Slot {
    handle: usize,
    object: Option<Arc<dyn Any + Send + Sync>>,
}

static CHUNKS: [OnceLock<Box<[Mutex<Slot>]>>; SLOTS / CHUNK] = [const { OnceLock::new() }; SLOTS / CHUNK];
/// How many slots have ever been used, and which of those are free.
static SUPPLY: Mutex<(usize, VecDeque<usize>)> = Mutex::new((0, VecDeque::new()));

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn is_handle<T>(pointer: *mut T) -> bool {
    pointer.addr() & 1 == 1
}

fn slot(index: usize) -> MutexGuard<'static, Slot> {
    lock(&CHUNKS[index / CHUNK].get_or_init(|| (0..CHUNK).map(|_| Mutex::default()).collect())[index % CHUNK])
}

impl Call<'_> {
    pub fn give<T: Hosted>(self, object: T) -> Outcome<*mut T::Opaque> {
        let index = {
            let (used, free) = &mut *lock(&SUPPLY);
            free.pop_front().or_else(|| (*used < SLOTS).then(|| std::mem::replace(used, *used + 1)))
        };
        let full = || self.refuse(VERBCORE_ERROR_LIMIT, &format_args!("{SLOTS} objects are open; close some"));
        let index = index.ok_or_else(full)?;
        let mut slot = slot(index);
        slot.handle = slot.handle.wrapping_add(SLOTS << 1) | index << 1 | 1;
        slot.object = Some(Arc::new(object));
        Ok(ptr::without_provenance_mut(slot.handle))
    }

    fn find<T: Hosted>(self, pointer: *mut T::Opaque, remove: bool) -> Outcome<Arc<T>> {
        if pointer.is_null() {
            return Err(self.refuse(VERBCORE_ERROR_NULL, &format_args!("{} is NULL", T::NAME)));
        }
        let index = (pointer.addr() >> 1) % SLOTS;
        let found = {
            let mut slot = slot(index);
            let object = slot.object.clone().filter(|_| slot.handle == pointer.addr());
            object.and_then(|object| object.downcast().ok()).inspect(|_| _ = slot.object.take_if(|_| remove))
        };
        if found.is_some() && remove {
            lock(&SUPPLY).1.push_back(index);
        }
        found.ok_or_else(|| self.stale(T::NAME))
    }

    pub fn hosted<T: Hosted>(self, pointer: *mut T::Opaque) -> Outcome<Arc<T>> {
        self.find(pointer, false)
    }

    /// Makes the pointer stale. The object lasts until any call that is using it has returned.
    pub fn take_back<T: Hosted>(self, pointer: *mut T::Opaque) -> Outcome<Arc<T>> {
        self.find(pointer, true)
    }

    /// Takes the outcome of trying an object's lock.
    pub fn alone<T: Hosted, G>(self, _object: &T, tried: TryLockResult<G>) -> Outcome<G> {
        match tried {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(guard)) => Ok(guard.into_inner()),
            Err(TryLockError::WouldBlock) => Err(self.busy(T::NAME)),
        }
    }
}
