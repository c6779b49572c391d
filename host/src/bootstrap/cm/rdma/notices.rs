//! What each of the kernel's events, and each timer, does in each stage.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::connect::Agreement;
use verbcore_core::connect::cm::{Ending, RejectReason};
use verbcore_linux::cm::{Depths, Notice, NoticeKind};

use super::{Call, Link, MOST_UNFINISHED, RdmaManager, Stage, explain, padded};
use crate::cm::{ACCEPT_DATA, Connected, ConnectionId, Event, FirstSender, REQUEST_DATA, Request};
use crate::{Device, Error, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl RdmaManager {
    pub(super) fn handle_notice(&mut self, device: &mut dyn Device, notice: Notice) -> Result<()> {
        let Notice { id, kind, depths, data, .. } = notice;
        let Some(link) = self.take(id) else {
            return match kind {
                NoticeKind::Request => self.admit(id, depths, &data),
                NoticeKind::Failed(error) => Err(Error::io("go on listening")(error)),
                _ => Ok(()),
            };
        };
        let peer = link.peer;
        match (kind, link.stage) {
            (kind, Stage::Calling(call)) => match self.advance(device, (id, peer), &call, kind, depths, &data) {
                Ok(Step::Wait) => self.put(id, Link { stage: Stage::Calling(call), ..link }),
                Ok(Step::Done) => {}
                Ok(Step::Retry(setback)) => {
                    self.kernel.destroy(id);
                    let timer = Some(link.give_up.min(self.epoch.elapsed() + RETRY_PAUSE));
                    self.put(id, Link { stage: Stage::Pausing(Call { setback, ..call }), timer, ..link });
                }
                Err(error) => self.fail(id, error),
            },
            (NoticeKind::Established, Stage::Accepted(agreement)) => self.connected(id, peer, agreement, None),
            (NoticeKind::Established, stage) => self.put(id, Link { stage, ..link }),
            (_, Stage::Closing) => self.kernel.destroy(id),
            (NoticeKind::Disconnected, stage) => {
                // Only a caller that was connected disconnects, so its RTU was lost.
                if let Stage::Accepted(agreement) = stage {
                    self.connected(id, peer, agreement, None);
                }
                _ = self.kernel.disconnect(id);
                self.end(id, peer, Ending::Disconnected, &[]);
            }
            (NoticeKind::Rejected(reason), _) => self.end(id, peer, Ending::Rejected(reason), &data),
            (NoticeKind::Unreachable, _) => self.end(id, peer, Ending::TimedOut, &[]),
            (NoticeKind::Failed(error), _) => self.fail(id, Error::io(format_args!("stay connected to {peer}"))(error)),
            (_, stage) => self.put(id, Link { stage, ..link }),
        }
        Ok(())
    }

    fn admit(&mut self, id: ConnectionId, depths: Depths, data: &[u8]) -> Result<()> {
        let binding = self.kernel.binding(id).map_err(explain)?;
        let own = self.device.clone();
        // A wildcard hears the callers of every device.
        let Some(peer) = binding.peer.filter(|_| binding.device.is_some_and(|(name, _)| name == own)) else {
            _ = self.kernel.reject(id, format!("it listens only on its device {own}").as_bytes());
            self.kernel.destroy(id);
            return Ok(());
        };
        if self.unfinished.len() >= MOST_UNFINISHED.into()
            && let Some(oldest) = self.unfinished.first().copied().map(ConnectionId::from_bits)
            && let Some(link) = self.take(oldest)
        {
            self.end(oldest, link.peer, Ending::Displaced, &[]);
        }
        self.enter(id, peer, Stage::Requested(depths));
        self.events.push_back(Event::Request(Request { id, peer, data: padded(data, REQUEST_DATA) }));
        Ok(())
    }

    fn advance(
        &mut self,
        device: &mut dyn Device,
        (id, peer): (ConnectionId, SocketAddr),
        call: &Call,
        kind: NoticeKind,
        depths: Depths,
        data: &[u8],
    ) -> Result<Step> {
        match kind {
            NoticeKind::AddressResolved => self.kernel.resolve_route(id, self.timeout).map_err(explain)?,
            NoticeKind::RouteResolved => match self.send_request(device, id, call) {
                // Soft-iWARP makes its TCP connection within the call.
                Err(Error::Io { error, .. }) if error.kind() == ErrorKind::ConnectionRefused => {
                    return Ok(Step::Retry(Ending::Rejected(RejectReason::NO_LISTENER)));
                }
                other => other?,
            },
            NoticeKind::Response | NoticeKind::Established => {
                let agreement = self.set_up(device, id, call.qp, depths, &call.options)?;
                if !self.is_iwarp {
                    self.kernel.establish(id).map_err(explain)?;
                }
                self.connected(id, peer, agreement, Some(data));
                return Ok(Step::Done);
            }
            NoticeKind::Rejected(reason) if reason.may_pass() => return Ok(Step::Retry(Ending::Rejected(reason))),
            NoticeKind::Rejected(reason) => {
                self.end(id, peer, Ending::Rejected(reason), data);
                return Ok(Step::Done);
            }
            NoticeKind::Unreachable => return Ok(Step::Retry(Ending::TimedOut)),
            NoticeKind::Unresolved(error)
                if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable) =>
            {
                return Ok(Step::Retry(Ending::TimedOut));
            }
            NoticeKind::Unresolved(error) | NoticeKind::Failed(error) => {
                return Err(Error::io(format_args!("reach {peer} through {}", self.device))(error));
            }
            NoticeKind::Disconnected => return Err(Error::Closed { peer }),
            _ => {}
        }
        Ok(Step::Wait)
    }

    /// Only a caller has `data`.
    fn connected(&mut self, id: ConnectionId, peer: SocketAddr, agreement: Agreement, data: Option<&[u8]>) {
        let first_sender = match (self.is_iwarp, data) {
            (false, _) => FirstSender::Either,
            (true, Some(_)) => FirstSender::ThisSide,
            (true, None) => FirstSender::Peer,
        };
        let data = data.map(|data| padded(data, ACCEPT_DATA)).unwrap_or_default();
        self.enter(id, peer, Stage::Connected);
        self.events.push_back(Event::Connected(Connected { id, peer, data, agreement, first_sender }));
    }

    pub(super) fn handle_timer(&mut self, id: ConnectionId, now: Duration) {
        let Some(link) = self.take(id) else { return };
        match link.stage {
            Stage::Pausing(call) if now < link.give_up => match self.start_attempt(id, link.peer) {
                Ok(()) => self.put(id, Link { stage: Stage::Calling(call), timer: Some(link.give_up), ..link }),
                Err(error) => self.fail(id, error),
            },
            Stage::Pausing(call) | Stage::Calling(call) => self.end(id, link.peer, call.setback, &[]),
            Stage::Closing => self.kernel.destroy(id),
            _ => self.end(id, link.peer, Ending::TimedOut, &[]),
        }
    }
}

/// What becomes of a call.
enum Step {
    Wait,
    Retry(Ending),
    Done,
}
