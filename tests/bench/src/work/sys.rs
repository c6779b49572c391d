//! The system calls that `std` lacks.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use libc::c_int;

pub fn set_udp_option(socket: &UdpSocket, name: c_int, value: c_int) -> io::Result<()> {
    let (fd, length) = (socket.as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `value`, which the kernel only reads.
    check(unsafe { libc::setsockopt(fd, libc::SOL_UDP, name, (&raw const value).cast(), length) })
}

/// Of all this process's threads, in the program and in the kernel.
pub fn processor_time() -> io::Result<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec` that nothing else uses.
    check(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) })?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Only for this thread, and those that it starts. It needs root.
pub fn enter_new_network() -> io::Result<()> {
    // SAFETY: it takes no pointer, and the descriptors stay shared.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET) })
}

/// Creates an interface whose IP packets are read from and written to the file, which does not block.
pub fn open_tun(name: &CStr) -> io::Result<File> {
    let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_TUN | libc::IFF_NO_PI) as _ };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: flags };
    request.ifr_name.iter_mut().zip(name.to_bytes()).for_each(|(place, byte)| *place = *byte as _);
    // SAFETY: the request outlives the call.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) }).map(|()| file)
}

fn check(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
