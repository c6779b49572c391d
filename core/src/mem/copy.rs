//! Copies to and from memory that a thread, a GPU or a NIC may be using at the same moment.
//!
//! `memcpy` may write the end of a range first, and may write a byte twice. A program that polls a
//! flag in the range would then read stale data before it.

#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU8, Ordering, fence};

/// An aligned word of this many bytes is never split.
pub(super) const WORD: usize = 8;

/// The widest aligned access that the processor keeps whole and in order.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
type Block = core::arch::x86_64::__m128i;
#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
type Block = u64;

const BLOCK: usize = size_of::<Block>();

/// A value that is stored only after all that was stored before it.
trait Unit: Copy {
    /// # Safety
    ///
    /// `to` is aligned to the value's size, and valid for writing it.
    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // The fence costs no instruction on x86.
        fence(Ordering::Release);
        // SAFETY: the caller's promise.
        unsafe { to.write_volatile(self) }
    }
}

impl Unit for u8 {
    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { AtomicU8::from_ptr(to) }.store(self, Ordering::Release);
    }
}

impl Unit for u64 {
    /// On Arm a releasing store is far cheaper than a fence.
    #[cfg(target_has_atomic = "64")]
    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { core::sync::atomic::AtomicU64::from_ptr(to) }.store(self, Ordering::Release);
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
impl Unit for Block {}

/// How a range divides into bytes, words, blocks, words and bytes, each aligned to its size.
#[inline(always)]
fn divide(address: usize, length: usize) -> [usize; 5] {
    let first_bytes = (address.wrapping_neg() % WORD).min(length);
    let (address, rest) = (address + first_bytes, length - first_bytes);
    let first_words = (address.wrapping_neg() % BLOCK).min(rest) / WORD;
    let rest = rest - first_words * WORD;
    [first_bytes, first_words, rest / BLOCK, rest % BLOCK / WORD, rest % WORD]
}

/// A copy in progress.
struct Cursor {
    from: *const u8,
    to: *mut u8,
}

impl Cursor {
    /// # Safety
    ///
    /// `count` values remain in both ranges. If there is one, `to` is aligned to its size.
    #[inline(always)]
    unsafe fn store<T: Unit>(&mut self, count: usize) {
        for index in 0..count {
            // SAFETY: the caller's promise.
            unsafe { self.from.cast::<T>().add(index).read_unaligned().store(self.to.cast::<T>().add(index)) };
        }
        self.pass(count * size_of::<T>());
    }

    /// # Safety
    ///
    /// `count` values remain in both ranges. If there is one, `from` is aligned to its size.
    #[inline(always)]
    unsafe fn load<T: Unit>(&mut self, count: usize) {
        for index in 0..count {
            // SAFETY: the caller's promise.
            unsafe { self.to.cast::<T>().add(index).write_unaligned(self.from.cast::<T>().add(index).read_volatile()) };
        }
        self.pass(count * size_of::<T>());
    }

    #[inline(always)]
    fn pass(&mut self, bytes: usize) {
        (self.from, self.to) = (self.from.wrapping_add(bytes), self.to.wrapping_add(bytes));
    }
}

/// Stores each byte once, in ascending order, and each aligned word at once.
///
/// # Safety
///
/// `length` bytes at `from` are valid for reading. As many at `to` are valid for writing, and lie outside them.
#[inline]
pub(super) unsafe fn store_in_order(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise. The first branch has only aligned blocks.
    unsafe {
        if (to.addr() | length).is_multiple_of(BLOCK) {
            Cursor { from, to }.store::<Block>(length / BLOCK);
        } else {
            store_unaligned(from, to, length);
        }
    }
}

/// # Safety
///
/// As for [`store_in_order`].
#[inline(never)]
unsafe fn store_unaligned(from: *const u8, to: *mut u8, length: usize) {
    let [first_bytes, first_words, blocks, last_words, last_bytes] = divide(to.addr(), length);
    let mut cursor = Cursor { from, to };
    // SAFETY: the five parts make up the range, and `divide` has aligned each.
    unsafe {
        cursor.store::<u8>(first_bytes);
        cursor.store::<u64>(first_words);
        cursor.store::<Block>(blocks);
        cursor.store::<u64>(last_words);
        cursor.store::<u8>(last_bytes);
    }
}

/// Loads bytes that DMA may be changing. The copy gets some old and some new ones, and no worse.
/// On a 64-bit processor it gets each aligned word whole, such as a counter that atomics change.
///
/// # Safety
///
/// `into.len()` bytes at `from` are valid for reading, and lie outside `into`.
pub(super) unsafe fn load_volatile(from: *const u8, into: &mut [u8]) {
    let [first_bytes, first_words, blocks, last_words, last_bytes] = divide(from.addr(), into.len());
    let mut cursor = Cursor { from, to: into.as_mut_ptr() };
    // SAFETY: the five parts make up the range, and `divide` has aligned each.
    unsafe {
        cursor.load::<u8>(first_bytes);
        cursor.load::<u64>(first_words);
        cursor.load::<Block>(blocks);
        cursor.load::<u64>(last_words);
        cursor.load::<u8>(last_bytes);
    }
    // What a flag announces must not be read before the flag.
    fence(Ordering::Acquire);
}

/// `ptr::copy`, which on a microcontroller would link 1.5 KiB of `memmove`.
///
/// # Safety
///
/// `length` bytes at `from` are valid for reading, and as many at `to` for writing.
#[inline]
pub(super) unsafe fn overlapping(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise. The loop reads each byte before it overwrites it, and its stores are volatile
    // so that it does not become `memmove` again.
    unsafe {
        if !cfg!(target_os = "none") {
            core::ptr::copy(from, to, length);
        } else if from.addr().abs_diff(to.addr()) >= length {
            core::ptr::copy_nonoverlapping(from, to, length);
        } else {
            for step in 0..length {
                let index = if to.addr() < from.addr() { step } else { length - 1 - step };
                to.add(index).write_volatile(from.add(index).read());
            }
        }
    }
}
