//! The ports that this process's ids have.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ffi::c_uint;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use foldhash::HashMap;
use verbcore::internal::PortClaim;
use verbcore::types::ProcessSlot;

use crate::abi::cm::Id;
use crate::boundary::{Failure, Ptr, Result};

const EPHEMERAL: Range<u16> = 32768..60992;
/// A claim takes a descriptor, so callers' ports are claimed this many at a time.
const BLOCK: u16 = 64;
/// No service id has this bit, so a block's name is no port's.
const BLOCK_MARK: u64 = 1 << 32;

pub fn service_of(port_space: c_uint, port: u16) -> u64 {
    u64::from(port_space) << 16 | u64::from(port)
}

#[derive(Clone, Copy)]
pub enum Port {
    /// By its service id.
    Bound(u64),
    /// One that a caller got without asking.
    Source(u16),
}

#[derive(Clone, Copy, Default)]
pub struct Sharing {
    pub reuses_address: bool,
    /// Whether `::` leaves IPv4 to others.
    pub is_one_family: bool,
}

struct Binding {
    id: Ptr<Id>,
    address: IpAddr,
    sharing: Sharing,
    is_listening: bool,
}

impl Binding {
    fn covers(&self, address: IpAddr) -> bool {
        let has_family =
            self.address.is_ipv4() == address.is_ipv4() || (self.address.is_ipv6() && !self.sharing.is_one_family);
        self.address == address || (self.address.is_unspecified() && has_family)
    }

    fn excludes(&self, other: &Self) -> bool {
        let may_share = |binding: &Self| binding.sharing.reuses_address && !binding.is_listening;
        self.id != other.id
            && (self.covers(other.address) || other.covers(self.address))
            && !(may_share(self) && may_share(other))
    }
}

pub struct Ports {
    device: IpAddr,
    slot: ProcessSlot,
    bound: HashMap<u64, (PortClaim, Vec<Binding>)>,
    blocks: Vec<PortClaim>,
    spare: VecDeque<u16>,
}

fn in_use(port: u16) -> Failure {
    Failure::new(libc::EADDRINUSE, format!("another id, here or in another process, has port {port}"))
}

/// The first that is free, from a random start.
fn first_free<T>(step: u16, mut take: impl FnMut(u16) -> io::Result<T>) -> Result<(u16, T)> {
    let all = EPHEMERAL.step_by(step.into());
    let random = verbcore::internal::random().map_err(io::Error::other)?;
    let start = usize::from(u16::from_ne_bytes(random)) % all.len();
    for port in all.clone().cycle().skip(start).take(all.len()) {
        match take(port) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            taken => return Ok((port, taken?)),
        }
    }
    Err(Failure::new(libc::EADDRNOTAVAIL, "no port is free"))
}

impl Ports {
    pub fn new(device: IpAddr, slot: ProcessSlot) -> Self {
        Self { device, slot, bound: HashMap::default(), blocks: Vec::new(), spare: VecDeque::new() }
    }

    /// Returns the port, which it chooses in place of 0.
    pub fn bind(&mut self, id: Ptr<Id>, port_space: c_uint, address: SocketAddr, sharing: Sharing) -> Result<u16> {
        let claim = |port| PortClaim::new(self.device, service_of(port_space, port));
        let binding = Binding { id, address: address.ip().to_canonical(), sharing, is_listening: false };
        let port = address.port();
        if port == 0 {
            let (port, claim) = first_free(1, claim)?;
            self.bound.insert(service_of(port_space, port), (claim, vec![binding]));
            return Ok(port);
        }
        let (_, bindings) = match self.bound.entry(service_of(port_space, port)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match claim(port) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(in_use(port)),
                claimed => entry.insert((claimed?, Vec::new())),
            },
        };
        if bindings.iter().any(|other| other.excludes(&binding)) {
            return Err(in_use(port));
        }
        bindings.push(binding);
        Ok(port)
    }

    pub fn take_source(&mut self) -> Result<u16> {
        if let Some(port) = self.spare.pop_front() {
            return Ok(port);
        }
        let (first, claim) = first_free(BLOCK, |first| PortClaim::new(self.device, BLOCK_MARK | u64::from(first)))?;
        self.blocks.push(claim);
        self.spare.extend(first + 1..first + BLOCK);
        Ok(first)
    }

    pub fn listen(&mut self, id: Ptr<Id>, service: u64) -> Result<()> {
        let not_bound = || Failure::invalid("the id has no port");
        let (claim, bindings) = self.bound.get_mut(&service).ok_or_else(not_bound)?;
        let place = bindings.iter().position(|binding| binding.id == id).ok_or_else(not_bound)?;
        let listener = Binding { is_listening: true, ..bindings[place] };
        if bindings.iter().any(|other| other.excludes(&listener)) {
            return Err(in_use(service as u16));
        }
        claim.listen(self.slot)?;
        bindings[place] = listener;
        Ok(())
    }

    pub fn listener(&self, service: u64, address: IpAddr) -> Option<Ptr<Id>> {
        let (_, bindings) = self.bound.get(&service)?;
        bindings.iter().find(|binding| binding.is_listening && binding.covers(address)).map(|binding| binding.id)
    }

    pub fn release(&mut self, id: Ptr<Id>, port: Port) {
        match port {
            Port::Source(port) => self.spare.push_back(port),
            Port::Bound(service) => {
                let Entry::Occupied(mut entry) = self.bound.entry(service) else { return };
                entry.get_mut().1.retain(|binding| binding.id != id);
                if entry.get().1.is_empty() {
                    entry.remove();
                }
            }
        }
    }
}
