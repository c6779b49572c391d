//! The handshake for one queue pair that the program made itself.

use std::mem::MaybeUninit;
use std::net::UdpSocket;

use verbcore_core::connect::{
    Action, Actions, Agreement, Answer, ConnectOptions, Endpoint, FrameKind, HandshakeError, Identity, Offer,
    PeerTable, Reason, Role, Signal, Source, Step, TableConfig, choose_pair, establish,
};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Device, Qp};

use super::peer::Peer;
use crate::device::ports;
use crate::words::printable;
use crate::{Error, PortInfo, Result, os};

/// The stream's own deadlines bound each step, so the table's clock stands still.
const NOW: Instant = Instant::from_nanos(0);

/// What has been settled so far.
struct Setup<'a> {
    device: &'a mut dyn Device,
    qp: Qp,
    options: &'a ConnectOptions,
    local: Option<Endpoint>,
    callers_source: Option<Source>,
    agreement: Option<Agreement>,
}

impl Peer {
    /// Connects an RC or UC queue pair, in RESET or INIT, to the one that the other side passes.
    ///
    /// It uses the best pair from the two GID tables as they are now. When it returns, both queue
    /// pairs are in RTS. If one side fails, the other gets its reason.
    pub fn connect_qp(&mut self, device: &mut dyn Device, qp: Qp, options: &ConnectOptions) -> Result<Agreement> {
        let mut config = TableConfig::new(Identity::default(), 0, &self.options.key, os::random()?, 1);
        config.is_anonymous = true;
        let mut storage = [MaybeUninit::uninit(); PeerTable::storage_size(1)];
        let mut table = PeerTable::new(&mut storage, &config)?;
        let (peer, options) = (table.add(1.into())?, &self.options.retrying_for(self.options.peer_timeout, *options));
        let mut setup = Setup { device, qp, options, local: None, callers_source: None, agreement: None };
        let mut actions = if self.role == Role::Caller { table.connect(NOW, peer) } else { Actions::default() };
        let mut body = Vec::new();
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
            let own_ports = self.own_ports(setup.device).unwrap_or_default();
            let message = self.receive_frame(FrameKind::Signal, self.options.timeout, &own_ports)?;
            let (signal, rest) = Signal::parse(&message).map_err(|error| self.stream.refuse(error))?;
            if let Step::Reject(reason) = signal.step() {
                let reason = if rest.is_empty() { reason.to_string() } else { printable(rest) };
                return Err(Error::Rejected { peer: self.stream.peer, reason });
            }
            (actions, body) = (table.handle(NOW, &signal, Some(peer), |_| false), rest.to_vec());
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
                let (pair, source) = choose_pair(&ours, &ports::parse(body).map_err(refuse)?, failed)?;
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
        setup.agreement = Some(agreement);
        Ok(None)
    }

    fn own_ports(&self, device: &dyn Device) -> Result<Vec<PortInfo>> {
        let (ports, filter) = (ports::of_device(device)?, self.options.filter());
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
