//! Finds the link and the MTU that reach a peer, before the queue pairs are connected.
//!
//! Both sides say which links they have, and then [probe](PathProbe) the direct one. They take turns with
//! messages over their stream, and come to the same result.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use verbcore_core::connect::{ConnectOptions, Endpoint, HandshakeError, PathProbe, ProbeStep, Role, choose_pair};
use verbcore_core::gid::{Filter, Pair, rank};
use verbcore_core::types::{Gid, GidSlot, Instant, LinkLayer, Mtu, PortNumber};
use verbcore_core::verbs::Device;

use crate::memory::allocate_private;
use crate::{Links, PortInfo, os};

const UDP: u8 = 1;
const TCP: u8 = 2;
/// How many pairs of GIDs a [`Peer`](crate::Peer) probes.
const ATTEMPTS: u8 = 4;

/// The two ends of a stream, as one side sees them: its own first.
pub(crate) type StreamEnds = Option<[IpAddr; 2]>;

/// One side's part in a check.
pub(crate) struct PathSpec {
    pub port: PortNumber,
    pub source: GidSlot,
    /// A device that is not the software device has only its direct link, which counts as `udp`.
    pub links: Links,
    /// A probe turns the device, so it must be one whose clock and packets this crate looks after.
    pub may_probe: bool,
    pub stream: StreamEnds,
    pub connect: ConnectOptions,
    /// The deadline of a handshake's step.
    pub timeout: Duration,
}

/// The place among `ours` of the port that a first attempt will send from, and its GID.
pub(crate) fn first_source(ours: &[PortInfo], theirs: &[PortInfo], role: Role) -> Option<(usize, GidSlot)> {
    // The peer may have changed to its software device since it told its ports.
    let best = || rank(ours, None, &Filter::default()).ok().map(|ranking| ranking.best().local);
    sources(ours, theirs, role).next().or_else(|| best().map(|end| (end.port, end.slot)))
}

/// The same for each attempt in turn. Both sides have as many.
pub(crate) fn sources<'a>(
    ours: &'a [PortInfo],
    theirs: &'a [PortInfo],
    role: Role,
) -> impl Iterator<Item = (usize, GidSlot)> {
    let (listener, caller) = if role == Role::Listener { (ours, theirs) } else { (theirs, ours) };
    let pair = move |failed| choose_pair(listener, caller, failed).ok().map(|(pair, _)| pair);
    // After the last pair the first comes again.
    let first = pair(0);
    let later = (1..ATTEMPTS).map_while(move |failed| pair(failed).filter(|pair| Some(*pair) != first));
    let own_end = move |pair: Pair| if role == Role::Listener { Some(pair.local) } else { pair.peer };
    first.into_iter().chain(later).filter_map(own_end).map(|end| (end.port, end.slot))
}

/// What one side tells the other first.
#[derive(Clone, Copy)]
struct Terms {
    links: Links,
    gid: Gid,
    stream: StreamEnds,
    probe: Option<Endpoint>,
}

impl Terms {
    fn to_bytes(self) -> Vec<u8> {
        let links = if self.links.udp { UDP } else { 0 } | if self.links.tcp { TCP } else { 0 };
        let ends = self.stream.unwrap_or([Ipv6Addr::UNSPECIFIED.into(); 2]).map(|end| Gid::from(end).octets());
        let probe = self.probe.map(|probe| probe.to_bytes().to_vec()).unwrap_or_default();
        [&[links][..], &self.gid.octets(), ends.as_flattened(), &probe].concat()
    }

    fn parse(bytes: &[u8]) -> Result<Self, HandshakeError> {
        let (links, rest) = bytes.split_first().ok_or(HandshakeError::Malformed)?;
        let (addresses, probe) = rest.split_at_checked(48).ok_or(HandshakeError::Malformed)?;
        let [gid, own, other] = [0, 1, 2].map(|place| Gid::new(addresses.as_chunks().0[place]));
        Ok(Self {
            links: Links { shm: false, udp: links & UDP != 0, tcp: links & TCP != 0 },
            gid,
            stream: Some([own.to_ip(), other.to_ip()]).filter(|[own, _]| !own.is_unspecified()),
            probe: (!probe.is_empty()).then(|| Endpoint::parse(probe)).transpose()?,
        })
    }
}

/// Why the direct link is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// `VERBCORE_LINKS` leaves it out.
    Setting,
    /// An end of the stream has the address `inside`, and the other end sees it as `outside`.
    Nat {
        inside: IpAddr,
        outside: IpAddr,
    },
    Silence([IpAddr; 2]),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting => f.write_str("VERBCORE_LINKS leaves out udp on one side"),
            Self::Nat { inside, outside } => {
                write!(f, "RoCE does not pass NAT, and the side that has the address {inside} is seen as {outside}")
            }
            Self::Silence([own, other]) => {
                write!(f, "UDP does not pass both ways between {own} and {other}, as if a firewall dropped it")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// With the MTU that has passed, if there could be a probe.
    Direct(Option<Mtu>),
    Tcp(Obstacle),
    /// The tcp link is not there either. Another pair of GIDs may still work.
    Blocked(Obstacle),
}

impl Route {
    pub fn mtu(self) -> Option<Mtu> {
        if let Self::Direct(mtu) = self { mtu } else { None }
    }

    /// `options`, with an MTU that the path carries.
    pub fn fit(self, mut options: ConnectOptions) -> ConnectOptions {
        options.max_mtu = options.max_mtu.min(self.mtu().unwrap_or(options.max_mtu));
        options
    }

    /// What to add to a device's description.
    pub fn remark(self) -> Option<String> {
        if let Self::Tcp(obstacle) = self { Some(format!(", over the tcp link ({obstacle})")) } else { None }
    }

    /// Why no traffic can be expected.
    pub fn failure(self) -> Option<String> {
        const CURE: &str =
            "the tcp link would pass, but needs the software device and tcp in VERBCORE_LINKS on both sides";
        match self {
            Self::Blocked(Obstacle::Setting) => {
                Some("the two sides have no link in common; check VERBCORE_LINKS".into())
            }
            Self::Blocked(obstacle) => Some(format!("{obstacle}; {CURE}")),
            _ => None,
        }
    }
}

pub(crate) enum CheckStep {
    Send(Vec<u8>),
    /// The other side's next message is needed.
    Receive,
    Wait(Instant),
    Done(Route),
}

/// Give it to [`PathCheck::destroy`] at the end, whatever happens.
pub(crate) struct PathCheck {
    spec: PathSpec,
    probe: Option<PathProbe>,
    has_spoken: bool,
    theirs: Option<Terms>,
}

impl PathCheck {
    pub fn new(device: &mut dyn Device, spec: PathSpec) -> Self {
        // Elsewhere the fabric's own management sees to the MTU.
        let is_roce = device.port(spec.port).is_ok_and(|port| port.link_layer == LinkLayer::Ethernet);
        let psn = os::random_psn().ok().filter(|_| is_roce && (spec.links.udp || spec.links.shm) && spec.may_probe);
        let probe = psn.and_then(|psn| {
            let create = |memory| Ok(PathProbe::create(device, memory, (spec.port, spec.source), psn, &spec.connect)?);
            let probe = allocate_private(PathProbe::MEMORY).and_then(create);
            probe.inspect_err(|error| note!(Info, "the path to the peer is not probed: {error}")).ok()
        });
        Self { spec, probe, has_spoken: false, theirs: None }
    }

    fn terms(&self) -> Terms {
        let PathSpec { links, source, stream, .. } = self.spec;
        Terms { links, gid: source.gid, stream, probe: self.probe.as_ref().map(PathProbe::endpoint) }
    }

    pub fn poll(&mut self, device: &mut dyn Device, now: Instant) -> CheckStep {
        let ours = self.terms();
        if !std::mem::replace(&mut self.has_spoken, true) {
            return CheckStep::Send(ours.to_bytes());
        }
        let Some(theirs) = self.theirs else { return CheckStep::Receive };
        let (nat, has_tcp) = (find_nat(&ours, &theirs), ours.links.tcp && theirs.links.tcp);
        let step = self.probe.as_mut().filter(|_| theirs.probe.is_some()).map(|probe| {
            device.progress(now);
            let step = probe.poll(device, now);
            device.progress(now);
            step
        });
        let obstacle = match step {
            Some(ProbeStep::Send(byte)) => return CheckStep::Send(vec![byte]),
            Some(ProbeStep::Receive) => return CheckStep::Receive,
            Some(ProbeStep::Wait(until)) => return CheckStep::Wait(until),
            Some(ProbeStep::Done(mtu @ Some(_))) => return CheckStep::Done(Route::Direct(mtu)),
            _ if !(ours.links.udp && theirs.links.udp) => Some(Obstacle::Setting),
            Some(ProbeStep::Done(None)) => {
                Some(nat.unwrap_or(Obstacle::Silence([ours.gid.to_ip(), theirs.gid.to_ip()])))
            }
            None => nat.filter(|_| has_tcp),
        };
        CheckStep::Done(match obstacle {
            Some(obstacle) if has_tcp => Route::Tcp(obstacle),
            Some(obstacle) => Route::Blocked(obstacle),
            None => Route::Direct(None),
        })
    }

    /// Takes the message that [`CheckStep::Receive`] has asked for.
    pub fn handle(&mut self, device: &mut dyn Device, now: Instant, message: &[u8]) -> Result<(), HandshakeError> {
        if self.theirs.is_some() {
            let (Some(probe), [byte]) = (&mut self.probe, message) else { return Err(HandshakeError::Malformed) };
            probe.handle(now, *byte);
            return Ok(());
        }
        let theirs = *self.theirs.insert(Terms::parse(message)?);
        let suspects_nat = find_nat(&self.terms(), &theirs).is_some();
        if let Some((probe, peer)) = self.probe.as_mut().zip(theirs.probe) {
            probe.start(device, &peer, &self.spec.connect, suspects_nat, self.spec.timeout / 4);
        }
        Ok(())
    }

    pub fn destroy(self, device: &mut dyn Device) {
        self.probe.into_iter().for_each(|probe| probe.destroy(device));
    }
}

fn find_nat(ours: &Terms, theirs: &Terms) -> Option<Obstacle> {
    let ([own, peer_as_seen], [peer, own_as_seen]) = ours.stream.zip(theirs.stream)?;
    let translated = [(peer, peer_as_seen), (own, own_as_seen)].into_iter().find(|(inside, outside)| inside != outside);
    translated.map(|(inside, outside)| Obstacle::Nat { inside, outside })
}

/// Logs a route that is not the usual one.
pub(crate) fn announce(route: Route, peer: impl fmt::Display) {
    match route {
        Route::Tcp(obstacle @ Obstacle::Setting) => note!(Info, "packets to {peer} take the tcp link: {obstacle}"),
        Route::Tcp(obstacle) => note!(Warn, "packets to {peer} take the tcp link, which is slower: {obstacle}"),
        Route::Blocked(obstacle) => note!(Warn, "packets may not reach {peer}: {obstacle}"),
        Route::Direct(Some(mtu)) => note!(Debug, "the path to {peer} carries MTU {mtu}"),
        Route::Direct(None) => {}
    }
}
