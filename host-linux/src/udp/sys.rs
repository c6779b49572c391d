//! The socket calls that `std` lacks. None of them blocks or allocates.
//!
//! The data path bypasses libc's wrappers, which spend two atomic operations a call on thread cancellation.

#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use heapless::Vec;
use libc::{c_int, c_long, cmsghdr, iovec, mmsghdr};
use socket2::SockAddr;

use crate::socket::{self, check};

pub(super) const MAX_MESSAGES: usize = 32;
/// Linux's default, which needs no control message.
const DEFAULT_HOP_LIMIT: u8 = 64;
const DONT_WAIT: c_long = libc::MSG_DONTWAIT as c_long;

/// A control message of at most four bytes, laid out as `CMSG_SPACE` would.
#[repr(C)]
struct Control {
    header: cmsghdr,
    data: [u8; 4],
    /// Makes up the alignment on every word size.
    align: [usize; 0],
}

impl Control {
    fn new(level: c_int, kind: c_int, value: &[u8]) -> Self {
        // SAFETY: it holds only integers, for which zero is a value.
        let mut control: Self = unsafe { std::mem::zeroed() };
        control.header.cmsg_len = (size_of::<cmsghdr>() + value.len()) as _;
        (control.header.cmsg_level, control.header.cmsg_type) = (level, kind);
        control.data[..value.len()].copy_from_slice(value);
        control
    }
}

fn header<A, C>(address: *mut A, address_length: usize, pieces: *mut [iovec], controls: &mut [C]) -> mmsghdr {
    let mut header = socket::header(pieces, controls);
    (header.msg_hdr.msg_name, header.msg_hdr.msg_namelen) = (address.cast(), address_length as _);
    header
}

pub(super) struct Message<'a> {
    pub bytes: &'a [u8],
    pub to: SocketAddr,
    /// Has the kernel cut the bytes into datagrams of this size.
    pub segment: Option<u16>,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

impl Message<'_> {
    fn controls(&self) -> Vec<Control, 3> {
        let (level, class, hops) = match self.to {
            SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS, libc::IP_TTL),
            SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT),
        };
        let of_ip = |kind, value: u8| Control::new(level, kind, &c_int::from(value).to_ne_bytes());
        let controls = [
            self.segment.map(|size| Control::new(libc::SOL_UDP, libc::UDP_SEGMENT, &size.to_ne_bytes())),
            (self.traffic_class != 0).then(|| of_ip(class, self.traffic_class)),
            (self.hop_limit != DEFAULT_HOP_LIMIT).then(|| of_ip(hops, self.hop_limit)),
        ];
        controls.into_iter().flatten().collect()
    }
}

/// Sends one datagram a third of a microsecond sooner than [`send`] would. `None` if it needs a control message.
#[inline]
pub(super) fn send_plain(socket: &UdpSocket, message: &Message<'_>) -> Option<io::Result<usize>> {
    if message.segment.is_some() || message.traffic_class != 0 || message.hop_limit != DEFAULT_HOP_LIMIT {
        return None;
    }
    let (fd, to, bytes) = (c_long::from(socket.as_raw_fd()), SockAddr::from(message.to), message.bytes);
    // SAFETY: each pointer comes with its true length, and the kernel only reads.
    let result = unsafe {
        libc::syscall(libc::SYS_sendto, fd, bytes.as_ptr(), bytes.len(), DONT_WAIT, to.as_ptr(), to.len() as usize)
    };
    Some(check(result).map(|_| 1))
}

/// Returns how many messages were sent. An error is about the first.
/// Its tables take pages of stack, which a lone packet must not pay for.
#[inline(never)]
pub(super) fn send<'a>(socket: &UdpSocket, messages: impl Iterator<Item = Message<'a>>) -> io::Result<usize> {
    let (mut parts, mut headers) = (Vec::<_, MAX_MESSAGES>::new(), Vec::<_, MAX_MESSAGES>::new());
    let prepare =
        |message: Message<'a>| (SockAddr::from(message.to), [IoSlice::new(message.bytes)], message.controls());
    parts.extend(messages.take(MAX_MESSAGES).map(prepare));
    headers.extend(parts.iter_mut().map(|(to, pieces, controls)| {
        header(
            to.as_ptr().cast_mut(),
            to.len() as usize,
            std::ptr::from_mut(pieces.as_mut_slice()) as *mut [iovec],
            controls,
        )
    }));
    let fd = c_long::from(socket.as_raw_fd());
    // SAFETY: each header points into `parts`, which outlives the call and is only read. An
    // `IoSlice` is an `iovec`, and borrows the bytes that it names.
    check(unsafe { libc::syscall(libc::SYS_sendmmsg, fd, headers.as_mut_ptr(), headers.len(), DONT_WAIT) })
}

/// Begins a datagram with the address and the settings of `message`, but none of its bytes. The socket's next write
/// supplies those, whatever address it names.
pub(super) fn begin_datagram(socket: &UdpSocket, message: &Message<'_>) -> io::Result<()> {
    let (to, mut controls) = (SockAddr::from(message.to), message.controls());
    let header = header(to.as_ptr().cast_mut(), to.len() as usize, &mut [], &mut controls).msg_hdr;
    let (fd, flags) = (c_long::from(socket.as_raw_fd()), DONT_WAIT | c_long::from(libc::MSG_MORE));
    // SAFETY: the header points at `to` and `controls`, which outlive the call and are only read.
    check(unsafe { libc::syscall(libc::SYS_sendmsg, fd, &raw const header, flags) }).map(drop)
}

/// What the kernel fills in for one datagram.
struct Arrival<'a> {
    from: [u8; size_of::<libc::sockaddr_in6>()],
    buffer: [IoSliceMut<'a>; 1],
    /// The segments' length and the traffic class.
    controls: [Control; 2],
}

impl<'a> Arrival<'a> {
    #[inline]
    fn new(buffer: &'a mut [u8]) -> Self {
        Self { from: [0; _], buffer: [IoSliceMut::new(buffer)], controls: [(); 2].map(|()| Control::new(0, 0, &[])) }
    }

    /// It points into `self`, with the true lengths. An `IoSliceMut` is an `iovec`, and borrows its buffer exclusively.
    #[inline]
    fn header(&mut self) -> mmsghdr {
        let buffer = std::ptr::from_mut(self.buffer.as_mut_slice()) as *mut [iovec];
        header(self.from.as_mut_ptr(), self.from.len(), buffer, &mut self.controls)
    }

    #[inline]
    fn datagram(&self, length: usize) -> Coalesced<'_> {
        let bytes = &self.buffer[0][..self.buffer[0].len().min(length)];
        let mut found = Coalesced { from: socket_address(&self.from), bytes, segment: bytes.len(), traffic_class: 0 };
        for Control { header, data, .. } in &self.controls {
            match (header.cmsg_level, header.cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => found.segment = u32::from_ne_bytes(*data) as usize,
                (libc::IPPROTO_IP, libc::IP_TOS) => found.traffic_class = data[0],
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => found.traffic_class = u32::from_ne_bytes(*data) as u8,
                _ => {}
            }
        }
        found
    }
}

/// Packets from one sender. All but the last have `segment` bytes.
pub(super) struct Coalesced<'a> {
    pub from: SocketAddr,
    pub bytes: &'a [u8],
    pub segment: usize,
    pub traffic_class: u8,
}

/// Quicker than [`receive`] with one buffer.
#[inline]
pub(super) fn receive_one(
    socket: &UdpSocket,
    buffer: &mut [u8],
    visit: impl FnOnce(Coalesced<'_>),
) -> io::Result<usize> {
    let mut arrival = Arrival::new(buffer);
    let (fd, mut header) = (c_long::from(socket.as_raw_fd()), arrival.header().msg_hdr);
    // SAFETY: the header describes `arrival`, which outlives the call.
    let length = check(unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut header, DONT_WAIT) })?;
    visit(arrival.datagram(length));
    Ok(1)
}

/// Fills up to `N` buffers, and returns how many.
#[inline(never)]
pub(super) fn receive<'a, const N: usize>(
    socket: &UdpSocket,
    buffers: impl Iterator<Item = &'a mut [u8]>,
    mut visit: impl FnMut(Coalesced<'_>),
) -> io::Result<usize> {
    let (mut arrivals, mut headers) = (Vec::<_, N>::new(), Vec::<_, N>::new());
    arrivals.extend(buffers.take(N).map(Arrival::new));
    headers.extend(arrivals.iter_mut().map(Arrival::header));
    let (fd, no_timeout) = (c_long::from(socket.as_raw_fd()), std::ptr::null_mut::<libc::timespec>());
    // SAFETY: each header describes one of `arrivals`, which outlives the call.
    let count = check(unsafe {
        libc::syscall(libc::SYS_recvmmsg, fd, headers.as_mut_ptr(), headers.len(), DONT_WAIT, no_timeout)
    })?;
    for (arrival, header) in arrivals.iter().zip(&headers).take(count) {
        visit(arrival.datagram(header.msg_len as usize));
    }
    Ok(count)
}

/// The level and the name of `IP_RECVERR` or `IPV6_RECVERR`.
pub(super) fn receive_errors_option(local: SocketAddr) -> (c_int, c_int) {
    if local.is_ipv4() { (libc::IPPROTO_IP, libc::IP_RECVERR) } else { (libc::IPPROTO_IPV6, libc::IPV6_RECVERR) }
}

/// One entry of a socket's error queue.
pub(super) struct QueuedError {
    /// Where the packet that failed was going.
    pub to: SocketAddr,
    /// How many bytes of its payload were quoted.
    pub length: usize,
    pub is_port_unreachable: bool,
}

/// The control message that describes an error.
#[repr(C)]
struct ErrorControl {
    header: cmsghdr,
    error: libc::sock_extended_err,
    offender: libc::sockaddr_in6,
}

/// Takes the oldest error, and the start of its packet's payload. It fails if there is none.
pub(super) fn receive_error(socket: &UdpSocket, quoted: &mut [u8]) -> io::Result<QueuedError> {
    let (mut to, mut pieces) = ([0; size_of::<libc::sockaddr_in6>()], [IoSliceMut::new(quoted)]);
    // SAFETY: it holds only integers, for which zero is a value.
    let mut controls: [ErrorControl; 2] = unsafe { std::mem::zeroed() };
    let pieces = std::ptr::from_mut(pieces.as_mut_slice()) as *mut [iovec];
    let mut header = header(to.as_mut_ptr(), to.len(), pieces, &mut controls).msg_hdr;
    // SAFETY: the header describes `to`, `quoted` and `controls` with their true lengths, and all outlive the call.
    let length =
        check(unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut header, libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT) })?;
    let to = socket_address(&to);
    // The traffic class comes first, if the socket asks for that.
    let start = if (controls[0].header.cmsg_level, controls[0].header.cmsg_type) == receive_errors_option(to) {
        0
    } else {
        size_of::<Control>()
    };
    // SAFETY: a `Control` is shorter than an `ErrorControl` and as aligned, and any bytes are a value of that.
    let control = unsafe { &*controls.as_ptr().byte_add(start) };
    let is_error = (control.header.cmsg_level, control.header.cmsg_type) == receive_errors_option(to);
    let is_icmp = matches!(control.error.ee_origin, libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6);
    let is_port_unreachable = is_error && is_icmp && control.error.ee_errno == libc::ECONNREFUSED as u32;
    Ok(QueuedError { to, length: length.min(quoted.len()), is_port_unreachable })
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
fn socket_address(raw: &[u8; size_of::<libc::sockaddr_in6>()]) -> SocketAddr {
    let [family_0, family_1, port_0, port_1, a, b, c, d, ipv6 @ .., _, _, _, _] = *raw;
    let is_ipv4 = c_int::from(u16::from_ne_bytes([family_0, family_1])) == libc::AF_INET;
    let address = if is_ipv4 { Ipv4Addr::new(a, b, c, d).into() } else { ipv6.into() };
    SocketAddr::new(address, u16::from_be_bytes([port_0, port_1]))
}
