//! A star of TCP streams around rank 0, over which the ranks start.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use verbcore_core::connect::FrameHeader;

use super::fields::{pack, unpack};
use super::launch::COORDINATOR_PORT;
use super::{Launch, cannot_start};
use crate::time::Deadline;
use crate::{Error, Listener, Options, Peer, Result, address, os};

const MAGIC: &[u8; 5] = b"group";
const VERSION: u8 = 1;
/// How often a wait does its other work.
const TURN: Duration = Duration::from_millis(2);
/// Beyond this many callers that have the key and say nothing, the oldest is dropped.
const MOST_SILENT: usize = 256;
/// How long rank 0 stays after a failure, so that closing a stream does not destroy the reason in it.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) struct Rendezvous {
    /// On rank 0, the streams to ranks 1 and up. On any other, that to rank 0.
    peers: Vec<Peer>,
    rank: usize,
    size: usize,
    timeout: Duration,
    /// An address of this host that the other ranks can reach.
    pub address: IpAddr,
}

/// Listens at the coordinator's address.
pub(super) fn listen(launch: &Launch, options: &Options) -> Result<Listener> {
    let mut addresses = address::resolve(&launch.coordinator, COORDINATOR_PORT, options.timeout)?;
    // Debian resolves a host's own name to loopback, where other hosts would never find it.
    if address::has_host_name(&launch.coordinator) && addresses.iter().all(|address| address.ip().is_loopback()) {
        addresses = vec![(Ipv4Addr::UNSPECIFIED, addresses[0].port()).into()];
    }
    let bind = |address: &SocketAddr| Listener::bind(&address.to_string(), options);
    let is_elsewhere = |bound: &Result<Listener>| matches!(bound, Err(Error::Io { error, .. }) if error.kind() == std::io::ErrorKind::AddrNotAvailable);
    addresses.iter().map(bind).find(|bound| !is_elsewhere(bound)).unwrap_or_else(|| bind(&addresses[0]))
}

impl Rendezvous {
    pub fn alone(options: &Options) -> Self {
        Self { peers: Vec::new(), rank: 0, size: 1, timeout: options.timeout, address: options.address.ip() }
    }

    /// Waits for every other rank. A caller that is not one of them is refused, and delays none.
    pub fn lead(mut listener: Listener, size: usize, options: &Options) -> Result<Self> {
        let deadline = Deadline::after(options.timeout);
        let mut seats: Vec<Option<Peer>> = (1..size).map(|_| None).collect();
        let (mut silent, mut last_refusal) = (Vec::new(), String::new());
        while seats.iter().any(Option::is_none) {
            if deadline.left().is_none() {
                let absent: Vec<_> = (1..size).filter(|rank| seats[rank - 1].is_none()).collect();
                let error = cannot_start(describe_absence(&absent, listener.address(), options.timeout, &last_refusal));
                Self { peers: seats.into_iter().flatten().collect(), ..Self::alone(options) }.give_up(&error);
                return Err(error);
            }
            let mut refusal = None;
            match listener.poll(&mut refusal)? {
                Some(peer) => silent.push(peer),
                None => os::sleep_on(&mut listener.descriptors().collect::<Vec<_>>(), TURN),
            }
            last_refusal = refusal.map_or(last_refusal, |error| format!("a caller was refused ({error})"));
            for mut peer in std::mem::take(&mut silent).into_iter().rev().take(MOST_SILENT).rev() {
                match peer.receive_within(Duration::ZERO).map(|join| join.map(|join| find_seat(&join, &mut seats))) {
                    Ok(None) => silent.push(peer),
                    Ok(Some(Ok(seat))) => *seat = Some(peer),
                    Ok(Some(Err(reason))) => {
                        note!(Warn, "refused the caller at {}: {reason}", peer.stream.peer);
                        last_refusal = format!("the caller at {} was refused ({reason})", peer.stream.peer);
                        _ = peer.reject(&reason);
                    }
                    Err(error) => note!(Warn, "refused a caller: {error}"),
                }
            }
        }
        let peers: Vec<_> = seats.into_iter().flatten().collect();
        let address = peers.iter().map(|peer| peer.stream.local.ip()).min_by_key(IpAddr::is_loopback);
        let mut star = Self { peers, size, address: address.unwrap_or(options.address.ip()), ..Self::alone(options) };
        let octets = match star.address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        star.tell_all(&octets).inspect_err(|error| star.give_up(error)).map(|()| star)
    }

    pub fn follow(launch: &Launch, options: &Options) -> Result<Self> {
        let mut peer = Peer::connect_to(&launch.coordinator, COORDINATOR_PORT, options)?;
        let numbers = [launch.rank, launch.size].map(|number| (number as u16).to_be_bytes());
        peer.send(&[MAGIC, &[VERSION][..], numbers.as_flattened()].concat())?;
        let (address, timeout) = (peer.stream.local.ip(), options.timeout);
        let mut star = Self { peers: vec![peer], rank: launch.rank, size: launch.size, timeout, address };
        let welcome = star.receive_all(&mut || ())?.concat();
        let leaders = Ipv6Addr::from(*welcome.first_chunk::<16>().ok_or_else(|| malformed(0))?).to_canonical();
        // Then this is rank 0's host, which knows the address that the other hosts reach.
        if address.is_loopback() && !leaders.is_loopback() {
            star.address = leaders;
        }
        Ok(star)
    }

    /// Gives every rank's fields to every rank. It calls `meanwhile` while it waits.
    pub fn gather(&mut self, fields: &[Vec<u8>], meanwhile: &mut dyn FnMut()) -> Result<Vec<Vec<Vec<u8>>>> {
        let mut parts = Vec::new();
        if self.rank == 0 {
            parts = [vec![pack(fields)], self.receive_all(meanwhile)?].concat();
            let mut rest = &parts[..];
            while !rest.is_empty() {
                let mut length = 0;
                let fits = |part: &&Vec<u8>| {
                    length += size_of::<u32>() + part.len();
                    length <= FrameHeader::MAX_BODY
                };
                let (message, after) = rest.split_at(rest.iter().take_while(fits).count().max(1));
                self.tell_all(&pack(message))?;
                rest = after;
            }
        } else {
            // If rank 0 has gone, it has left its reason to read.
            _ = self.peers[0].send(&pack(fields));
            while parts.len() < self.size {
                let more = unpack(&self.receive_all(meanwhile)?.concat());
                parts.extend(
                    more.filter(|more| (1..=self.size - parts.len()).contains(&more.len()))
                        .ok_or_else(|| malformed(0))?,
                );
            }
        }
        parts.iter().enumerate().map(|(rank, part)| unpack(part).ok_or_else(|| malformed(rank))).collect()
    }

    /// Makes the other ranks' next wait fail with this error.
    pub fn give_up(&mut self, error: &Error) {
        let reason = match error {
            Error::Group { explanation, .. } => explanation.clone(),
            _ => format!("rank {} cannot start: {error}", self.rank),
        };
        self.peers.retain_mut(|peer| peer.reject(&reason).is_ok());
        let deadline = Deadline::after(LAST_WORDS);
        for peer in self.peers.iter_mut().filter(|_| self.rank == 0) {
            while deadline.left().is_some_and(|left| peer.receive_within(left).is_ok()) {}
        }
    }

    fn rank_at(&self, place: usize) -> usize {
        if self.rank == 0 { place + 1 } else { 0 }
    }

    fn tell_all(&mut self, message: &[u8]) -> Result<()> {
        let send = |(place, peer): (usize, &mut Peer)| peer.send(message).map_err(|error| blame(place + 1, error));
        self.peers.iter_mut().enumerate().try_for_each(send)
    }

    /// The next message of each stream.
    fn receive_all(&mut self, meanwhile: &mut dyn FnMut()) -> Result<Vec<Vec<u8>>> {
        // Rank 0 gives up first, because it knows whom all are waiting for.
        let timeout = self.timeout.saturating_mul(if self.rank == 0 { 1 } else { 2 });
        let (deadline, mut messages) = (Deadline::after(timeout), vec![None; self.peers.len()]);
        loop {
            for (place, message) in messages.iter_mut().enumerate().filter(|(_, message)| message.is_none()) {
                let rank = self.rank_at(place);
                *message = self.peers[place].receive_within(Duration::ZERO).map_err(|error| blame(rank, error))?;
            }
            let Some(late) = messages.iter().position(Option::is_none).map(|place| self.rank_at(place)) else {
                return Ok(messages.into_iter().flatten().collect());
            };
            if deadline.left().is_none() {
                let cure = "look at its process, or raise VERBCORE_TIMEOUT";
                return Err(cannot_start(format!(
                    "rank {late} was silent for {timeout:?} while the group started; {cure}"
                )));
            }
            meanwhile();
            let awaited = self.peers.iter().zip(&messages).filter(|(_, message)| message.is_none());
            let mut descriptors: Vec<_> =
                awaited.map(|(peer, _)| os::readable(peer.stream.descriptor.as_fd())).collect();
            os::sleep_on(&mut descriptors, TURN);
        }
    }
}

/// The empty place of the rank that sent this first message.
fn find_seat<'a>(join: &[u8], seats: &'a mut [Option<Peer>]) -> Result<&'a mut Option<Peer>, String> {
    let size = seats.len() + 1;
    let (rank, claimed) = match join.strip_prefix(MAGIC) {
        Some(&[VERSION, a, b, c, d, ..]) => (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])),
        Some(&[version, ..]) if version != VERSION => {
            return Err(format!(
                "rank 0's groups have version {VERSION}, and not {version}; run one release on all ranks"
            ));
        }
        _ => return Err("this address is a group's coordinator".into()),
    };
    if usize::from(claimed) != size {
        return Err(format!("rank {rank} is one of {claimed}, but rank 0 is one of {size}; start all with one size"));
    }
    let seat = usize::from(rank).checked_sub(1).and_then(|place| seats.get_mut(place)).filter(|seat| seat.is_none());
    seat.ok_or_else(|| {
        format!("rank {rank} is taken; give each process its own rank, and each job its own VERBCORE_KEY")
    })
}

fn describe_absence(absent: &[usize], address: SocketAddr, timeout: Duration, refusal: &str) -> String {
    const MOST_NAMED: usize = 8;
    let names: Vec<_> = absent.iter().take(MOST_NAMED).map(|rank| format!("rank {rank}")).collect();
    let more =
        if absent.len() > MOST_NAMED { format!(" and {} more", absent.len() - MOST_NAMED) } else { String::new() };
    let cure =
        if refusal.is_empty() { "start every rank with this coordinator, or raise VERBCORE_TIMEOUT" } else { refusal };
    format!("{}{more} did not come to {address} in {timeout:?}; {cure}", names.join(", "))
}

fn blame(rank: usize, error: Error) -> Error {
    cannot_start(match error {
        Error::Rejected { reason, .. } => reason,
        error => format!("rank {rank} was lost while the group started: {error}"),
    })
}

pub(super) fn malformed(rank: usize) -> Error {
    cannot_start(format!("rank {rank} sent a malformed message while the group started; run one release on all ranks"))
}
