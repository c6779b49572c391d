//! Every transport, state and target, against Linux 6.12's table.

use verbcore_core::qp::{AttrMask, QpAttrs, QpState, Refusal, check};
use verbcore_core::types::Transport;

use super::attrs::{ATTRIBUTES, step};

/// Transports, from, to, required attributes, and optional ones.
const TABLE: &str = "
    RC UC UD | RESET INIT RTR RTS SQD SQE ERR | RESET | |
    RC UC UD | INIT RTR RTS SQD SQE ERR | ERR | |
    RC UC    | RESET   | INIT | PKEY_INDEX PORT ACCESS_FLAGS |
    UD       | RESET   | INIT | PKEY_INDEX PORT QKEY |
    RC UC    | INIT    | INIT | | PKEY_INDEX PORT ACCESS_FLAGS
    UD       | INIT    | INIT | | PKEY_INDEX PORT QKEY
    RC       | INIT    | RTR  | AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER \
                              | ALT_PATH ACCESS_FLAGS PKEY_INDEX
    UC       | INIT    | RTR  | AV PATH_MTU DEST_QPN RQ_PSN | ALT_PATH ACCESS_FLAGS PKEY_INDEX
    UD       | INIT    | RTR  | | PKEY_INDEX QKEY
    RC       | RTR     | RTS  | SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC \
                              | CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    UC       | RTR     | RTS  | SQ_PSN | CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    UD       | RTR     | RTS  | SQ_PSN | CUR_STATE QKEY
    RC       | RTS SQD | RTS  | | CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    UC       | RTS SQD | RTS  | | CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    UD       | RTS SQD | RTS  | | CUR_STATE QKEY
    RC UC UD | RTS     | SQD  | | EN_SQD_ASYNC_NOTIFY
    RC       | SQD     | SQD  | | PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ALT_PATH \
                                  ACCESS_FLAGS PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE
    UC       | SQD     | SQD  | | AV ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE
    UD       | SQD     | SQD  | | PKEY_INDEX QKEY
    RC       | SQE     | RTS  | |
    UC       | SQE     | RTS  | | CUR_STATE ACCESS_FLAGS
    UD       | SQE     | RTS  | | CUR_STATE QKEY
";

type Names = Vec<&'static str>;

#[derive(Clone, Copy, Debug)]
struct Transition {
    transport: Transport,
    from: QpState,
    to: QpState,
}

impl Transition {
    fn all() -> impl Iterator<Item = Self> {
        let pairs = QpState::ALL.into_iter().flat_map(|from| QpState::ALL.map(|to| (from, to)));
        let transports = [Transport::Rc, Transport::Uc, Transport::Ud];
        pairs.flat_map(move |(from, to)| transports.map(|transport| Self { transport, from, to }))
    }

    /// Each with its required and its optional attributes.
    fn legal() -> Vec<(Self, Names, Names)> {
        let with_rule =
            |transition: Self| transition.rule().map(|(required, optional)| (transition, required, optional));
        let legal: Vec<_> = Self::all().filter_map(with_rule).collect();
        assert_eq!(legal.len(), 3 * 22);
        legal
    }

    fn rule(self) -> Option<(Names, Names)> {
        let wanted = [self.transport.to_string(), self.from.to_string(), self.to.to_string()];
        TABLE.trim().lines().find_map(|line| {
            let cells: Vec<Names> = line.split('|').map(|cell| cell.split_whitespace().collect()).collect();
            let applies = wanted.iter().zip(&cells).all(|(name, cell)| cell.contains(&name.as_str()));
            applies.then(|| (cells[3].clone(), cells[4].clone()))
        })
    }

    fn check(self, attrs: &QpAttrs) -> Result<QpState, Refusal> {
        check(self.transport, self.from, attrs).map_err(|error| {
            assert_eq!((error.transport, error.from, error.to), (self.transport, self.from, self.to));
            error.refusal
        })
    }

    fn with(self, names: &[&str]) -> Result<QpState, Refusal> {
        self.check(&step(self.from, self.to, names))
    }
}

fn all_names() -> Names {
    ATTRIBUTES.iter().map(|row| row.0).chain(["CUR_STATE"]).collect()
}

fn except(names: &[&'static str], unwanted: &[&str]) -> Names {
    names.iter().copied().filter(|name| !unwanted.contains(name)).collect()
}

fn refused(missing: &[&str], forbidden: &[&str]) -> Result<QpState, Refusal> {
    let mask = |names: &[&str]| names.iter().map(|name| AttrMask::from_name(name).unwrap()).collect();
    Err(Refusal::Attributes { missing: mask(missing), forbidden: mask(forbidden) })
}

#[test]
fn an_unlisted_transition_is_illegal_whatever_it_is_given() {
    let illegal: Vec<_> = Transition::all().filter(|transition| transition.rule().is_none()).collect();
    assert_eq!(illegal.len(), 3 * (7 * 7 - 22));
    for transition in illegal {
        for names in all_names().chunks(1).chain([&[][..], &all_names()]) {
            assert_eq!(transition.with(names), Err(Refusal::Illegal), "{transition:?} with {names:?}");
        }
    }
}

#[test]
fn a_listed_transition_takes_its_required_attributes_alone_or_with_all_optional_ones() {
    for (transition, required, optional) in Transition::legal() {
        assert_eq!(transition.with(&required), Ok(transition.to), "{transition:?}");
        assert_eq!(transition.with(&[required, optional].concat()), Ok(transition.to), "{transition:?}");
    }
}

#[test]
fn each_missing_attribute_is_named() {
    for (transition, required, _) in Transition::legal() {
        for name in required.chunks(1) {
            assert_eq!(transition.with(&except(&required, name)), refused(name, &[]), "{transition:?}");
        }
    }
}

#[test]
fn each_added_attribute_is_optional_or_named() {
    for (transition, required, optional) in Transition::legal() {
        for name in except(&all_names(), &required) {
            let expected = if optional.contains(&name) { Ok(transition.to) } else { refused(&[], &[name]) };
            assert_eq!(transition.with(&[&required[..], &[name]].concat()), expected, "{transition:?} with {name}");
        }
    }
}

#[test]
fn one_refusal_names_all_that_is_missing_and_all_that_is_forbidden() {
    for (transition, required, optional) in Transition::legal() {
        let given = except(&all_names(), &required);
        assert_eq!(transition.with(&given), refused(&required, &except(&given, &optional)), "{transition:?}");
    }
}

#[test]
fn a_step_without_a_state_stays_where_it_is() {
    for transition in Transition::all().filter(|transition| transition.from == transition.to) {
        let expected = transition.rule().map(|_| transition.from).ok_or(Refusal::Illegal);
        assert_eq!(transition.check(&QpAttrs::default()), expected, "{transition:?}");
    }
}

#[test]
fn a_wrong_belief_about_the_current_state_is_refused() {
    for (transition, required, _) in Transition::legal().into_iter().filter(|row| row.2.contains(&"CUR_STATE")) {
        for believed in QpState::ALL.into_iter().filter(|state| *state != transition.from) {
            let mut attrs = step(transition.from, transition.to, &required);
            attrs.current_state = Some(believed);
            assert_eq!(transition.check(&attrs), Err(Refusal::WrongCurrentState(believed)), "{transition:?}");
        }
    }
}

#[test]
fn receives_are_accepted_from_init_and_sends_from_rts() {
    assert_eq!(QpState::ALL.map(|state| state as u8), [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(QpState::ALL.map(QpState::accepts_receives), [false, true, true, true, true, true, true]);
    assert_eq!(QpState::ALL.map(QpState::accepts_sends), [false, false, false, true, true, true, true]);
}
