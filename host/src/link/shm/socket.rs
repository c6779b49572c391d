//! The Unix socket between two devices. It passes files, wakes a sleeper, and says when the peer has ended.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};
use verbcore_core::types::Gid;
use verbcore_linux::shm::PeerProcess;

use crate::descriptors::Permit;
use crate::fork::CloseInChild;

/// Devices with another layout of the rings do not find each other, and use UDP.
const VERSION: u32 = 1;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 128;

/// A device, as UDP would reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub gid: Gid,
    pub port: u16,
}

impl Address {
    /// An abstract name belongs to one network namespace, and goes with its socket.
    fn name(self) -> io::Result<SocketAddrUnix> {
        let name = format!("verbcore-shm-{VERSION}/{}/{}", self.gid.to_ip(), self.port);
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// The sender's own address. It comes with the file of its ring.
    Hello(Address),
    Wake,
    /// It comes with a file from which payloads will be lent under this number.
    Share(u64),
    Unshare(u64),
}

impl Message {
    const LENGTH: usize = 19;

    fn to_bytes(self) -> [u8; Self::LENGTH] {
        let (kind, port, value) = match self {
            Self::Hello(Address { gid, port }) => (0, port, u128::from_be_bytes(gid.octets())),
            Self::Wake => (1, 0, 0),
            Self::Share(number) => (2, 0, number.into()),
            Self::Unshare(number) => (3, 0, number.into()),
        };
        let mut bytes = [kind; Self::LENGTH];
        bytes[1..3].copy_from_slice(&port.to_be_bytes());
        bytes[3..].copy_from_slice(&value.to_be_bytes());
        bytes
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let [kind, high, low, value @ ..] = <[u8; Self::LENGTH]>::try_from(bytes).ok()?;
        let (address, number) = (
            Address { gid: Gid::new(value), port: u16::from_be_bytes([high, low]) },
            u128::from_be_bytes(value) as u64,
        );
        [Self::Hello(address), Self::Wake, Self::Share(number), Self::Unshare(number)].get(usize::from(kind)).copied()
    }
}

pub(crate) struct Socket {
    _inherited: CloseInChild,
    descriptor: OwnedFd,
    _permit: Permit,
}

impl Socket {
    fn new(descriptor: OwnedFd, permit: Permit) -> Self {
        Self { _inherited: CloseInChild::new(&descriptor), descriptor, _permit: permit }
    }

    fn create() -> io::Result<Self> {
        let permit = Permit::for_socket().ok_or(Errno::MFILE)?;
        Ok(Self::new(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?, permit))
    }

    pub fn listen(own: Address) -> io::Result<Self> {
        let socket = Self::create()?;
        net::bind(&socket, &own.name()?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    /// It fails at once if no device of this user has the address.
    pub fn dial(peer: Address) -> io::Result<Self> {
        let socket = Self::create()?;
        net::connect(&socket, &peer.name()?)?;
        if socket.is_own_users() { Ok(socket) } else { Err(Errno::ACCESS.into()) }
    }

    /// `None` for another user's call. It takes one beyond the limit, because the caller has already sent packets.
    pub fn accept(&self) -> io::Result<Option<Self>> {
        Ok(Some(Self::new(net::accept_with(self, FLAGS)?, Permit::beyond_limit())).filter(Self::is_own_users))
    }

    /// Further calls are refused, and those that wait can still be accepted.
    pub fn stop_listening(&self) {
        _ = net::shutdown(self, Shutdown::Read);
    }

    fn is_own_users(&self) -> bool {
        PeerProcess::of(self).is_ok_and(|peer| peer.user() == rustix::process::geteuid().as_raw())
    }

    pub fn send(&self, message: Message, file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        net::sendmsg(self, &[IoSlice::new(&message.to_bytes())], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// `None` at the end of the stream, or for what is no message. The file is missing if this process has no room for it.
    pub fn receive(&self) -> io::Result<Option<(Message, Option<OwnedFd>)>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; Message::LENGTH]);
        let mut receive =
            || net::recvmsg(self, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC);
        // A peer that ends with messages unread gives this error once, ahead of those that it has sent.
        let received = receive().or_else(|error| if error == Errno::CONNRESET { receive() } else { Err(error) })?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok(Message::parse(&bytes[..received.bytes]).map(|message| (message, file)))
    }

    pub fn has_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(self, PollFlags::RDHUP)];
        crate::os::sleep_on(&mut watched, std::time::Duration::ZERO);
        !watched[0].revents().is_empty()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Socket {
    /// A child that is about to start another program may have it open too.
    fn drop(&mut self) {
        _ = net::shutdown(&self.descriptor, Shutdown::Both);
    }
}
