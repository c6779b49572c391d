//! Gives pages to a socket by reference, through a pipe. The kernel then neither allocates, clears nor copies any.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::pipe::{self, IoSliceRaw, PipeFlags, SpliceFlags};

use crate::socket::set_option;

/// With small pages, pinning each costs about what the copy did.
pub(super) const HUGE_PAGE: usize = 2 << 20;
/// A datagram that starts at a multiple of this takes no more pages than a pipe has slots.
pub(super) const ALIGNMENT: usize = 4096;
const PIPE_SIZE: usize = 64 << 10;
/// Before it, a splice to an IPv6 socket makes a datagram of each page.
const OLDEST_KERNEL: [u32; 2] = [6, 5];

/// [`HUGE_PAGE`] bytes of zeros that the kernel is asked to keep in one page. It may hold on to them after the drop.
pub(super) struct HugePage(NonNull<u8>);

// SAFETY: a mapping belongs to the whole process.
unsafe impl Send for HugePage {}

impl HugePage {
    /// Only the aligned half of the mapping is ever touched.
    const MAPPED: usize = 2 * HUGE_PAGE;

    pub fn new() -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping changes no existing memory, and the advice is about that mapping.
        unsafe {
            let start = mm::mmap_anonymous(ptr::null_mut(), Self::MAPPED, rights, MapFlags::PRIVATE)?;
            let page = Self(NonNull::new(start.cast()).ok_or(ErrorKind::Other)?);
            // Small pages work too. A child that shared them would have the parent's next write split the page.
            for advice in [Advice::LinuxHugepage, Advice::LinuxWipeOnFork] {
                _ = mm::madvise(start, Self::MAPPED, advice);
            }
            Ok(page)
        }
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which is initialised. The kernel only reads it.
        unsafe { std::slice::from_raw_parts(self.start(), HUGE_PAGE) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the same, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), HUGE_PAGE) }
    }
}

impl Drop for HugePage {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and every reference into it borrows this value.
        _ = unsafe { mm::munmap(self.0.as_ptr().cast(), Self::MAPPED) };
    }
}

/// It is empty between calls. Drop it after an error.
pub(super) struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

impl Pipe {
    /// It fails where the kernel or a sandbox does not let it work.
    pub fn new(socket: &UdpSocket) -> io::Result<Self> {
        let name = rustix::system::uname();
        let release = name.release().to_string_lossy();
        let version =
            release.split(|letter: char| !letter.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
        let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        if version.lt(OLDEST_KERNEL) || pipe::fcntl_getpipe_size(&writer)? < PIPE_SIZE {
            return Err(ErrorKind::Unsupported.into());
        }
        let pipe = Self { reader, writer };
        pipe.fill(&[]).and_then(|()| pipe.drain(socket, 0)).map(|()| pipe)
    }

    /// Sends `bytes` as the datagram that `begin` starts. The kernel reads them later, until their receiver has.
    pub fn send(&self, socket: &UdpSocket, bytes: &[u8], begin: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.fill(bytes)?;
        begin()?;
        // A datagram that stayed open would take the next packet, which may be for another peer.
        self.drain(socket, bytes.len()).inspect_err(|_| _ = set_option(socket, libc::SOL_UDP, libc::UDP_CORK, 0))
    }

    fn fill(&self, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: this is the writing end, so the kernel only reads. It keeps the pages for as long as it needs them.
        let count = unsafe { pipe::vmsplice(&self.writer, &[IoSliceRaw::from_slice(bytes)], SpliceFlags::NONBLOCK) }?;
        if count == bytes.len() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }

    fn drain(&self, socket: &UdpSocket, length: usize) -> io::Result<()> {
        let count = pipe::splice(&self.reader, None, socket, None, length, SpliceFlags::NONBLOCK)?;
        if count == length { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }
}
