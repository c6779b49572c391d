//! A queue pair's states. The driver hears only of INIT, RTR and RTS, once each.

use verbcore_core::qp::{self, MigrationState, QpAttrs, QpSettings, QpState};
use verbcore_core::types::PortNumber;
use verbcore_core::verbs::{Cause, Device, Error, ObjectKind, Qp, RecvRequest, Result};

use super::queue::{QueuePair, Side};
use super::watch::BEFORE_POST;
use super::{ThunderboltDevice, find_mut};
use crate::hardware::Hardware;

const ACTION: &str = "modify a queue pair";

impl ThunderboltDevice {
    pub(super) fn step(&mut self, handle: Qp, attrs: &QpAttrs) -> Result<()> {
        let refuse = |cause| Error::new(ACTION, cause);
        // This step posts the receives that were held.
        if attrs.state == Some(QpState::Rts) && !self.watch_cable(BEFORE_POST) {
            return Err(refuse(Cause::Unplugged));
        }
        let qp = find_mut(&mut self.qps, handle.to_bits(), ObjectKind::Qp).map_err(refuse)?;
        let (to, mut settings) = (check(qp, attrs).map_err(refuse)?, qp.settings);
        settings.apply(attrs);
        self.watch.note_activity();
        match (qp.state, to, &qp.wire) {
            (_, QpState::Reset, _) => {
                qp.discard(&mut self.cqs);
                settings = QpSettings::default();
            }
            (_, QpState::Error, _) => {
                // What has arrived is not flushed.
                let mut hardware = self.lease.lock();
                qp.collect(&mut hardware, &mut self.cqs, &mut self.polled);
                qp.fail(&mut hardware, &mut self.cqs);
            }
            (QpState::Init, QpState::Rtr, Some(wire)) => {
                let interface = self.lease.lock().interface;
                interface.greet(settings.path.source.gid, settings.path.destination);
                let connected = self.lease.lock().connect(ACTION, wire, &settings);
                let came_from_driver =
                    |error: &Error| error.os_error().is_some() || matches!(error.cause(), Cause::Driver(_));
                qp.is_spent = connected.as_ref().err().is_none_or(came_from_driver);
                settings.path.source = connected?.source;
            }
            (QpState::Rtr, QpState::Rts, Some(wire)) => {
                let mut hardware = self.lease.lock();
                hardware.verbs.modify_qp(wire.qp, &QpAttrs::rts(settings.sq_psn))?;
                if let Err(error) = post_held_receives(qp, &mut hardware) {
                    qp.fail(&mut hardware, &mut self.cqs);
                    return Err(error);
                }
            }
            _ => {}
        }
        (qp.state, qp.settings) = (to, settings);
        Ok(())
    }
}

fn check(qp: &QueuePair, attrs: &QpAttrs) -> Result<QpState, Cause> {
    let to = qp::check(qp.spec.transport, qp.state, attrs).map_err(Cause::Transition)?;
    if let Some(port) =
        attrs.port.into_iter().chain(attrs.path.map(|path| path.port)).find(|port| *port != PortNumber::FIRST)
    {
        return Err(Cause::NoSuchPort(port));
    }
    Cause::at_most("pkey_index", attrs.pkey_index.unwrap_or(0), 0u16)?;
    let migrates = attrs.migration_state.is_some_and(|state| state != MigrationState::Migrated);
    Err(Cause::Unsupported(match to {
        _ if attrs.alternate_path.is_some() || migrates => "alternate paths",
        QpState::Sqd => "SQD",
        QpState::Reset | QpState::Rtr if qp.is_spent || qp.state == QpState::Error => {
            "connecting a queue pair twice; destroy it, and create a new one"
        }
        _ => return Ok(to),
    }))
}

/// Some have found that the driver refuses a receive before RTS.
fn post_held_receives(qp: &QueuePair, hardware: &mut Hardware) -> Result<()> {
    let (Some(wire), queue) = (&qp.wire, &qp.queues[Side::Receive as usize]) else { return Ok(()) };
    queue.requests.iter().enumerate().try_for_each(|(place, request)| {
        Ok(hardware.verbs.post_recv(wire.qp, &[RecvRequest::new(queue.ticket(Side::Receive, place), request.sge)])?)
    })
}
