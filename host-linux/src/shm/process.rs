//! The process at the other end of a Unix socket, and copies straight out of its private memory.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// As it was when the socket was connected.
#[derive(Clone, Copy, Debug)]
pub struct PeerProcess(libc::ucred);

impl PeerProcess {
    /// Asks the kernel.
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (number, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: the call writes at most `length` bytes, which `peer` has.
        let result = unsafe {
            libc::getsockopt(number, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut length)
        };
        if result == 0 { Ok(Self(peer)) } else { Err(io::Error::last_os_error()) }
    }

    /// Its effective user.
    pub fn user(self) -> u32 {
        self.0.uid
    }

    /// Fills `into` from one of its addresses, in any order. Containers and Yama often forbid that.
    ///
    /// Its id may have gone to another process, so the same call reads a word that only this one has at `witness`.
    pub(super) fn read(self, address: u64, into: &mut [u8], (witness, expected): (u64, u64)) -> bool {
        let mut word = [0u8; 8];
        let local =
            [into, &mut word].map(|bytes| libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() });
        let remote = [(address, local[0]), (witness, local[1])]
            .map(|(start, own)| libc::iovec { iov_base: std::ptr::without_provenance_mut(start as usize), ..own });
        // SAFETY: the call writes only to the two local ranges, which are borrowed exclusively.
        let count = unsafe { libc::process_vm_readv(self.0.pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        usize::try_from(count) == Ok(local[0].iov_len + word.len()) && u64::from_ne_bytes(word) == expected
    }
}
