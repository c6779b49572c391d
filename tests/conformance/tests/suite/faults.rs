//! Each planted fault fails the check that looks for it, and leaves the later checks able to run.

use std::cell::Cell;

use verbcore_core::qp::{Access, QpAttrs, QpState, Refusal};
use verbcore_core::types::{Psn, Qpn, RetryCount, RnrTimer, Transport};
use verbcore_core::verbs::{
    Cause, Completion, CompletionKind, Device, DropReason, Event, Notify, Operation, Payload, PostError, Qp, SendFlags,
    SendRequest, Status,
};

use crate::altered::{Altered, Changes, NONE};
use crate::network::{Network, Soft, run};

/// Both devices have the fault. `check` must fail with a reason that contains `reason`.
#[track_caller]
fn assert_caught(fault: Changes, check: &str, reason: &str) {
    let network = Network::default();
    let [mut near, mut far] = [1, 2].map(|host| Altered::new(network.device(host), fault));
    let results = run(&mut near, &mut far, "");
    let why = results.failed.get(check).unwrap_or_else(|| panic!("{check} did not fail: {:#?}", results.failed));
    assert!(why.contains(reason), "{why}");
    assert!(results.passed.iter().any(|name| name == "ud/reset-discards"), "{:#?}", results.failed);
}

macro_rules! faults {
    ($($name:ident: $check:literal, $reason:literal, $verb:ident = $fault:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_caught(Changes { $verb: $fault, ..NONE }, $check, $reason);
        }
    )*};
}

fn post_edited<'a>(
    device: &mut Soft,
    qp: Qp,
    mut request: SendRequest<'a>,
    edit: impl FnOnce(&mut SendRequest<'a>),
) -> Result<(), PostError> {
    edit(&mut request);
    device.post_send(qp, &[request])
}

fn edit_each(completions: &mut [Completion], edit: impl Fn(&mut Completion)) {
    completions.iter_mut().for_each(edit);
}

fn replace_status(completions: &mut [Completion], right: Status, wrong: Status) {
    completions.iter_mut().filter(|completion| completion.status == right).for_each(|found| found.status = wrong);
}

/// Reports success for a refused step, if it was refused for this kind of reason.
fn overlook(device: &mut Soft, qp: Qp, attrs: QpAttrs, kind: fn(Refusal) -> bool) -> verbcore_core::verbs::Result<()> {
    device.modify_qp(qp, &attrs).or_else(|error| match error.cause() {
        Cause::Transition(refused) if kind(refused.refusal) => Ok(()),
        _ => Err(error),
    })
}

/// The responder gets as new what should be a duplicate, because the PSNs go on after a reset.
fn hide_duplicates(device: &mut Soft, qp: Qp, mut attrs: QpAttrs) -> verbcore_core::verbs::Result<()> {
    thread_local!(static WAS_RESET: Cell<bool> = const { Cell::new(false) });
    WAS_RESET.set(WAS_RESET.get() || attrs.state == Some(QpState::Reset));
    attrs.sq_psn = attrs.sq_psn.map(|psn| psn.plus(WAS_RESET.take().into()));
    device.modify_qp(qp, &attrs)
}

fn one_fewer(count: RetryCount) -> RetryCount {
    RetryCount::new(count.get().saturating_sub(1)).unwrap()
}

faults! {
    a_corrupted_byte: "rc/send", "length 1025: wrong data: far end: expected", post_send = |device, qp, request| {
        if let Payload::One(sge) = request.payload && sge.length > 1024 {
            let mut byte = [0];
            device.read_region(sge.mr, sge.offset + 1024, &mut byte).unwrap();
            device.write_region(sge.mr, sge.offset + 1024, &[byte[0] ^ 1]).unwrap();
        }
        device.post_send(qp, &[request])
    };
    a_write_that_is_too_long: "uc/write", "a stray write", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| {
            if let (Operation::Write(_), Payload::One(sge)) = (request.operation, &mut request.payload) {
                sge.length = sge.length.next_multiple_of(4);
            }
        })
    };
    a_short_gather_list: "ud/send-gather", "expected a length", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| {
            if let Payload::List([first, _]) = request.payload {
                request.payload = (*first).into();
            }
        })
    };
    swapped_immediate_data: "rc/write-immediate", "immediate", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| request.immediate = request.immediate.map(u32::swap_bytes))
    };
    an_ignored_fence: "rc/fence", "wrong data", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| request.flags.remove(SendFlags::FENCE))
    };
    signalling_everything: "uc/send-unsignalled", "expected request 3", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| request.flags.insert(SendFlags::SIGNALLED))
    };
    an_atomic_of_32_bits: "rc/fetch-add", "at offset 8", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| {
            if let Operation::FetchAdd { add, .. } = &mut request.operation {
                *add &= 0xffff_ffff;
            }
        })
    };
    a_bound_that_is_one_byte_off: "rc/read-access", "BeforeTheStart", post_send = |device, qp, request| {
        post_edited(device, qp, request, |request| {
            if let Operation::Read(remote) = &mut request.operation && remote.address % 64 == 63 {
                remote.address += 1;
            }
        })
    };
    a_mistake_lost_in_silence: "rc/send-outside-region", "nothing did", post_send = |device, qp, request| {
        device.post_send(qp, &[request]).or(Ok(()))
    };
    an_endless_receive_queue: "device/limit-receive-queue", "to fill", post_recv = |device, qp, request| {
        device.post_recv(qp, &[request]).or(Ok(()))
    };
    a_dropped_completion: "rc/read", "nothing did in 5s", completions = |completions| {
        completions.retain(|completion| completion.kind != CompletionKind::Read);
    };
    a_repeated_completion: "rc/write-immediate", "expected", completions = |completions| {
        completions.extend(completions.iter().copied().find(|completion| completion.kind == CompletionKind::RecvWrite));
    };
    a_wrong_status: "rc/silent-peer", "expected RetryExceeded (status 12)", completions = |completions| {
        replace_status(completions, Status::RetryExceeded, Status::RnrRetryExceeded);
    };
    a_failure_reported_as_success: "rc/read-access", "got Success", completions = |completions| {
        replace_status(completions, Status::RemoteAccess, Status::Success);
    };
    a_flush_out_of_order: "uc/flush-receives", "expected request 0 to complete next", completions = |completions| {
        if completions.iter().all(|completion| completion.status == Status::Flushed) {
            completions.reverse();
        }
    };
    ids_of_32_bits: "rc/send-order", "to complete next", completions = |completions| {
        edit_each(completions, |completion| completion.id &= 0xffff_ffff);
    };
    a_flush_without_a_qpn: "rc/flush-sends", "expected queue pair", completions = |completions| {
        edit_each(completions, |completion| {
            if completion.status == Status::Flushed {
                completion.qpn = Qpn::default();
            }
        });
    };
    an_illegal_transition: "uc/illegal-transitions", "RESET to RTR", modify_qp = |device, qp, attrs| {
        overlook(device, qp, attrs, |refusal| refusal == Refusal::Illegal)
    };
    a_missing_attribute: "rc/missing-attributes", "RESET to INIT", modify_qp = |device, qp, attrs| {
        overlook(device, qp, attrs, |refusal| matches!(refusal, Refusal::Attributes { .. }))
    };
    ignored_queue_pair_rights: "rc/atomic-disabled", "got Success", modify_qp = |device, qp, mut attrs| {
        attrs.access = attrs.access.map(|_| Access::all());
        device.modify_qp(qp, &attrs)
    };
    endless_rnr_retries: "rc/no-receive", "nothing did", modify_qp = |device, qp, mut attrs| {
        attrs.rnr_retry = attrs.rnr_retry.map(|_| RetryCount::MAX);
        device.modify_qp(qp, &attrs)
    };
    one_retry_too_few: "rc/retry-time", "after 3 x 67", modify_qp = |device, qp, mut attrs| {
        attrs.retry_count = attrs.retry_count.map(one_fewer);
        device.modify_qp(qp, &attrs)
    };
    one_rnr_retry_too_few: "rc/rnr-time", "after 2 x 81", modify_qp = |device, qp, mut attrs| {
        attrs.rnr_retry = attrs.rnr_retry.map(one_fewer);
        device.modify_qp(qp, &attrs)
    };
    an_ignored_rnr_timer: "rc/rnr-time", "after 2 x 81", modify_qp = |device, qp, mut attrs| {
        attrs.min_rnr_timer = attrs.min_rnr_timer.and(RnrTimer::new(12));
        device.modify_qp(qp, &attrs)
    };
    rnr_code_zero_as_the_shortest: "rc/rnr-time-code-zero", "after 1 x 655", modify_qp = |device, qp, mut attrs| {
        attrs.min_rnr_timer = attrs.min_rnr_timer.and_then(|timer| RnrTimer::new(timer.get().max(1)));
        device.modify_qp(qp, &attrs)
    };
    ignored_psns: "rc/psn-gap", "got Success", modify_qp = |device, qp, mut attrs| {
        [attrs.sq_psn, attrs.rq_psn] = [attrs.sq_psn, attrs.rq_psn].map(|psn| psn.and(Some(Psn::new(0))));
        device.modify_qp(qp, &attrs)
    };
    a_send_that_is_delivered_twice: "rc/duplicate-send", "expected no completion", modify_qp = hide_duplicates;
    an_atomic_that_runs_twice: "rc/duplicate-atomic", "the duplicate: far end", modify_qp = hide_duplicates;
    a_fatal_write_on_uc: "uc/responder-survives", "got Flushed", post_recv = |device, qp, request| {
        let has_refused = device.counters().unwrap().dropped(DropReason::AccessDenied) > 0;
        if has_refused && device.query_qp(qp).unwrap().spec.transport == Transport::Uc {
            device.modify_qp(qp, &QpAttrs::to(QpState::Error)).unwrap();
        }
        device.post_recv(qp, &[request])
    };
    a_send_that_succeeds_without_its_region: "rc/deregister-under-send", "nothing did", completions = |completions| {
        replace_status(completions, Status::LocalProtection, Status::Success);
    };
    a_receive_that_succeeds_without_its_region: "rc/deregister-under-receive", "got Success", completions = |all| {
        replace_status(all, Status::LocalProtection, Status::Success);
    };
    an_error_state_that_discards: "rc/flush-receives", "nothing did", modify_qp = |device, qp, mut attrs| {
        attrs.state = attrs.state.map(|state| if state == QpState::Error { QpState::Reset } else { state });
        device.modify_qp(qp, &attrs)
    };
    ignored_region_rights: "rc/write-access", "MissingRight", region_access = |_| Access::all();
    ignored_region_rights_on_uc: "uc/write-access", "MissingRight: a stray write", region_access = |_| Access::all();
    a_stale_handle_accepted: "device/stale-handles", "twice", destroy_cq = |device, cq| {
        device.destroy_cq(cq).or_else(|error| matches!(error.cause(), Cause::StaleHandle(_)).then_some(()).ok_or(error))
    };
    every_message_solicited: "ud/event-solicited", "expected no event", arm_cq = |device, cq, _| {
        device.arm_cq(cq, Notify::Any)
    };
    a_lost_event: "rc/srq-limit", "none came", event = |event| {
        (!matches!(event, Event::SrqLimit(_))).then_some(event)
    };
    a_limit_that_is_not_kept: "device/limit-objects", "used up", capabilities = |limits| limits.max_qps += 1;
    a_limit_that_is_passed: "device/limit-objects", "too many", capabilities = |limits| limits.max_qps -= 1;
}
