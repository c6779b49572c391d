//! Copies messages and addresses into the caller's buffers.

use std::ffi::c_char;
use std::net::SocketAddr;

use crate::boundary::result::VERBCORE_ERROR_TOO_LONG;
use crate::boundary::{Call, Outcome};

/// Room for any address as text.
pub const VERBCORE_ADDRESS_SIZE: usize = 64;

const SHORTEST_PIECE: usize = 8 << 20;

impl Call<'_> {
    /// Copies a whole message, or nothing.
    pub fn copy_out(self, bytes: &[u8], into: &mut [u8]) -> Outcome {
        let (length, capacity) = (bytes.len(), into.len());
        let too_long = || {
            let text = format_args!("{length} bytes do not fit a buffer of {capacity}; pass a larger one");
            self.refuse(VERBCORE_ERROR_TOO_LONG, &text)
        };
        into.get_mut(..length).map(|into| into.copy_from_slice(bytes)).ok_or_else(too_long)
    }

    /// The same, but it frees a long message as it goes. A buffer that the program has just allocated takes memory
    /// only as it is written, so the two together then need little more than one.
    pub fn move_out(self, mut message: Vec<u8>, into: &mut [u8]) -> Outcome {
        // The pieces are few, because some allocators move what they shrink.
        let piece = (message.len() / 8).max(SHORTEST_PIECE);
        while piece < message.len() && message.len() <= into.len() {
            let start = message.len() - piece;
            into[start..][..piece].copy_from_slice(&message[start..]);
            message.truncate(start);
            message.shrink_to_fit();
        }
        self.copy_out(&message, into)
    }

    pub fn put_address(self, address: SocketAddr, into: *mut c_char, capacity: usize) -> Outcome {
        let text = format!("{address}\0");
        debug_assert!(text.len() <= VERBCORE_ADDRESS_SIZE);
        self.copy_out(text.as_bytes(), self.buffer(into.cast(), capacity, "address")?)
    }
}
