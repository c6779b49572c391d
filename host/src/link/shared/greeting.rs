//! The one datagram that is not RoCE. It asks whether a slot's port can be reached, and which process has it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};

/// No opcode is 255.
const MARK: [u8; 3] = *b"\xffvc";
const LENGTH: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Greeting {
    Hello = 1,
    Welcome,
}

impl Greeting {
    #[inline]
    pub fn is_one(bytes: &[u8]) -> bool {
        bytes.len() == LENGTH && bytes.starts_with(&MARK)
    }

    /// With its sender's incarnation.
    pub fn parse(bytes: &[u8]) -> Option<(Self, u64)> {
        let (kind, incarnation) = bytes.strip_prefix(&MARK)?.split_first()?;
        let greeting = [Self::Hello, Self::Welcome].into_iter().find(|greeting| *greeting as u8 == *kind)?;
        Some((greeting, u64::from_be_bytes(incarnation.try_into().ok()?)))
    }

    pub fn to_bytes(self, incarnation: u64) -> Vec<u8> {
        [&MARK[..], &[self as u8], &incarnation.to_be_bytes()].concat()
    }
}

/// Notices when another process has ended: its kernel refuses a greeting, or a new process answers it.
/// A process that is only stopped stays silent, and counts as alive.
#[derive(Debug)]
pub struct PeerWatch {
    socket: UdpSocket,
    incarnation: Option<u64>,
    is_on_host: bool,
}

impl PeerWatch {
    /// `peer` is the address and the port of its slot.
    pub fn new(own: IpAddr, peer: SocketAddr, is_on_host: bool) -> io::Result<Self> {
        let socket = UdpSocket::bind((own, 0))?;
        socket.set_nonblocking(true)?;
        socket.connect(peer)?;
        let mut watch = Self { socket, incarnation: None, is_on_host };
        _ = watch.greet();
        Ok(watch)
    }

    /// Call it at intervals. Each call judges the answer to the last.
    pub fn has_ended(&mut self) -> bool {
        let mut bytes = [0; LENGTH + 1];
        let mut is_refused = false;
        for _ in 0..16 {
            match self.socket.recv(&mut bytes).map(|length| Greeting::parse(&bytes[..length])) {
                Ok(Some((_, incarnation))) if *self.incarnation.get_or_insert(incarnation) != incarnation => {
                    return true;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => is_refused |= error.kind() == ErrorKind::ConnectionRefused,
                Ok(_) => {}
            }
        }
        is_refused |= self.greet().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
        // A firewall refuses too, but from the start.
        is_refused && (self.is_on_host || self.incarnation.is_some())
    }

    fn greet(&mut self) -> io::Result<usize> {
        self.socket.send(&Greeting::Hello.to_bytes(0))
    }
}
