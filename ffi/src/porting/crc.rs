//! A CRC in C, behind the core's function pointer. That has no context, so there is one for the whole program.

use core::mem::transmute;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use verbcore_core::wire::portable_crc32;

use crate::boundary::result::VERBCORE_ERROR_NULL;
use crate::boundary::{enter, verbcore_error, verbcore_result};

/// Continues a CRC-32 as zlib's `crc32` does: from the CRC so far, or 0, over more bytes at any alignment.
pub type verbcore_crc32 = Option<unsafe extern "C" fn(so_far: u32, bytes: *const u8, length: usize) -> u32>;

static CHOSEN: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

pub fn crc32(so_far: u32, bytes: &[u8]) -> u32 {
    // SAFETY: the pointer is null, or a function that the caller of `verbcore_set_crc32` vouched for.
    unsafe {
        match transmute::<*mut (), verbcore_crc32>(CHOSEN.load(Ordering::Acquire)) {
            Some(chosen) => chosen(so_far, bytes.as_ptr(), bytes.len()),
            None => portable_crc32(so_far, bytes),
        }
    }
}

/// Has every device from `verbcore_soft_open` compute its ICRCs with `crc32`, such as a CRC unit's driver. It
/// refuses a function that gets a sample wrong.
///
/// Ownership: the function must stay valid for good. Threads: any. The function runs inside the devices' calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_set_crc32(crc32: verbcore_crc32, error: *mut verbcore_error) -> verbcore_result {
    /// The catalogue's check value of CRC-32/ISO-HDLC.
    const SAMPLE: (&[u8], u32) = (b"123456789", 0xcbf4_3926);
    enter(error, |call| {
        let crc32 = crc32.ok_or_else(|| call.refuse(VERBCORE_ERROR_NULL, &"crc32 is NULL"))?;
        // SAFETY: the caller vouched for the function.
        let extend = |so_far, piece: &[u8]| unsafe { crc32(so_far, piece.as_ptr(), piece.len()) };
        // Odd pieces show a unit that takes only whole words, or cannot go on from an earlier value.
        if SAMPLE.0.chunks(5).fold(0, extend) != SAMPLE.1 {
            return Err(call.report(&"crc32 differs from zlib's: \"12345\" and then \"6789\" must give 0xcbf43926"));
        }
        CHOSEN.store(crc32 as *mut (), Ordering::Release);
        Ok(())
    })
}
