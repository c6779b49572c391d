//! The handshake for one queue pair that the program made itself.

use std::mem::MaybeUninit;
use std::net::UdpSocket;
use std::sync::Arc;

use verbcore_core::connect::{
    Action, Actions, Agreement, Answer, ConnectOptions, Endpoint, FrameKind, HandshakeError, Identity, Offer,
    PeerTable, Reason, Role, Signal, Source, Step, TableConfig, choose_pair, establish,
};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Device, Qp};

use super::path_check::{CheckStep, Obstacle, PathCheck, PathSpec, Route, announce, first_source, sources};
use super::peer::Peer;
use crate::device::ports;
use crate::link::{Lane, Tunnel};
use crate::words::printable;
use crate::{Context, Error, Links, PortInfo, Result, os, time};

/// The stream's own deadlines bound each step, so the table's clock stands still.
const NOW: Instant = Instant::from_nanos(0);

/// All that this side's part in a path check depends on. While neither side's changes, the last result holds.
#[derive(Debug, PartialEq)]
pub(super) struct RouteQuestion {
    ports: Vec<u8>,
    links: Links,
    may_probe: bool,
    connect: ConnectOptions,
}

/// The result of a path check.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finding {
    route: Route,
    /// How many better pairs of GIDs were silent.
    passed_over: u8,
}

/// What has been settled so far.
struct Setup<'a> {
    device: &'a mut dyn Device,
    qp: Qp,
    options: &'a ConnectOptions,
    passed_over: u8,
    /// For the tcp link.
    tunnel: Option<(Arc<Tunnel>, Lane)>,
    local: Option<Endpoint>,
    callers_source: Option<Source>,
    agreement: Option<Agreement>,
}

impl Peer {
    /// Connects an RC or UC queue pair, in RESET or INIT, to the one that the other side passes.
    ///
    /// It uses the best pair from the two GID tables as they are now, and the largest MTU that passes between them.
    /// If a probe finds that pair silent, it takes the first of the next three that is not.
    /// Where UDP does not pass, two [`Context`]s on the software device take the tcp link. When it returns, both queue
    /// pairs are in RTS. If one side fails, the other gets its reason.
    pub fn connect_qp(&mut self, device: &mut dyn Device, qp: Qp, options: &ConnectOptions) -> Result<Agreement> {
        let mut config = TableConfig::new(Identity::default(), 0, &self.options.key, os::random()?, 1);
        config.is_anonymous = true;
        let mut storage = [MaybeUninit::uninit(); PeerTable::storage_size(1)];
        let mut table = PeerTable::new(&mut storage, &config)?;
        let (peer, options) =
            (table.add(1.into())?, self.options.connect_defaults(self.options.peer_timeout).fill(options));
        let Finding { route, passed_over } = self.find_route(device, options)?;
        let options = &route.fit(options);
        let tunnel = matches!(route, Route::Tcp(_)).then(|| self.open_lane()).transpose()?;
        let mut setup =
            Setup { device, qp, options, passed_over, tunnel, local: None, callers_source: None, agreement: None };
        let mut actions = if self.role == Role::Caller { table.connect(NOW, peer) } else { Actions::default() };
        let (mut body, own_ports) = (Vec::new(), self.own_ports(setup.device).unwrap_or_default());
        loop {
            for action in actions {
                if let (Action::Probe(_), Some(agreement)) = (action, setup.agreement) {
                    let Agreement { mtu, local, peer, .. } = agreement;
                    note!(
                        Info,
                        "queue pair {} is connected to {} at {}, MTU {mtu}",
                        local.qpn,
                        peer.qpn,
                        peer.source.gid
                    );
                    return Ok(agreement);
                }
                match self.perform(action, &body, &mut setup) {
                    Ok(None) => {}
                    Ok(Some(message)) => self.send_frame(FrameKind::Signal, &message)?,
                    Err(error) => return Err(self.explain(table.abort(NOW, peer, Reason::SetupFailed), error)),
                }
            }
            let message = self.receive_frame(FrameKind::Signal, self.options.timeout, &own_ports)?;
            let (signal, rest) = Signal::parse(&message).map_err(|error| self.stream.refuse(error))?;
            if let Step::Reject(reason) = signal.step() {
                let reason = if rest.is_empty() { reason.to_string() } else { printable(rest) };
                return Err(Error::Rejected { peer: self.stream.peer, reason });
            }
            (actions, body) = (table.handle(NOW, &signal, Some(peer), |_| false), rest.to_vec());
        }
    }

    fn open_lane(&mut self) -> Result<(Arc<Tunnel>, Lane)> {
        self.last_lane.0 = self.last_lane.0.wrapping_add(1);
        // The first failure is the one to report.
        Ok((self.stream.tunnel().inspect_err(|error| _ = self.reject(&error.to_string()))?, self.last_lane))
    }

    fn find_route(&mut self, device: &mut dyn Device, connect: ConnectOptions) -> Result<Finding> {
        let context = Context::of(device);
        let (mut links, may_probe) = (context.as_ref().map_or(Links::DIRECT, Context::links), context.is_some());
        links.tcp &= self.options.links.tcp;
        // Each side sends one frame and reads one whatever happens, so the stream stays usable.
        let ours = self.own_ports(device);
        let question =
            ours.as_deref().ok().map(|ours| RouteQuestion { ports: ports::to_bytes(ours), links, may_probe, connect });
        let known = self.last_route.take().filter(|(last, _)| Some(last) == question.as_ref());
        let sent = match &ours {
            Ok(ours) => {
                self.send_frame(FrameKind::Path, &[&[known.is_some().into()], &ports::to_bytes(ours)[..]].concat())
            }
            Err(error) => self.reject(&error.to_string()),
        };
        let theirs = self.receive_frame(FrameKind::Path, self.options.timeout, ours.as_deref().unwrap_or_default());
        let (ours, theirs, ()) = (ours?, theirs?, sent?);
        let (is_unchanged, theirs) =
            theirs.split_first().ok_or_else(|| self.stream.refuse(HandshakeError::Malformed))?;
        if let Some(known) = known.filter(|_| *is_unchanged == 1) {
            return Ok(self.last_route.insert(known).1);
        }
        let theirs = ports::parse(theirs).map_err(|error| self.stream.refuse(error))?;
        let (role, stream, timeout) = (self.role, self.stream.ends(), self.options.timeout);
        let mut check_from = |(place, source): (usize, _)| {
            let spec = PathSpec { port: ours[place].number, source, links, may_probe, stream, connect, timeout };
            let mut check = PathCheck::new(device, spec);
            let route = self.run_check(&mut check, device);
            check.destroy(device);
            route
        };
        let route = check_from(first_source(&ours, &theirs, role).unwrap_or((0, ours[0].gids[0].slot)))?;
        let mut finding = Finding { route, passed_over: 0 };
        if matches!(route, Route::Blocked(Obstacle::Silence(_))) {
            for (passed_over, source) in (0..).zip(sources(&ours, &theirs, role)).skip(1) {
                if let route @ Route::Direct(Some(_)) = check_from(source)? {
                    note!(Warn, "the best pair of GIDs does not reach the peer, so {} is used", source.1.gid);
                    finding = Finding { route, passed_over };
                    break;
                }
            }
        }
        let route = finding.route;
        announce(route, self.stream.peer);
        self.last_route = question.zip(Some(finding).filter(|_| !matches!(route, Route::Blocked(_))));
        // A switch may treat a NIC's datagrams otherwise than its connections, so silence alone proves nothing there.
        let is_software = [&ours, &theirs].map(|ports| ports.iter().all(|port| port.device.as_str() == "soft"));
        let is_certain = is_software == [true; 2] || !matches!(route, Route::Blocked(Obstacle::Silence(_)));
        route.failure().filter(|_| is_certain).map_or(Ok(finding), |explanation| {
            Err(Error::Disconnected { reason: Reason::NoTraffic, explanation, abort_code: None })
        })
    }

    fn run_check(&mut self, check: &mut PathCheck, device: &mut dyn Device) -> Result<Route> {
        loop {
            match check.poll(device, time::now()) {
                CheckStep::Send(message) => self.send_frame(FrameKind::Path, &message)?,
                CheckStep::Receive => {
                    let message = self.receive_frame(FrameKind::Path, self.options.timeout, &[])?;
                    check.handle(device, time::now(), &message).map_err(|error| self.stream.refuse(error))?;
                }
                CheckStep::Wait(until) => std::thread::sleep(until.since(time::now())),
                CheckStep::Done(route) => return Ok(route),
            }
        }
    }

    /// Returns the message to send, if the action has one.
    fn perform(&self, action: Action, body: &[u8], setup: &mut Setup<'_>) -> Result<Option<Vec<u8>>> {
        let refuse = |error| self.stream.refuse(error);
        let (device, qp, options) = (&mut *setup.device, setup.qp, setup.options);
        let theirs = match action {
            Action::Send(_, signal) => {
                let mut message = signal.to_bytes().to_vec();
                let mut put = |piece: &[u8]| message.extend_from_slice(piece);
                let offer = setup.local.map(|local| Offer::new(local, &[], device.info().capabilities.fixed_ipv4_id));
                match (signal.step(), offer, setup.callers_source.take()) {
                    (Step::Call { .. }, ..) => put(&ports::to_bytes(&self.own_ports(device)?)),
                    (Step::Answer, Some(offer), Some(source)) => Answer::new(source, offer).emit(put),
                    (Step::Offer, Some(offer), _) => offer.emit(put),
                    _ => {}
                }
                return Ok(Some(message));
            }
            Action::Accept(_, failed) => {
                let ours = self.own_ports(device)?;
                let (pair, source) =
                    choose_pair(&ours, &ports::parse(body).map_err(refuse)?, failed.saturating_add(setup.passed_over))?;
                pair.warnings().for_each(|warning| note!(Warn, "{warning}"));
                let (port, slot) = (ours[pair.local.port].number, pair.local.slot);
                setup.local = Some(Endpoint::describe(device, qp, port, slot, os::random_psn()?, options)?);
                setup.callers_source = Some(source);
                return Ok(None);
            }
            Action::Join(_) => {
                let Answer { source, offer, .. } = Answer::parse(body).map_err(refuse)?;
                setup.local =
                    Some(Endpoint::describe(device, qp, source.port, source.slot, os::random_psn()?, options)?);
                offer
            }
            Action::Establish(_) => Offer::parse(body).map_err(refuse)?,
            _ => return Err(refuse(HandshakeError::OutOfStep)),
        };
        let local = setup.local.filter(|_| theirs.terms.is_empty()).ok_or_else(|| refuse(HandshakeError::OutOfStep))?;
        let agreement = theirs.negotiate(&local)?;
        establish(device, qp, &agreement, options)?;
        if let Some(((tunnel, lane), context)) = setup.tunnel.as_ref().zip(Context::of(device)) {
            context.with_io(|io, device| io.attach(device, qp, tunnel, *lane))?;
        }
        setup.agreement = Some(agreement);
        Ok(None)
    }

    fn own_ports(&self, device: &dyn Device) -> Result<Vec<PortInfo>> {
        let ports = Context::of(device).map_or_else(|| ports::of_device(device), |context| context.ports())?;
        let filter = self.options.filter();
        // The program may bring a device other than those that the options name.
        let is_named = ports.iter().any(|port| port.gids.iter().any(|entry| filter.admits(port, entry)));
        let mut ports = ports::offer(ports, if is_named { &filter } else { &self.options.gid_filter })?;
        // Only this host's own addresses can be bound.
        if !self.stream.is_foreign() && UdpSocket::bind((self.stream.peer.ip(), 0)).is_err() {
            let address = ports[0].gids[0].slot.gid.to_ip();
            ports.iter_mut().for_each(|port| port.gids.retain(|entry| !entry.slot.gid.to_ip().is_loopback()));
            ports.retain(|port| !port.gids.is_empty());
            let expected =
                "one that the peer's host reaches; open the device with Peer::open_device, or set Options::address";
            if ports.is_empty() {
                return Err(Error::Setting { name: "the device's address", value: address.to_string(), expected });
            }
        }
        Ok(ports)
    }

    /// Tells the other side, which waits for this side's next message.
    fn explain(&mut self, mut aborting: Actions, error: Error) -> Error {
        let words = printable(error.to_string().as_bytes());
        // The first failure is the one to report.
        let _ = match aborting.next() {
            Some(Action::Send(_, signal)) => {
                self.send_frame(FrameKind::Signal, &[&signal.to_bytes(), words.as_bytes()].concat())
            }
            _ => self.reject(&words),
        };
        error
    }
}
