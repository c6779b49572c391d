//! Passes what other hosts send to port 4791 on to the process that it is for.
//!
//! One of the open processes on an address has that port. The others keep trying to take it over.

use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::Duration;

use socket2::SockRef;
use verbcore_core::types::{ProcessSlot, ROCE_UDP_PORT};
use verbcore_core::wire::{Datagram, Envelope, MAX_PACKET};

use super::directory;
use crate::fork::CloseInChild;
use crate::thread::Thread;
use crate::{Error, Result};

/// Shorter than a stock peer's first retry.
const TAKEOVER_INTERVAL: Duration = Duration::from_millis(40);
/// How often an idle holder looks whether its device has closed.
const IDLE_CHECK: Duration = Duration::from_secs(1);
const RECEIVE_BUFFER: usize = 4 << 20;
const NAME: &str = "forwarder";

/// Its thread ends soon after it is dropped.
pub(super) struct Forwarder {
    _is_wanted: Arc<()>,
}

struct Holder {
    _name: Option<directory::Taken>,
    _inherited: CloseInChild,
    socket: UdpSocket,
}

impl Forwarder {
    pub fn start(address: IpAddr, slot: ProcessSlot) -> Result<Self> {
        let (is_wanted, holder) = (Arc::new(()), Holder::take_port(address));
        let watched = Arc::downgrade(&is_wanted);
        Thread::spawn(move || run(address, slot, holder, &watched)).map_err(Error::io("start the forwarder"))?;
        Ok(Self { _is_wanted: is_wanted })
    }
}

fn run(address: IpAddr, slot: ProcessSlot, mut holder: Option<Holder>, is_wanted: &Weak<()>) {
    let mut is_first_try = true;
    while is_wanted.strong_count() > 0 {
        if let Some(holder) = &holder {
            holder.forward(address, slot);
            continue;
        }
        std::thread::sleep(TAKEOVER_INTERVAL);
        holder = Holder::take_port(address);
        if std::mem::take(&mut is_first_try)
            && holder.is_none()
            && directory::find(address, [(NAME.into(), ())]).is_none()
        {
            note!(
                Warn,
                "other hosts cannot reach the device while another program or an rxe device has UDP port 4791 on {address}"
            );
        }
    }
}

impl Holder {
    fn take_port(address: IpAddr) -> Option<Self> {
        let socket = UdpSocket::bind((address, ROCE_UDP_PORT)).ok()?;
        let inherited = CloseInChild::new(&socket);
        verbcore_linux::prepare_socket(&socket).and(socket.set_read_timeout(Some(IDLE_CHECK))).ok()?;
        _ = SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER);
        Some(Self { _name: directory::take(address, NAME).ok(), _inherited: inherited, socket })
    }

    /// The packet goes on with its IP and UDP headers, because the ICRC covers them. One that cannot counts as lost.
    fn forward(&self, address: IpAddr, own: ProcessSlot) -> Option<()> {
        let mut bytes = [0; Envelope::MAX_LENGTH + MAX_PACKET];
        let (length, from) = self.socket.recv_from(&mut bytes[Envelope::MAX_LENGTH..]).ok()?;
        let slot = directory::process_for(&bytes[Envelope::MAX_LENGTH..][..length], address, own)?;
        let mut envelope = Envelope::new(from.ip().into(), address.into());
        envelope.source_port = from.port();
        let whole = &mut bytes[Envelope::MAX_LENGTH - envelope.length()..Envelope::MAX_LENGTH + length];
        envelope.emit(length, whole).ok()?;
        self.socket.send_to(whole, (address, slot.udp_port())).ok().map(drop)
    }
}

/// The packet as it came to the forwarder, whose socket hid the IPv4 ID too.
pub(super) fn unwrap(bytes: &[u8]) -> Option<Datagram<'_>> {
    Datagram::parse(bytes).ok().map(|datagram| Datagram::from_socket(datagram.envelope, datagram.payload))
}
