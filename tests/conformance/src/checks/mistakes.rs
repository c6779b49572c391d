//! Wrong requests. A device may refuse one when it is posted, or complete it with an error.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::Transport;
use verbcore_core::verbs::{Features, Payload, RecvRequest, SendRequest, Sge, Status};

use super::{Check, DEVICE, EACH, RC, UD, UNRELIABLE};
use crate::ends::Side::{Far, Near};
use crate::protocol::{Call, Span};
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("send-outside-region", EACH, outside_region),
    Check::new("send-from-other-domain", EACH, other_domain),
    Check::new("send-from-deregistered", EACH, deregistered),
    Check::new("send-above-mtu", UD, above_mtu),
    Check::new("send-too-much-inline", DEVICE, too_much_inline),
    Check::new("post-stops-at-mistake", DEVICE, stops_at_mistake),
    Check::new("read-is-for-rc", UNRELIABLE, read_is_for_rc).needs(Features::READ),
    Check::new("read-into-read-only", RC, read_into_read_only).needs(Features::READ),
    Check::new("receive-into-read-only", RC, receive_into_read_only),
];

const PROTECTION: &[Status] = &[Status::LocalProtection];

/// The request is refused and changes nothing, or it fails with one of these statuses and stops the queue.
pub(super) fn expect_rejected(rig: &mut Rig, request: SendRequest<'_>, statuses: &[Status]) -> Verdict {
    if rig.post([request]).is_err() {
        rig.expect_silence(&[Near])?;
        return rig.expect_state(Near, &[QpState::Rts]);
    }
    rig.expect_status(Near, request.id, statuses)?;
    let stopped: &[_] =
        if rig.transport == Transport::Rc { &[QpState::Error] } else { &[QpState::Sqe, QpState::Error] };
    rig.expect_state(Near, stopped)
}

/// Nothing of the request reaches the far end, although a receive waits there.
fn expect_not_sent(rig: &mut Rig, request: SendRequest<'_>, statuses: &[Status]) -> Verdict {
    rig.receive(Far, 2, Span::new(slot(0).offset, rig.longest.min(8192)))?;
    expect_rejected(rig, request, statuses)?;
    rig.expect_silence(&[Far])?;
    rig.expect_memory(Far, [])
}

fn outside_region(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let one_byte_over = (rig.near.opened.region_length as usize).wrapping_sub(7);
    expect_not_sent(rig, SendRequest::send(1, rig.handles().mr.slice(one_byte_over, 8)), PROTECTION)
}

fn other_domain(rig: &mut Rig) -> Verdict {
    require!(rig.limits.max_pds >= 3, "the near end lacks 3 protection domains");
    rig.near.setup.region_in_other_domain = true;
    rig.connect()?;
    expect_not_sent(rig, SendRequest::send(1, rig.local(0, SHORT)), PROTECTION)
}

fn deregistered(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.ends.tell(Near, Call::Deregister)?;
    expect_not_sent(rig, SendRequest::send(1, rig.local(0, SHORT)), PROTECTION)
}

fn above_mtu(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let port = rig.ends.near.port;
    let length = rig.device().port(port)?.mtu.bytes() + 1;
    expect_not_sent(rig, SendRequest::send(1, rig.local(0, length)), &[Status::LocalLength])
}

fn too_much_inline(rig: &mut Rig) -> Verdict {
    static BYTES: [u8; 1025] = [0; 1025];
    rig.connect()?;
    let qp = rig.handles().qp;
    let length = (rig.device().query_qp(qp)?.spec.max_inline as usize).saturating_add(1);
    require!(length <= BYTES.len(), "the near end lacks a queue pair with less than {} bytes inline", BYTES.len());
    let request = SendRequest::send(1, Payload::Inline(&BYTES[..length]));
    expect_not_sent(rig, request, &[Status::LocalLength, Status::LocalOperation])
}

/// A list that is too long cannot even be queued, so every device refuses it at once.
fn stops_at_mistake(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let (handles, entries) = (rig.handles(), [rig.local(0, 1); 33]);
    let count = (rig.device().query_qp(handles.qp)?.spec.max_send_sges as usize).saturating_add(1);
    require!(count <= entries.len(), "the near end lacks a queue pair with lists of under {} entries", entries.len());
    let (right, too_long): (_, &[Sge]) = (rig.local(0, SHORT), &entries[..count]);
    (0..3).try_for_each(|id| rig.receive(Far, id, slot(id)))?;
    let requests = [SendRequest::send(0, right), SendRequest::send(1, too_long), SendRequest::send(2, right)];
    let outcome = rig.device().post_send(handles.qp, &requests.map(|request| handles.addressed(request)));
    let posted = outcome.map_or_else(|refused| refused.posted, |()| requests.len());
    ensure!(posted == 1, "expected the post to stop after 1 request, before a list of {count}, but it took {posted}");
    rig.expect_sent(Near, 0)?;
    rig.expect_received(Far, 0, SHORT, None)?;
    rig.expect_silence(&[Near, Far])
}

fn read_is_for_rc(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    expect_not_sent(rig, SendRequest::read(1, rig.local(0, SHORT), rig.remote(0)), &[Status::LocalOperation])?;
    rig.expect_memory(Near, [])
}

fn read_into_read_only(rig: &mut Rig) -> Verdict {
    rig.near.setup.region_access = Access::empty();
    rig.connect()?;
    expect_rejected(rig, SendRequest::read(1, rig.local(0, SHORT), rig.remote(0)), PROTECTION)?;
    rig.expect_memory(Near, [])
}

fn receive_into_read_only(rig: &mut Rig) -> Verdict {
    rig.near.setup.region_access = Access::empty();
    rig.connect()?;
    let (qp, range) = (rig.handles().qp, rig.local(0, SHORT));
    if rig.device().post_recv(qp, &[RecvRequest::new(1, range)]).is_err() {
        return rig.expect_delivery(Near);
    }
    rig.send(Far, 2, slot(0))?;
    rig.expect_status(Far, 2, &[Status::RemoteOperation])?;
    rig.expect_memory(Near, [])?;
    rig.expect_status(Near, 1, PROTECTION).map(drop)
}
