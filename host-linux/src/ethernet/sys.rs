//! The packet-socket calls that `socket2` lacks. None of them blocks or allocates.

#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;

use heapless::Vec;
use libc::{c_int, cmsghdr, ifreq, iovec, mmsghdr, sock_filter, tpacket_auxdata};
use socket2::Socket;
use verbcore_core::wire::MacAddress;

use crate::socket::{self, check, set_option};

/// The most frames that one call moves.
pub(super) const BATCH: usize = 32;

pub(super) fn enable(socket: &Socket, option: c_int) -> io::Result<()> {
    set_option::<c_int>(socket, libc::SOL_PACKET, option, 1)
}

pub(super) fn attach_filter(socket: &Socket, program: &[sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: program.len() as _, filter: program.as_ptr().cast_mut() };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program)
}

/// Has the interface pass frames to `address` for as long as the socket is open.
pub(super) fn join(socket: &Socket, index: c_int, address: MacAddress) -> io::Result<()> {
    let kind = if address.is_unicast() { libc::PACKET_MR_UNICAST } else { libc::PACKET_MR_MULTICAST };
    let mut request = libc::packet_mreq { mr_ifindex: index, mr_type: kind as _, mr_alen: 6, mr_address: [0; 8] };
    request.mr_address[..6].copy_from_slice(&address.0);
    set_option(socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, request)
}

/// Binds to every protocol, because the kernel shows VLAN tags to no other kind of socket.
pub(super) fn bind(socket: &Socket, index: c_int) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as _,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // SAFETY: the pointer and the length describe `address`, which the kernel only reads.
    check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) }).map(drop)
}

pub(super) struct Interface {
    pub index: c_int,
    pub flags: c_int,
    pub mtu: u32,
    /// `None` if it is not Ethernet.
    pub mac: Option<MacAddress>,
}

/// Any kind of socket will do.
pub(super) fn interface(socket: &Socket, name: &str) -> io::Result<Interface> {
    // The kernel would cut the name at its limit or at either character, and find another interface.
    if name.len() >= libc::IFNAMSIZ || name.contains(['\0', ':']) {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    let ask = |question| {
        // SAFETY: it holds only integers and raw pointers, for which zero is a value.
        let mut request: ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
        // SAFETY: each of the four questions below reads and writes one `ifreq`.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), question as _, &raw mut request) }).map(|_| request.ifr_ifru)
    };
    let (index, flags) = (ask(libc::SIOCGIFINDEX)?, ask(libc::SIOCGIFFLAGS)?);
    let (mtu, hardware) = (ask(libc::SIOCGIFMTU)?, ask(libc::SIOCGIFHWADDR)?);
    // SAFETY: each field is the one that its question fills, and holds only integers.
    let (index, flags, mtu, hardware) =
        unsafe { (index.ifru_ifindex, flags.ifru_flags, mtu.ifru_mtu, hardware.ifru_hwaddr) };
    let mac = MacAddress(std::array::from_fn(|at| hardware.sa_data[at].to_ne_bytes()[0]));
    let mac = (hardware.sa_family == libc::ARPHRD_ETHER).then_some(mac);
    Ok(Interface { index, flags: flags.into(), mtu: mtu as u32, mac })
}

/// An `IoSlice` and an `IoSliceMut` are each an `iovec`.
fn header<S>(slice: &mut S, control: &mut [Control]) -> mmsghdr {
    socket::header(std::ptr::slice_from_raw_parts_mut(std::ptr::from_mut(slice).cast::<iovec>(), 1), control)
}

/// Returns how many frames were sent. An error is about the first.
pub(super) fn send<'a>(socket: &Socket, frames: impl Iterator<Item = &'a [u8]>) -> io::Result<usize> {
    let mut frames: Vec<_, BATCH> = frames.take(BATCH).map(IoSlice::new).collect();
    let mut headers: Vec<_, BATCH> = frames.iter_mut().map(|frame| header(frame, &mut [])).collect();
    // SAFETY: each header points into `frames`, which outlives the call and is only read. An
    // `IoSlice` is an `iovec`, and borrows the bytes that it names.
    check(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), headers.len() as _, 0) })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Arrival {
    pub length: usize,
    pub is_cut_short: bool,
    /// The VLAN tag that the kernel took out, as it was on the wire.
    pub tag: Option<[u8; 4]>,
}

/// The one control message that `PACKET_AUXDATA` adds, laid out as `CMSG_SPACE` would.
#[repr(C)]
struct Control {
    header: cmsghdr,
    data: tpacket_auxdata,
    /// Makes up the alignment on every word size.
    align: [usize; 0],
}

/// Fills buffers and describes each in `arrivals`. Returns how many.
pub(super) fn receive<'a>(
    socket: &Socket,
    buffers: impl Iterator<Item = &'a mut [u8]>,
    arrivals: &mut [Arrival; BATCH],
) -> io::Result<usize> {
    // SAFETY: a `Control` holds only integers, for which zero is a value.
    let prepare = |buffer| (IoSliceMut::new(buffer), unsafe { std::mem::zeroed::<Control>() });
    let mut parts: Vec<_, BATCH> = buffers.take(BATCH).map(prepare).collect();
    let mut headers: Vec<_, BATCH> =
        parts.iter_mut().map(|(buffer, control)| header(buffer, std::slice::from_mut(control))).collect();
    let no_timeout = std::ptr::null_mut();
    // SAFETY: each header points into `parts`, with the true lengths, and `parts` outlives the
    // call. An `IoSliceMut` is an `iovec`, and borrows its buffer exclusively.
    let result = unsafe { libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), headers.len() as _, 0, no_timeout) };
    let count = check(result)?;
    for ((arrival, (_, Control { data, .. })), header) in arrivals.iter_mut().zip(&parts).zip(&headers).take(count) {
        let tag = (u32::from(data.tp_vlan_tpid) << 16 | u32::from(data.tp_vlan_tci)).to_be_bytes();
        *arrival = Arrival {
            length: header.msg_len as usize,
            is_cut_short: header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0,
            tag: (data.tp_status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag),
        };
    }
    Ok(count)
}
