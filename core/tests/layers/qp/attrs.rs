//! Attributes by name, and the settings that they leave.

use verbcore_core::qp::{Access, AttrMask, MigrationState, Path, QpAttrs, QpSettings, QpState};
use verbcore_core::types::{AckTimeout, GidSlot, Mtu, PortNumber, Psn, QKey, Qpn, RetryCount, RnrTimer};

type Setter = fn(&mut QpAttrs);

/// Every attribute but the two states: its name and bit in libibverbs, and a way to set it.
pub const ATTRIBUTES: [(&str, u32, Setter); 18] = [
    ("EN_SQD_ASYNC_NOTIFY", 2, |attrs| attrs.notify_drained = Some(true)),
    ("ACCESS_FLAGS", 3, |attrs| attrs.access = Some(Access::REMOTE_READ)),
    ("PKEY_INDEX", 4, |attrs| attrs.pkey_index = Some(1)),
    ("PORT", 5, |attrs| attrs.port = Some(PortNumber(2))),
    ("QKEY", 6, |attrs| attrs.qkey = Some(QKey(3))),
    ("AV", 7, |attrs| attrs.path = Some(path())),
    ("PATH_MTU", 8, |attrs| attrs.path_mtu = Some(Mtu::B512)),
    ("TIMEOUT", 9, |attrs| attrs.timeout = AckTimeout::new(14)),
    ("RETRY_CNT", 10, |attrs| attrs.retry_count = RetryCount::new(5)),
    ("RNR_RETRY", 11, |attrs| attrs.rnr_retry = RetryCount::new(6)),
    ("RQ_PSN", 12, |attrs| attrs.rq_psn = Some(Psn::new(7))),
    ("MAX_QP_RD_ATOMIC", 13, |attrs| attrs.max_rd_atomic = Some(8)),
    ("ALT_PATH", 14, |attrs| attrs.alternate_path = Some(Path::default())),
    ("MIN_RNR_TIMER", 15, |attrs| attrs.min_rnr_timer = RnrTimer::new(9)),
    ("SQ_PSN", 16, |attrs| attrs.sq_psn = Some(Psn::new(10))),
    ("MAX_DEST_RD_ATOMIC", 17, |attrs| attrs.max_dest_rd_atomic = Some(11)),
    ("PATH_MIG_STATE", 18, |attrs| attrs.migration_state = Some(MigrationState::Rearm)),
    ("DEST_QPN", 20, |attrs| attrs.dest_qpn = Some(Qpn::new(12))),
];

fn path() -> Path {
    Path::new(GidSlot::default(), "192.0.2.2".parse().unwrap())
}

/// A truthful step with the named attributes.
pub fn step(from: QpState, to: QpState, names: &[&str]) -> QpAttrs {
    let mut attrs = QpAttrs::to(to);
    for name in names {
        match *name {
            "CUR_STATE" => attrs.current_state = Some(from),
            _ => ATTRIBUTES.iter().find(|row| row.0 == *name).unwrap().2(&mut attrs),
        }
    }
    attrs
}

#[test]
fn each_attribute_has_the_name_and_bit_of_libibverbs() {
    for (name, bit, set) in ATTRIBUTES {
        let mut attrs = QpAttrs::default();
        set(&mut attrs);
        assert_eq!((attrs.mask().to_string().as_str(), attrs.mask().bits()), (name, 1 << bit));
    }
    assert_eq!(step(QpState::Rts, QpState::Rts, &["CUR_STATE"]).mask().bits(), 0b11);
    assert_eq!(AttrMask::all().iter().count(), ATTRIBUTES.len() + 2);
    assert_eq!(QpAttrs::default().mask().to_string(), "none");
}

#[test]
fn constructors_put_each_argument_in_its_attribute() {
    use QpState::*;
    let (port, qpn, rq_psn, sq_psn) = (PortNumber(2), Qpn::new(12), Psn::new(7), Psn::new(10));
    let count = |value| RetryCount::new(value).unwrap();
    for (attrs, to, names) in [
        (QpAttrs::init(port, 1, Access::REMOTE_READ), Init, "PORT PKEY_INDEX ACCESS_FLAGS"),
        (QpAttrs::init_ud(port, 1, QKey(3)), Init, "PORT PKEY_INDEX QKEY"),
        (QpAttrs::rtr_uc(path(), Mtu::B512, qpn, rq_psn), Rtr, "AV PATH_MTU DEST_QPN RQ_PSN"),
        (
            QpAttrs::rtr_rc(path(), Mtu::B512, qpn, rq_psn, 11, RnrTimer::new(9).unwrap()),
            Rtr,
            "AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
        ),
        (QpAttrs::rts(sq_psn), Rts, "SQ_PSN"),
        (
            QpAttrs::rts_rc(sq_psn, AckTimeout::new(14).unwrap(), count(5), count(6), 8),
            Rts,
            "SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC",
        ),
    ] {
        assert_eq!(attrs, step(Reset, to, &Vec::from_iter(names.split(' '))));
    }
}

#[test]
fn settings_take_what_is_set_and_keep_the_rest() {
    let mut settings = QpSettings::default();
    settings.apply(&step(QpState::Init, QpState::Rtr, &["AV", "RQ_PSN", "QKEY"]));
    settings.apply(&QpAttrs::init_ud(PortNumber(2), 0, QKey(99)));

    let mut expected = QpSettings::default();
    (expected.path, expected.rq_psn, expected.port, expected.qkey) = (path(), Psn::new(7), PortNumber(2), QKey(99));
    assert_eq!(settings, expected);
}
