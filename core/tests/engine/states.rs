//! The state machine, on a device.

use QpState::{Error as Failed, Init, Reset, Rtr, Rts, Sqd, Sqe};
use verbcore_core::qp::{AttrMask, MigrationState, Path, Refusal};

use crate::harness::*;

const TRANSPORTS: [Transport; 3] = [Transport::Rc, Transport::Uc, Transport::Ud];

/// Every state that the transport can be in. RC never reaches SQE.
fn reachable() -> impl Iterator<Item = (Transport, QpState)> {
    let all = TRANSPORTS.into_iter().flat_map(|transport| QpState::ALL.map(|state| (transport, state)));
    all.filter(|case| *case != (Transport::Rc, Sqe))
}

/// Resets the node's queue pair, and takes it to `state`.
fn reach(node: &mut Node, state: QpState) {
    let transport = node.info().spec.transport;
    node.modify(&QpAttrs::to(Reset));
    Setup::of(transport).steps(node).iter().take(state as usize).for_each(|step| node.modify(step));
    match state {
        Sqd | Failed => node.modify(&QpAttrs::to(state)),
        Sqe => {
            let (gone, _) = node.extra_region(Access::empty());
            let mut request = SendRequest::send(0, gone.slice(0, 1));
            request.destination = (transport == Transport::Ud).then(|| node.destination());
            node.post(request);
            node.deregister(gone).unwrap();
            node.output();
            request.destination.inspect(|destination| node.destroy_ah(destination.ah).unwrap());
        }
        _ => {}
    }
    node.completions();
    assert_eq!(node.state(), state);
}

/// The names of the required and the optional attributes, if the step exists.
fn table(transport: Transport, from: QpState, to: QpState) -> Option<(&'static str, &'static str)> {
    let by_transport =
        |choices: [&'static str; 3]| choices[TRANSPORTS.iter().position(|one| *one == transport).unwrap()];
    let init = by_transport(["PKEY_INDEX PORT ACCESS_FLAGS", "PKEY_INDEX PORT ACCESS_FLAGS", "PKEY_INDEX PORT QKEY"]);
    let rtr = by_transport([
        "AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
        "AV PATH_MTU DEST_QPN RQ_PSN",
        "",
    ]);
    let rtr_optional =
        by_transport(["ALT_PATH ACCESS_FLAGS PKEY_INDEX", "ALT_PATH ACCESS_FLAGS PKEY_INDEX", "PKEY_INDEX QKEY"]);
    let rts = by_transport(["SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC", "SQ_PSN", "SQ_PSN"]);
    let rts_optional = by_transport([
        "CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE",
        "CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE",
        "CUR_STATE QKEY",
    ]);
    let drained = by_transport([
        "PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ALT_PATH ACCESS_FLAGS PKEY_INDEX \
         MIN_RNR_TIMER PATH_MIG_STATE",
        "AV ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE",
        "PKEY_INDEX QKEY",
    ]);
    Some(match (from, to) {
        (Reset, Failed) => return None,
        (_, Reset | Failed) => ("", ""),
        (Reset, Init) => (init, ""),
        (Init, Init) => ("", init),
        (Init, Rtr) => (rtr, rtr_optional),
        (Rtr, Rts) => (rts, rts_optional),
        (Rts | Sqd, Rts) => ("", rts_optional),
        (Rts, Sqd) => ("", "EN_SQD_ASYNC_NOTIFY"),
        (Sqd, Sqd) => ("", drained),
        (Sqe, Rts) => ("", by_transport(["", "CUR_STATE ACCESS_FLAGS", "CUR_STATE QKEY"])),
        _ => return None,
    })
}

fn mask(names: &str) -> AttrMask {
    names.split_whitespace().map(|name| AttrMask::from_name(name).unwrap()).collect()
}

/// The attributes in `mask`, with valid values that differ from those of `reach` where they can.
fn attrs(node: &Node, to: QpState, mask: AttrMask) -> QpAttrs {
    let (mut attrs, mut path) = (QpAttrs::to(to), node.path());
    path.hop_limit = 5;
    macro_rules! fill {
        ($($name:ident: $field:ident = $value:expr,)*) => {
            $(attrs.$field = mask.contains(AttrMask::$name).then_some($value);)*
        };
    }
    fill! {
        CUR_STATE: current_state = node.state(),
        EN_SQD_ASYNC_NOTIFY: notify_drained = false,
        ACCESS_FLAGS: access = Access::REMOTE_READ,
        PKEY_INDEX: pkey_index = 0,
        PORT: port = PortNumber::FIRST,
        QKEY: qkey = QKey(5),
        AV: path = path,
        PATH_MTU: path_mtu = Mtu::B512,
        TIMEOUT: timeout = AckTimeout::new(5).unwrap(),
        RETRY_CNT: retry_count = RetryCount::new(5).unwrap(),
        RNR_RETRY: rnr_retry = RetryCount::new(5).unwrap(),
        RQ_PSN: rq_psn = Psn::new(5),
        MAX_QP_RD_ATOMIC: max_rd_atomic = 5,
        ALT_PATH: alternate_path = path,
        MIN_RNR_TIMER: min_rnr_timer = RnrTimer::new(5).unwrap(),
        SQ_PSN: sq_psn = Psn::new(5),
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = 5,
        PATH_MIG_STATE: migration_state = MigrationState::Migrated,
        DEST_QPN: dest_qpn = Qpn::new(5),
    }
    attrs
}

/// Asserts that the step is refused and changes nothing, and returns why.
#[track_caller]
fn refused(node: &mut Node, attrs: &QpAttrs) -> Cause {
    let before = node.info();
    let cause = cause(node.device.modify_qp(node.qp, attrs));
    assert_eq!((node.info(), node.completions(), node.events()), (before, vec![], vec![]));
    cause
}

#[test]
fn every_step_takes_exactly_its_attributes_and_a_refusal_changes_nothing() {
    for (transport, from) in reachable() {
        let (mut node, _) = Setup::of(transport).unconnected();
        for (to, toggled) in QpState::ALL.into_iter().flat_map(|to| AttrMask::all().iter().map(move |bit| (to, bit))) {
            reach(&mut node, from);
            if !matches!(from, Reset | Failed) {
                // A refusal that flushed would show this.
                node.receive(0, 0, 0);
            }
            let rule = table(transport, from, to).map(|(required, optional)| (mask(required), mask(optional)));
            let (required, optional) = rule.unwrap_or_default();
            // Toggling STATE leaves just the required attributes.
            let given = (required ^ toggled) - AttrMask::STATE;
            let (attrs, case) = (attrs(&node, to, given), format!("{transport} {from} to {to} with {given}"));
            let (missing, forbidden) = (required - given, given - required - optional);

            if rule.is_none() || !(missing | forbidden).is_empty() {
                let Cause::Transition(error) = refused(&mut node, &attrs) else { panic!("{case}") };
                let refusal = rule.map_or(Refusal::Illegal, |_| Refusal::Attributes { missing, forbidden });
                assert_eq!((error.from, error.to, error.refusal), (from, to, refusal), "{case}");
            } else if toggled == AttrMask::ALT_PATH {
                assert!(matches!(refused(&mut node, &attrs), Cause::Unsupported(_)), "{case}");
            } else {
                let mut expected = if to == Reset { Default::default() } else { node.info().settings };
                expected.apply(&attrs);
                node.modify(&attrs);
                assert_eq!((node.state(), node.info().settings), (to, expected), "{case}");
            }
        }
    }
}

#[test]
fn a_value_that_the_device_cannot_honour_changes_nothing() {
    let (mut a, _) = Setup::default().unconnected();
    let [init, rtr, rts] = Setup::default().steps(&a);
    let mut refuse = |from, mut attrs: QpAttrs, edit: &dyn Fn(&mut QpAttrs)| {
        reach(&mut a, from);
        edit(&mut attrs);
        refused(&mut a, &attrs)
    };
    assert_eq!(refuse(Reset, init, &|attrs| attrs.port = Some(PortNumber(2))), Cause::NoSuchPort(PortNumber(2)));
    for too_large in [
        refuse(Reset, init, &|attrs| attrs.pkey_index = Some(1)),
        refuse(Init, rtr, &|attrs| attrs.path_mtu = Some(Mtu::B2048)),
        refuse(Init, rtr, &|attrs| attrs.max_dest_rd_atomic = Some(17)),
        refuse(Rtr, rts, &|attrs| attrs.max_rd_atomic = Some(17)),
    ] {
        assert!(matches!(too_large, Cause::TooLarge { .. }), "{too_large}");
    }
    assert!(matches!(refuse(Rtr, rts, &|attrs| attrs.current_state = Some(Init)), Cause::Transition(_)));
    assert!(matches!(
        refuse(Rtr, rts, &|attrs| attrs.migration_state = Some(MigrationState::Armed)),
        Cause::Unsupported(_)
    ));

    let mut refuse_path = |edit: fn(&mut Path)| refuse(Init, rtr, &|attrs| edit(attrs.path.as_mut().unwrap()));
    assert!(matches!(refuse_path(|path| path.source.gid = path.destination), Cause::GidNotFound(_)));
    assert!(matches!(refuse_path(|path| path.port = PortNumber(0)), Cause::NoSuchPort(_)));
    for invalid in [
        refuse_path(|path| path.destination = "2001:db8::2".parse().unwrap()),
        refuse_path(|path| path.destination = "0.0.0.0".parse().unwrap()),
        refuse_path(|path| path.destination = "233.252.0.1".parse().unwrap()),
        refuse_path(|path| path.udp_port = 0),
        refuse_path(|path| path.hop_limit = 0),
    ] {
        assert!(matches!(invalid, Cause::Invalid(_)), "{invalid}");
    }
}

#[test]
fn receives_may_be_posted_from_init_and_sends_from_rts() {
    for (transport, state) in reachable() {
        let (mut a, _) = Setup::of(transport).unconnected();
        reach(&mut a, state);
        let mut send = empty_send(0);
        send.destination = (transport == Transport::Ud).then(|| a.destination());
        let refusals =
            [a.try_receive(0, Payload::EMPTY), a.try_post(send)].map(|post| post.err().map(|e| e.error.cause()));
        let too_early = [state == Reset, matches!(state, Reset | Init | Rtr)];
        assert_eq!(refusals, too_early.map(|early| early.then_some(Cause::WrongState(state))));
    }
}

fn drain_with_event() -> QpAttrs {
    let mut attrs = QpAttrs::to(Sqd);
    attrs.notify_drained = Some(true);
    attrs
}

#[test]
fn sqd_finishes_the_started_message_through_a_loss_and_holds_the_others() {
    let (mut a, mut b) = pair();
    a.link_mut().room = 1;
    a.post(SendRequest::write(0, a.at(0, 600), b.remote(0)));
    let lost = a.start(SendRequest::write(1, a.at(0, 8), b.remote(1000)));
    assert_eq!(summary(&lost), ["WriteFirst 0"]);
    a.modify(&drain_with_event());
    a.post(SendRequest::write(2, a.at(0, 8), b.remote(1000)));
    assert_eq!(a.events(), []);

    a.link_mut().room = usize::MAX;
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), a.events(), a.deadline), (vec![0], vec![Event::Drained(a.qp)], None));
    b.post(SendRequest::read(9, b.at(2000, 8), a.remote(0)));
    exchange(&mut a, &mut b);
    assert_eq!(b.successes(), [9]);

    a.modify(&QpAttrs::to(Rts));
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), a.events()), (vec![1, 2], vec![]));
}

#[test]
fn an_idle_queue_pair_drains_at_once_and_says_so_only_if_asked() {
    for transport in TRANSPORTS {
        let (mut a, mut b) = Setup::of(transport).pair();
        a.modify(&drain_with_event());
        b.modify(&QpAttrs::to(Sqd));
        assert_eq!((a.events(), b.events()), (vec![Event::Drained(a.qp)], vec![]));
    }
}

#[test]
fn a_source_is_found_in_its_present_slot_and_packets_say_that_no_migration_is_armed() {
    let (mut a, _b) = Setup::default().unconnected();
    let mut steps = Setup::default().steps(&a);
    steps[1].path.as_mut().unwrap().source.index = 9;
    steps.iter().for_each(|step| a.modify(step));
    assert_eq!(a.info().settings.path.source.index, 0);
    assert!(a.start(empty_send(0))[0].headers().bth.migrated);
}
